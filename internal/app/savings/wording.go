package savings

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/utils/ptr"

	"github.com/nodeweir/nodeweir/internal/phrase"
)

// hoursPerMonth is the figure that the clouds' own calculators use.
const hoursPerMonth = 730

func hourly(dollars float64) string {
	if dollars < 10 {
		return withCommas(dollars, 3)
	}
	return withCommas(dollars, 2)
}

func monthly(dollarsAnHour float64) string { return withCommas(dollarsAnHour*hoursPerMonth, 0) }

func withCommas(dollars float64, decimals int) string {
	text := strconv.FormatFloat(math.Abs(dollars), 'f', decimals, 64)
	whole, _, _ := strings.Cut(text, ".")
	for i := len(whole) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return "$" + text
}

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

// ratio is between 0 and 1, whatever its arguments.
func ratio(part, whole float64) float64 {
	if whole <= 0 {
		return 0
	}
	return min(max(part/whole, 0), 1)
}

// Kind is the pool's instance type, with what else sets it apart.
func (row Pool) Kind() string {
	kind := row.Type
	if row.Spot {
		kind += " spot"
	}
	if row.ExcludedBecause != "" {
		kind += " (" + row.ExcludedBecause + ")"
	}
	return strings.TrimSpace(kind)
}

// Saving is HourlySaving, or zero if that is unknown.
func (r Report) Saving() float64 { return ptr.Deref(r.HourlySaving, 0) }

// CostAfter is what the cluster would cost after consolidation.
func (r Report) CostAfter() float64 { return r.HourlyCost - r.Saving() }

// PoolsInUse leaves out the pools that have no node, and would get none.
func (r Report) PoolsInUse() []Pool {
	return slices.DeleteFunc(slices.Clone(r.Pools), func(p Pool) bool { return p.Nodes == 0 && (p.After == nil || p.After.Nodes == 0) })
}

// Warning says what could not be read, if anything.
func (r Report) Warning() string {
	if len(r.Unread) == 0 {
		return ""
	}
	return "Warning: could not read " + strings.Join(r.Unread, ". Nor ")
}

// Setup says how to turn consolidation on, if that would save anything.
func (r Report) Setup() string {
	after := r.consolidateAfter.String()
	if r.consolidateAfter%time.Minute == 0 {
		after = strings.TrimSuffix(after, "0s")
	}
	values := `config: {pools: [{match: "*", consolidateAfter: ` + after + `}]}`
	switch {
	case len(r.Causes) == 0:
		return ""
	case r.isProvider:
		return "To set consolidateAfter, add this to nodeweir's Helm values: " + values
	}
	return "To set consolidateAfter, first install nodeweir as the autoscaler's provider (docs/install.md), with these Helm values: " + values
}

// Notes say how far the figures can be trusted.
func (r Report) Notes() (notes []string) {
	if r.Estimated {
		notes = append(notes, "Prices marked ~ are estimates from the instance type, without regional prices or discounts. "+
			"Cloud credentials with pool flags give list prices, and hourlyPrice in a config gives your own.")
	}
	if r.Inferred {
		note := "Pools are inferred from the nodes' labels, so their minimums are taken to be zero, and empty pools are not seen."
		if !r.poolFlags {
			note += " Give --node-group-auto-discovery, --nodes or --config to read them from the cloud."
		}
		notes = append(notes, note)
	}
	if r.HourlySaving != nil && r.SearchedNodes < r.Nodes {
		notes = append(notes, fmt.Sprintf("The savings are scaled up from a sample of %d of the %s. Give --search-time=0 to search them all.",
			r.SearchedNodes, phrase.Count(r.Nodes, "node")))
	}
	return notes
}
