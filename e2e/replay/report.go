package replay

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
)

// tolerableLag is how late a sample may be before the report warns of a busy machine.
const tolerableLag = 2 * time.Second

// report is a table with a line for each run and a total for each subject.
// The totals leave out any seed with a failed run, so that they all cover the same days.
func report(rows []row, subjects []string) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "SEED\tSUBJECT\tBILL\tBILL/BOUND\tMEAN WAIT\tP95 WAIT\tPODS\tNEVER PLACED\tLAUNCHED\tEVICTIONS\tBOOTING\tEMPTY\tSPARE\tSTRANDED\tRERUN")

	totals, lag := make([]result, len(subjects)), time.Duration(0)
	for _, r := range rows {
		if r.err == nil {
			writeLine(table, strconv.FormatInt(r.seed, 10), r.subject, r.result)
		}
		if !slices.ContainsFunc(rows, func(other row) bool { return other.seed == r.seed && other.err != nil }) {
			totals[slices.Index(subjects, r.subject)].add(r.result)
			lag = max(lag, r.result.lag)
		}
	}
	for i, total := range totals {
		if total.bound > 0 {
			writeLine(table, "total", subjects[i], total)
		}
	}
	_ = table.Flush() // Writing to a strings.Builder cannot fail.

	text.WriteString("The last five columns are the waste, as shares of the bound.\n")
	if lag > tolerableLag {
		fmt.Fprintf(&text, "A busy machine held up a run by %.1f s, so waits may be too long. Lower AT_ONCE, or stop other work.\n", lag.Seconds())
	}
	return text.String()
}

func writeLine(table io.Writer, seed, subject string, r result) {
	fmt.Fprintf(table, "%s\t%s\t$%.2f\t%.2f\t%.1f s\t%.1f s\t%d\t%d\t%d\t%d", seed, subject, r.bill.total(), r.bill.total()/r.bound,
		r.pods.meanWait().Seconds(), r.pods.p95Wait().Seconds(), r.pods.asked, r.pods.neverPlaced, r.launches, r.pods.evictions)
	for _, waste := range []float64{r.bill.booting, r.bill.empty, r.bill.spare, r.bill.stranded, r.bill.needed - r.bound} {
		fmt.Fprintf(table, "\t%d%%", int(math.Round(100*waste/r.bound)))
	}
	fmt.Fprintln(table)
}
