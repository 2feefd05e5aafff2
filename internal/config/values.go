package config

import "slices"

// The Helm values keys that hold the config: chartKey in nodeweir's own chart, and sidecarKey when
// nodeweir is a sidecar in the upstream chart.
const (
	chartKey   = "config"
	sidecarKey = "nodeweir"
)

// chartTopLevelKeys are top-level keys by which the chart's values are recognized.
var chartTopLevelKeys = []string{chartKey, "poolFlags", "image", "expanderOnly", "autoscaler", "serviceAccount", "replicas", "env"}

// HelmValues are the parts of Helm values that reach nodeweir.
type HelmValues struct {
	// ConfigKey is the key that has the config. It is empty for a file that is not Helm values.
	ConfigKey    string
	PoolFlags    []string
	ExpanderOnly bool
}

// ReadHelmValues returns zero HelmValues unless data is Helm values. To parse the config in them,
// set Source.ValuesKey. The error is ProblemsError.
func ReadHelmValues(name string, data []byte) (values HelmValues, _ error) {
	if len(data) > MaxFileSize {
		return values, nil
	}
	doc := &document{name: name}
	root, ok := doc.root(data)
	if !ok {
		return values, nil
	}
	entries, _ := root.entries()
	has := func(names ...string) bool {
		return slices.ContainsFunc(entries, func(e entry) bool { return slices.Contains(names, e.name) })
	}
	switch {
	case has("apiVersion"), !has(sidecarKey) && !has(chartTopLevelKeys...):
		return values, nil
	case has(sidecarKey):
		values.ConfigKey = sidecarKey
	default:
		values.ConfigKey = chartKey
	}
	for _, e := range entries {
		e.value.blank = e.value.null()
		switch e.name {
		case "clouds", "guard", "pools":
			e.key.fail("these are Helm values, so move %s under %s", e.name, values.ConfigKey)
		case "poolFlags":
			values.PoolFlags = Scalars(e.value, Matching(`--(nodes=.+|node-group-auto-discovery=.+|regional)`, "--nodes=, --node-group-auto-discovery= or --regional"))
		case "expanderOnly":
			values.ExpanderOnly = Scalar(e.value, parseBool)
		}
	}
	if len(doc.problems) > 0 {
		return values, doc.problems
	}
	return values, nil
}

// configOf returns the config within Helm values.
func configOf(values Value, key string) (config Value, found bool) {
	entries, _ := values.entries()
	i := slices.IndexFunc(entries, func(e entry) bool { return e.name == key && !e.value.null() })
	if i < 0 {
		return Value{}, false
	}
	return entries[i].value, true
}
