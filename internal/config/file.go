package config

import (
	"errors"
	"fmt"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

const (
	// APIVersion is the one version of the file that this release reads.
	APIVersion = "nodeweir/v1"
	// MaxFileSize is also the most that a ConfigMap holds.
	MaxFileSize = 1 << 20
)

// Default is the configuration before any file or flag.
func Default() Config {
	return Config{Guard: Guard{Mode: Enforce, MaxHold: 30 * time.Second}}
}

// Parse reads a config file that stands alone, with no pool flags. Its error
// is ProblemsError, which call the file by name.
func Parse(name string, data []byte) (Config, error) {
	return Source{File: name}.Parse(data)
}

// A file is a config file that pool flags may yet complete.
type file struct {
	Config
	// clouds are where the entries of Config.Clouds stand in the file.
	clouds []cloudEntry
}

type cloudEntry struct {
	value
	// sound reports that the entry was read without a problem.
	sound bool
}

func parseFile(doc *document, data []byte) file {
	f := file{Config: Default()}
	if len(data) > MaxFileSize {
		doc.problems = ProblemsError{{Source: doc.name, Cause: "the file is larger than the limit of 1 MiB"}}
		return f
	}
	root, ok := doc.root(data)
	if !ok {
		return f
	}
	root.read(fields{
		"apiVersion": func(v value) { scalar(v, parseAPIVersion) },
		"clouds": func(v value) {
			f.Clouds = list(v, func(item value) Cloud {
				before := len(doc.problems)
				c := readCloud(item)
				f.clouds = append(f.clouds, cloudEntry{value: item, sound: len(doc.problems) == before})
				return c
			})
		},
		"guard": func(v value) {
			v.read(fields{
				"mode":    func(v value) { f.Guard.Mode = scalar(v, parseMode) },
				"maxHold": func(v value) { f.Guard.MaxHold = scalar(v, parsePositiveDuration) },
			})
		},
		"pools": func(v value) { f.Pools = list(v, readRule) },
	}, "apiVersion")

	if doc.exhausted() {
		doc.problems = ProblemsError{{Source: doc.name, Cause: fmt.Sprintf("the file holds more than %d values, counting those that aliases repeat", maxValues)}}
	}
	return f
}

func readCloud(v value) Cloud {
	var c Cloud
	v.read(fields{
		"aws": func(v value) { c.AWS = readAWS(v) },
		"gce": func(v value) { c.GCE = readGCE(v) },
	})
	if c.AWS != nil && c.GCE != nil {
		v.fail("has both aws and gce: start each with its own dash")
	}
	return c
}

func readAWS(v value) *AWS {
	var aws AWS
	v.read(fields{
		"region":   func(v value) { aws.Region = scalar(v, parseRegion) },
		"roleARN":  func(v value) { aws.RoleARN = scalar(v, parseRoleARN) },
		"endpoint": func(v value) { aws.Endpoint = scalar(v, parseEndpoint) },
		"tags":     func(v value) { aws.Tags = mapping(v, parseName, parseTagValue) },
		"names":    func(v value) { aws.Names = scalars(v, parseName) },
	})
	return &aws
}

func readGCE(v value) *GCE {
	var gce GCE
	v.read(fields{
		"project":    func(v value) { gce.Project = scalar(v, parseProject) },
		"locations":  func(v value) { gce.Locations = scalars(v, parseLocation) },
		"endpoint":   func(v value) { gce.Endpoint = scalar(v, parseEndpoint) },
		"namePrefix": func(v value) { gce.NamePrefixes = oneOrMore(v, parseNamePrefix) },
		"names":      func(v value) { gce.Names = scalars(v, parseGCEName) },
	})
	return &gce
}

func readRule(v value) PoolRule {
	var r PoolRule
	v.read(fields{
		"match":       func(v value) { r.Match = scalar(v, parseGlob) },
		"min":         func(v value) { r.Min = scalar(v, optional(parseCount)) },
		"max":         func(v value) { r.Max = scalar(v, optional(parseCount)) },
		"warmUp":      func(v value) { r.WarmUp = scalar(v, parsePositiveDuration) },
		"template":    func(v value) { r.Template = readTemplate(v) },
		"hourlyPrice": func(v value) { r.HourlyPrice = scalar(v, optional(parsePrice)) },
		"autoscaler":  func(v value) { r.Autoscaler = readOptions(v) },

		"targetUtilization": func(v value) {
			r.TargetUtilization = scalar(v, orOff(&r.off.targetUtilization, parseUtilization))
		},
		"schedules":  func(v value) { r.Schedules = list(v, readSchedule) },
		"maxNodeAge": func(v value) { r.MaxNodeAge = scalar(v, orOff(&r.off.maxNodeAge, parsePositiveDuration)) },
		"removals":   func(v value) { r.Removals = readRemovals(v, &r.off) },
	}, "match")

	checkMin := func(field string, minimum int) {
		if r.Max != nil && minimum > *r.Max {
			v.doc.value(v.node, v.path+"."+field).fail("%d is above this entry's max of %d", minimum, *r.Max)
		}
	}
	if r.Min != nil {
		checkMin("min", *r.Min)
	}
	for i, schedule := range r.Schedules {
		checkMin(fmt.Sprintf("schedules[%d].min", i), schedule.Min)
	}
	return r
}

func readTemplate(v value) Template {
	var t Template
	v.read(fields{
		"labels":      func(v value) { t.Labels = mapping(v, parseQualifiedName[string], parseLabelValue) },
		"taints":      func(v value) { t.Taints = scalars(v, cloud.ParseTaint) },
		"allocatable": func(v value) { t.Allocatable = mapping(v, parseResourceName, parseAmount) },
	})
	return t
}

// mapping reads a mapping whose keys are the operator's own.
func mapping[K ~string, V any](v value, parseKey func(string) (K, error), parseValue func(K, string) (V, error)) map[K]V {
	entries, _ := v.entries()
	parsed := make(map[K]V, len(entries))
	for _, e := range entries {
		key := scalar(e.key, parseKey)
		parsed[key] = scalar(e.value, func(text string) (V, error) { return parseValue(key, text) })
	}
	return parsed
}

func readOptions(v value) cloud.Options {
	var options cloud.Options
	known := fields{}
	for _, name := range []string{
		"scaleDownUtilizationThreshold", "scaleDownGpuUtilizationThreshold", "scaleDownUnneededTime",
		"scaleDownUnreadyTime", "maxNodeProvisionTime", "zeroOrMaxNodeScaling", "ignoreDaemonSetsUtilization",
	} {
		known[name] = func(v value) {
			scalar(v, func(text string) (string, error) { return text, options.Set(name, text) })
		}
	}
	v.read(known)
	return options
}

func readSchedule(v value) Schedule {
	var s Schedule
	s.Window = readWindow(v, fields{"min": func(v value) { s.Min = scalar(v, parseCount) }}, "min")
	return s
}

func readRemovals(v value, off *policyOff) Removals {
	var r Removals
	v.read(fields{
		"minInterval": func(v value) { r.MinInterval = scalar(v, orOff(&off.minInterval, parsePositiveDuration)) },
		"windows":     func(v value) { r.Windows = list(v, func(v value) Window { return readWindow(v, fields{}) }) },
	})
	return r
}

// readWindow reads a window's keys, and the others that its mapping may have.
func readWindow(v value, known fields, required ...string) Window {
	var w Window
	zone := time.UTC
	known["start"] = func(v value) { w.Cron, w.Start = v.node.Value, scalar(v, parseCron) }
	known["duration"] = func(v value) { w.Duration = scalar(v, parsePositiveDuration) }
	known["timeZone"] = func(v value) { zone = scalar(v, parseTimeZone) }
	v.read(known, append(required, "start", "duration")...)
	if w.Start != nil {
		w.Start.Location = zone
	}
	return w
}

// checkSelection refuses an entry that names no groups, which must never be
// taken to mean all of them.
func (c Cloud) checkSelection() error {
	switch {
	case c == Cloud{}:
		return errors.New("needs aws or gce, with its settings under it")
	case c.AWS != nil && len(c.AWS.Tags)+len(c.AWS.Names) == 0:
		return errors.New("selects no groups: give aws tags or names")
	case c.GCE != nil && len(c.GCE.NamePrefixes)+len(c.GCE.Names) == 0:
		return errors.New("selects no groups: give gce a namePrefix or names")
	}
	return nil
}
