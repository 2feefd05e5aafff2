package config

import (
	"errors"
	"fmt"
	"math"
	"net/url"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // Schedules must work in an image with no zone files.
	"unicode"

	"github.com/robfig/cron/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
)

// optional adapts parse to a field whose zero value differs from unset.
func optional[T any](parse func(string) (T, error)) func(string) (*T, error) {
	return func(text string) (*T, error) {
		parsed, err := parse(text)
		return &parsed, err
	}
}

// orOff also accepts the word off. It accepts false too, since that is what
// Helm and other YAML 1.1 tools turn a bare off into.
func orOff[T any](off *bool, parse func(string) (T, error)) func(string) (T, error) {
	return func(text string) (T, error) {
		if *off = strings.EqualFold(text, "off") || strings.EqualFold(text, "false"); *off {
			var zero T
			return zero, nil
		}
		return parse(text)
	}
}

// Matching returns a parser that accepts only text that matches pattern. Its error reads
// "<text> is not <expected>".
func Matching(pattern, expected string) func(string) (string, error) {
	form := regexp.MustCompile("^(?:" + pattern + ")$")
	return func(text string) (string, error) {
		if !form.MatchString(text) {
			return "", fmt.Errorf("%q is not %s", text, expected)
		}
		return text, nil
	}
}

// LowerCased converts the text to lower case first. It is for identifiers that never have a
// capital letter.
func LowerCased(parse func(string) (string, error)) func(string) (string, error) {
	return func(text string) (string, error) { return parse(strings.ToLower(text)) }
}

var parseAPIVersion = Matching(APIVersion, "a version that this release reads: write "+APIVersion)

// ParseName reads a name that may contain any visible character.
func ParseName(text string) (string, error) {
	if text == "" {
		return "", errors.New("must not be empty")
	}
	return text, CheckVisible(text)
}

// CheckVisible rejects invisible characters. They come along with pasted text,
// and a name that has one would match nothing.
func CheckVisible(text string) error {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return fmt.Errorf("%+q has an invisible character: retype it", text)
	}
	return nil
}

// ParseEndpoint reads the URL of an API.
func ParseEndpoint(text string) (string, error) {
	endpoint, err := url.Parse(text)
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "https" && endpoint.Scheme != "http" {
		return "", fmt.Errorf("%q is not a URL that starts with https:// or http://", text)
	}
	return text, nil
}

func parseMode(text string) (Mode, error) {
	switch mode := Mode(strings.ToLower(text)); mode {
	case Enforce, Observe, Disabled:
		return mode, nil
	}
	return "", fmt.Errorf("%q is not enforce, observe or disabled", text)
}

func parsePreference(text string) (Preference, error) {
	switch preference := Preference(strings.ToLower(text)); preference {
	case PreferNone, PreferCheapest:
		return preference, nil
	}
	return "", fmt.Errorf("%q is not cheapest or none", text)
}

func parseGlob(text string) (string, error) {
	if _, err := path.Match(text, ""); err != nil {
		return "", fmt.Errorf("%q is not a glob: use * and ?, and close each [", text)
	}
	return ParseName(text)
}

// parseCount reads a number of nodes, which the autoscaler's protocol limits to 32 bits.
func parseCount(text string) (int, error) {
	count, err := strconv.ParseInt(strings.TrimSpace(text), 10, 32)
	if err != nil || count < 0 {
		return 0, fmt.Errorf("%q is not a number of nodes: write a whole number from 0 to %d", text, math.MaxInt32)
	}
	return int(count), nil
}

func parsePositiveDuration(text string) (time.Duration, error) {
	duration, err := ParseDuration(text)
	if err == nil && duration == 0 {
		return 0, errors.New("must be longer than zero")
	}
	return duration, err
}

func parseUtilization(text string) (float64, error) {
	share, err := ParseShare(text)
	if err == nil && share == 0 {
		return 0, errors.New("must be above zero: write off for no headroom")
	}
	return share, err
}

func parsePrice(text string) (float64, error) {
	price, err := strconv.ParseFloat(text, 64)
	if finite := price >= 0 && price <= math.MaxFloat64; err != nil || !finite {
		return 0, fmt.Errorf("%q is not a price: write a plain number, such as 0.07", text)
	}
	return price, nil
}

func parseQualifiedName[T ~string](text string) (T, error) {
	if problems := validation.IsQualifiedName(text); len(problems) > 0 {
		return "", fmt.Errorf("%q is not a valid key: %s", text, problems[0])
	}
	return T(text), nil
}

func parseLabelValue(_, text string) (string, error) {
	if problems := validation.IsValidLabelValue(text); len(problems) > 0 {
		return "", fmt.Errorf("%q is not a label's value: %s", text, problems[0])
	}
	return text, nil
}

var nativeResource = regexp.MustCompile(`^(cpu|memory|ephemeral-storage|pods|(hugepages|attachable-volumes)-.+)$`)

func parseResourceName(text string) (corev1.ResourceName, error) {
	if !strings.Contains(text, "/") && !nativeResource.MatchString(text) {
		return "", fmt.Errorf("%q is not cpu, memory, ephemeral-storage, pods, hugepages-SIZE or a name with a domain, such as nvidia.com/gpu", text)
	}
	return parseQualifiedName[corev1.ResourceName](text)
}

// hugeAmount matches amounts that would take resource.ParseQuantity minutes to round.
var hugeAmount = regexp.MustCompile(`[eE][-+]?\d{3}|.{40}`)

func parseAmount(name corev1.ResourceName, text string) (resource.Quantity, error) {
	if !hugeAmount.MatchString(text) {
		amount, err := resource.ParseQuantity(text)
		if whole := amount.DeepCopy(); err == nil && name != corev1.ResourceCPU && !whole.RoundUp(0) {
			return amount, fmt.Errorf("%q is not a whole number: m means thousandths, Mi mebibytes", text)
		}
		if err == nil && amount.Sign() >= 0 {
			return amount, nil
		}
	}
	return resource.Quantity{}, fmt.Errorf("%q is not an amount: write 2, 1500m or 16Gi", text)
}

func parseCron(text string) (*cron.SpecSchedule, error) {
	// robfig/cron would take a time zone from the line, and panics if nothing follows the zone.
	if strings.Contains(text, "TZ=") {
		return nil, fmt.Errorf("%q has a time zone: put that in timeZone", text)
	}
	schedule, err := cron.ParseStandard(text)
	if err != nil {
		return nil, fmt.Errorf("%q is not a cron line (minute, hour, day, month, weekday 0-6): %w", text, err)
	}
	spec, ok := schedule.(*cron.SpecSchedule)
	if !ok {
		return nil, fmt.Errorf("%q has no fixed start: write a cron line, such as \"0 8 * * 1-5\"", text)
	}
	spec.Location = time.UTC
	// The search spans five years, and so a leap day, from any date.
	if spec.Minute == 0 || spec.Hour == 0 || spec.Next(time.Unix(0, 0)).IsZero() {
		return nil, fmt.Errorf("%q never occurs: check the day and the month", text)
	}
	return spec, nil
}

func parseTimeZone(text string) (*time.Location, error) {
	zone, err := time.LoadLocation(text)
	// Local would mean one thing on a laptop and another in the pod.
	if err != nil || text == "" || zone == time.Local {
		return nil, fmt.Errorf("%q is not a time zone: write its IANA name, such as Europe/Berlin or UTC", text)
	}
	return zone, nil
}
