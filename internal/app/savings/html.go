package savings

import (
	_ "embed"
	"html/template"
	"io"
	"slices"
	"strconv"

	"github.com/nodeweir/nodeweir/internal/phrase"
)

//go:embed report.html
var pageTemplate string

// WriteHTML writes the report as one page that loads nothing and has no script.
func (r Report) WriteHTML(w io.Writer) error {
	var largestPool, largestCause float64
	for _, p := range r.Pools {
		if largestPool = max(largestPool, p.HourlyCost); p.After != nil {
			largestPool = max(largestPool, p.After.HourlyCost)
		}
	}
	for _, c := range slices.Concat(r.Causes, r.FurtherCauses) {
		largestCause = max(largestCause, c.HourlySaving)
	}
	// length is an SVG length, as a percentage of its chart.
	length := func(whole float64) func(float64) string {
		return func(part float64) string { return strconv.FormatFloat(100*ratio(part, whole), 'f', 2, 64) + "%" }
	}
	page, err := template.New("report").Funcs(template.FuncMap{
		"hourly": hourly, "monthly": monthly, "percent": percent, "ratio": ratio, "count": phrase.Count[int],
		"minus":   func(a, b float64) float64 { return a - b },
		"ofWhole": length(1), "ofCost": length(r.HourlyCost), "ofPools": length(largestPool), "ofCauses": length(largestCause),
	}).Parse(pageTemplate)
	if err != nil {
		return err
	}
	return page.Execute(w, r)
}
