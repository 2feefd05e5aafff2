package savings

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/nodeweir/nodeweir/internal/phrase"
)

// text collects lines. Names come from the cluster, so each line is made printable.
type text struct{ strings.Builder }

func (t *text) line(format string, args ...any) {
	t.WriteString(phrase.Printable(fmt.Sprintf(format, args...)) + "\n")
}

// WriteText prints the report for a terminal.
func (r Report) WriteText(w io.Writer) error {
	var t text
	subject, about := "The cluster", ""
	if r.Cluster != "" {
		subject = "Cluster " + r.Cluster
	}
	if r.Estimated {
		about = "about "
	}
	t.line("%s costs %s%s a month (%s an hour) for %s.", subject, about, monthly(r.HourlyCost), hourly(r.HourlyCost), phrase.Count(r.Nodes, "node"))
	if r.Saving() > 0 {
		t.line("The same pods would run for %s%s a month, which is %s less.", about, monthly(r.CostAfter()), percent(ratio(r.Saving(), r.HourlyCost)))
	} else if r.HourlySaving != nil {
		t.line("As things are, consolidation would save nothing.")
	}
	if warning := r.Warning(); warning != "" {
		t.line("%s", warning)
	}
	t.line("")
	if err := t.pools(r.PoolsInUse()); err != nil {
		return err
	}
	t.causes("Consolidation would save %s a month (%s an hour):", r.Saving(), r.Causes)
	if setup := r.Setup(); setup != "" {
		t.line("  %s", setup)
	}
	t.causes("With changes from you, it would save another %s a month (%s an hour):", r.FurtherHourlySaving, r.FurtherCauses)
	if len(r.Risks) > 0 {
		t.line("")
		t.line("The autoscaler may also add nodes that no pod needs:")
	}
	for _, risk := range r.Risks {
		t.line("  Found: %s", risk.Problem)
		t.line("  Fix:   %s", risk.Fix)
	}
	for _, history := range r.Histories() {
		t.line("")
		t.line("%s:", history.Heading)
		for _, line := range history.Lines {
			t.line("  %s", line)
		}
	}
	for i, note := range r.Notes() {
		if i == 0 {
			t.line("")
		}
		t.line("%s", note)
	}
	_, err := io.WriteString(w, t.String())
	return err
}

func (t *text) pools(pools []Pool) error {
	table := tabwriter.NewWriter(t, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "POOL\tTYPE\tNODES\tA MONTH\tCPU REQUESTED\tMEMORY REQUESTED\tCONSOLIDATED")
	for _, p := range pools {
		mark, cpu, memory, after := "", "-", "-", "-"
		if p.Estimated {
			mark = "~"
		}
		if p.Requested != nil {
			cpu, memory = bar(p.Requested.CPU), bar(p.Requested.Memory)
		}
		if p.After != nil {
			after = phrase.Count(p.After.Nodes, "node") + ", " + mark + monthly(p.After.HourlyCost)
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%s\t%s\t%s\t%s\n", phrase.Printable(p.Name), phrase.Printable(p.Kind()), p.Nodes, mark+monthly(p.HourlyCost), cpu, memory, after)
	}
	return table.Flush()
}

func bar(share float64) string {
	const width = 10
	filled := int(math.Round(ratio(share, 1) * width))
	return fmt.Sprintf("%s%s %4s", strings.Repeat("█", filled), strings.Repeat("░", width-filled), percent(share))
}

func (t *text) causes(heading string, total float64, causes []Cause) {
	if len(causes) == 0 {
		return
	}
	t.line("")
	t.line(heading, monthly(total), hourly(total))
	width := len(monthly(causes[0].HourlySaving))
	indent := strings.Repeat(" ", width+4)
	for _, c := range causes {
		t.line("  %*s  %s", width, monthly(c.HourlySaving), c.Title)
		for _, item := range c.Items {
			t.line("%s- %s", indent, item)
		}
		if c.MoreItems > 0 {
			t.line("%s- and %d more", indent, c.MoreItems)
		}
		t.line("%sFix: %s", indent, c.Fix)
	}
}

func (item Item) String() string {
	var amount string
	if item.HourlySaving > 0 {
		amount = monthly(item.HourlySaving)
	}
	if item.Nodes > 0 {
		amount += " from " + phrase.Count(item.Nodes, "node")
	}
	details := slices.DeleteFunc([]string{amount, item.Problem, item.Fix}, func(part string) bool { return part == "" })
	if len(details) == 0 {
		return item.Object
	}
	return item.Object + ": " + strings.Join(details, "; ")
}
