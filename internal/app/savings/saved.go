package savings

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/nodeweir/nodeweir/internal/status"
)

// A History is one list of what an installed nodeweir has counted.
type History struct {
	Heading string
	Lines   []string
}

var savingCauses = map[status.SavingCause]string{
	status.ScaleUpAvoided: "vetoed scale-ups", status.ScaleUpTrimmed: "trimmed scale-ups", status.Consolidating: "consolidation", status.Observed: "nodes that no pod needed",
}

// Histories lists what nodeweir has saved and, separately, what the guard would have saved while it only observed.
func (r Report) Histories() (histories []History) {
	entries := slices.Clone(r.Saved.Entries)
	slices.SortStableFunc(entries, func(a, b status.Saving) int { return cmp.Compare(b.Dollars, a.Dollars) })
	add := func(observed bool, heading string) {
		var total float64
		var lines []string
		for _, e := range entries {
			if (e.Cause == status.Observed) != observed {
				continue
			}
			amount := withCommas(e.Dollars, 2)
			if total += e.Dollars; e.Estimated {
				amount = "~" + amount
			}
			lines = append(lines, fmt.Sprintf("%s and %.1f node-hours in pool %s: %s",
				amount, e.NodeHours, cmp.Or(r.poolNames[e.Pool], e.Pool), cmp.Or(savingCauses[e.Cause], string(e.Cause))))
		}
		if len(lines) > 0 {
			histories = append(histories, History{fmt.Sprintf(heading, r.Saved.Since.UTC().Format(time.DateOnly), withCommas(total, 2)), lines})
		}
	}
	add(false, "Since %s nodeweir has saved at least %s")
	add(true, "Since %s the guard would have saved at least %s, had it been enforcing")
	return histories
}
