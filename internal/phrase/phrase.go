// Package phrase formats counts, lists and amounts for messages, and makes
// untrusted text safe to print.
package phrase

import (
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/duration"
)

// MaxNamed is how many items a list names before it counts the rest.
const MaxNamed = 5

// Count is "1 pod" or "2 pods".
func Count[N int | int32](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// List is "a, b and c", and ends in "and 7 more" after MaxNamed items.
func List(items []string) string { return Some(items, len(items)) }

// Named is "pool a" or "pools a and b".
func Named(noun string, names []string) string {
	if len(names) > 1 {
		noun += "s"
	}
	return noun + " " + List(names)
}

// Some is List for the first few of a larger total.
func Some(items []string, total int) string {
	items = items[:min(len(items), MaxNamed)]
	if total > len(items) {
		return fmt.Sprintf("%s and %d more", strings.Join(items, ", "), total-len(items))
	}
	return All(items)
}

// All is List with nothing left out.
func All(items []string) string {
	if last := len(items) - 1; last > 0 {
		return strings.Join(items[:last], ", ") + " and " + items[last]
	}
	return strings.Join(items, "")
}

// Age is a duration as kubectl shows one.
func Age(d time.Duration) string { return duration.HumanDuration(max(d, 0)) }

// Deadline is a time to come, and how far off it is.
func Deadline(at, now time.Time) string {
	return fmt.Sprintf("%s (in %s)", at.UTC().Format(time.RFC3339), Age(at.Sub(now)))
}

// Amount gives bytes in whole mebibytes, so that two amounts can be compared by eye.
func Amount(name corev1.ResourceName, amount resource.Quantity) string {
	const mebibyte = 1 << 20
	if (name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage) && amount.Value() >= mebibyte {
		return fmt.Sprintf("%dMi", amount.Value()/mebibyte)
	}
	return amount.String()
}

// ShellWord quotes text, if need be, for a command that is meant to be pasted.
func ShellWord(text string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.,/:="
	if text != "" && strings.Trim(text, plain) == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
