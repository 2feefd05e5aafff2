package config

import (
	"fmt"
	"time"
)

const (
	// APIVersion is the one version of the file that this release reads.
	APIVersion = "nodeweir/v1"
	// MaxFileSize is the largest config file, and also the most that fits in a ConfigMap.
	MaxFileSize = 1 << 20
)

// defaults is the configuration before any file or flag.
func defaults() Config {
	return Config{Guard: Guard{Mode: Enforce, Prefer: PreferNone, MaxHold: 30 * time.Second}}
}

// A file is a parsed config file, before the pool flags are added to it.
type file struct {
	Config
	// entries are the items of `clouds`, with their positions.
	entries []cloudEntry
}

func parseFile(doc *document, data []byte, schemas CloudSchemas, valuesKey string) file {
	f := file{Config: defaults()}
	if len(data) > MaxFileSize {
		doc.problems = ProblemsError{{Source: doc.name, Cause: "the file is larger than the limit of 1 MiB"}}
		return f
	}
	root, ok := doc.root(data)
	required := []string{"apiVersion"}
	if ok && valuesKey != "" {
		root, ok = configOf(root, valuesKey)
	}
	if valuesKey == chartKey {
		// The chart supplies apiVersion.
		required = nil
	}
	if !ok {
		return f
	}
	root.Read(Fields{
		"apiVersion": func(v Value) { Scalar(v, parseAPIVersion) },
		"clouds":     func(v Value) { f.entries = list(v, schemas.readEntry) },
		"guard": func(v Value) {
			v.Read(Fields{
				"mode":    func(v Value) { f.Guard.Mode = Scalar(v, parseMode) },
				"prefer":  func(v Value) { f.Guard.Prefer = Scalar(v, parsePreference) },
				"maxHold": func(v Value) { f.Guard.MaxHold = Scalar(v, parsePositiveDuration) },
			})
		},
		"pools": func(v Value) { f.Pools = list(v, readRule) },
	}, required...)
	for _, entry := range f.entries {
		f.Clouds = append(f.Clouds, entry.sections...)
	}

	if doc.tooManyValues() {
		doc.problems = ProblemsError{{Source: doc.name, Cause: fmt.Sprintf("the file has more than %d values, counting those that aliases repeat", maxValues)}}
	}
	return f
}

func readRule(v Value) PoolRule {
	var r PoolRule
	v.Read(Fields{
		"match":       func(v Value) { r.Match = Scalar(v, parseGlob) },
		"min":         func(v Value) { r.Min = Scalar(v, optional(parseCount)) },
		"max":         func(v Value) { r.Max = Scalar(v, optional(parseCount)) },
		"warmUp":      func(v Value) { r.WarmUp = Scalar(v, parsePositiveDuration) },
		"template":    func(v Value) { r.Template = readTemplate(v) },
		"hourlyPrice": func(v Value) { r.HourlyPrice = Scalar(v, optional(parsePrice)) },
		"autoscaler":  func(v Value) { r.Autoscaler = readOptions(v) },

		"targetUtilization": func(v Value) {
			r.TargetUtilization = Scalar(v, orOff(&r.off.targetUtilization, parseUtilization))
		},
		"schedules":  func(v Value) { r.Schedules = list(v, readSchedule) },
		"maxNodeAge": func(v Value) { r.MaxNodeAge = Scalar(v, orOff(&r.off.maxNodeAge, parsePositiveDuration)) },
		"consolidateAfter": func(v Value) {
			r.ConsolidateAfter = Scalar(v, orOff(&r.off.consolidateAfter, parsePositiveDuration))
		},
		"removals": func(v Value) { r.Removals = readRemovals(v, &r.off) },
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

func readTemplate(v Value) Template {
	var t Template
	v.Read(Fields{
		"labels":      func(v Value) { t.Labels = Mapping(v, parseQualifiedName[string], parseLabelValue) },
		"taints":      func(v Value) { t.Taints = Scalars(v, ParseTaint) },
		"allocatable": func(v Value) { t.Allocatable = Mapping(v, parseResourceName, parseAmount) },
	})
	return t
}

func readOptions(v Value) AutoscalingOptions {
	var options AutoscalingOptions
	known := Fields{}
	for _, name := range optionNames {
		known[name] = func(v Value) {
			Scalar(v, func(text string) (string, error) { return text, options.Set(name, text) })
		}
	}
	v.Read(known)
	return options
}

func readSchedule(v Value) Schedule {
	var s Schedule
	s.Window = readWindow(v, Fields{"min": func(v Value) { s.Min = Scalar(v, parseCount) }}, "min")
	return s
}

func readRemovals(v Value, off *policyOff) Removals {
	var r Removals
	v.Read(Fields{
		"minInterval": func(v Value) { r.MinInterval = Scalar(v, orOff(&off.minInterval, parsePositiveDuration)) },
		"windows":     func(v Value) { r.Windows = list(v, func(v Value) Window { return readWindow(v, Fields{}) }) },
	})
	return r
}

// readWindow reads a window's keys, and the others that its mapping may have.
func readWindow(v Value, known Fields, required ...string) Window {
	var w Window
	zone := time.UTC
	known["start"] = func(v Value) { w.Cron, w.Start = v.node.Value, Scalar(v, parseCron) }
	known["duration"] = func(v Value) { w.Duration = Scalar(v, parsePositiveDuration) }
	known["timeZone"] = func(v Value) { zone = Scalar(v, parseTimeZone) }
	v.Read(known, append(required, "start", "duration")...)
	if w.Start != nil {
		w.Start.Location = zone
	}
	return w
}
