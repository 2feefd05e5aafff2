package config

import "slices"

// Values are the parts of the Helm chart's values that reach nodeweir as flags.
type Values struct {
	PoolFlags    []string
	ExpanderOnly bool
}

// ReadValues reports whether data is the chart's values and not a config file. To parse the
// config in them, set Source.HelmValues. The error is ProblemsError.
func ReadValues(name string, data []byte) (values Values, isValues bool, _ error) {
	doc := &document{name: name}
	root, ok := doc.root(data)
	if !ok || len(data) > MaxFileSize {
		return values, false, nil
	}
	entries, _ := root.entries()
	for _, e := range entries {
		e.value.blank = e.value.null()
		switch e.name {
		case "apiVersion":
			return Values{}, false, nil
		case "poolFlags":
			values.PoolFlags = Scalars(e.value, Matching(`--(nodes=.+|node-group-auto-discovery=.+|regional)`, "--nodes=, --node-group-auto-discovery= or --regional"))
		case "expanderOnly":
			values.ExpanderOnly = Scalar(e.value, parseBool)
		}
		isValues = isValues || slices.Contains([]string{"config", "poolFlags", "image"}, e.name)
	}
	if isValues && len(doc.problems) > 0 {
		return values, true, doc.problems
	}
	return values, isValues, nil
}

// configOf returns the config within the chart's values.
func configOf(values Value) (config Value, found bool) {
	entries, _ := values.entries()
	i := slices.IndexFunc(entries, func(e entry) bool { return e.name == "config" && !e.value.null() })
	if i < 0 {
		return Value{}, false
	}
	return entries[i].value, true
}
