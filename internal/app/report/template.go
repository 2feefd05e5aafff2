package report

import (
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/status"
)

// WriteTemplateSources writes, as YAML comments, where each value of a pool's template came from.
func WriteTemplateSources(w io.Writer, p status.Pool) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "# source: %s\n", phrase.Printable(p.TemplateSource))
	if len(p.TemplateValues) > 0 {
		fmt.Fprint(table, "#\n# VALUE\tFROM\n")
	}
	for _, v := range p.TemplateValues {
		value := v.Field
		if v.Least != "" {
			value += fmt.Sprintf(" %s (or as little as %s)", v.Amount, v.Least)
		} else if v.Amount != "" {
			value += " " + v.Amount
		}
		fmt.Fprintf(table, "# %s\t%s\n", phrase.Printable(value), phrase.Printable(v.Source))
	}
	return table.Flush()
}
