package disruption

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/policy"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// ExpiryAnnotation fixes when a node's replacement is due. A node gets it at
// half its pool's maxNodeAge; until then its expiry moves with the pool's size.
const ExpiryAnnotation = "nodeweir.io/expires"

// Expiry is when a node's replacement is due to begin.
type Expiry struct {
	Node string    `json:"node"`
	At   time.Time `json:"at"`
}

// expiry is an Expiry within the range that maxNodeAge allows.
type expiry struct {
	Expiry
	providerID     string
	earliest, last time.Time
	fixed          bool
}

// plan is the expiries of one pool's nodes.
type plan struct {
	pool *pool.Pool
	made time.Time
	// expiries are in order, the soonest first.
	expiries []expiry
	// starts are the times that leave a window open long enough for a replacement to come.
	starts policy.Calendar
	// pace is about the least time from one rotation to the next.
	pace time.Duration
}

func newPlan(p *pool.Pool, nodes []*corev1.Node, now time.Time) *plan {
	age, warmUp := p.Settings.MaxNodeAge, lifecycle.WarmUp(p)
	pl := &plan{
		pool: p, made: now, pace: p.Settings.Removals.MinInterval + warmUp,
		starts: policy.NewCalendar(p.Settings.Removals.Windows, now.Add(-age), now.Add(age), 2*warmUp),
	}
	nodes = slices.SortedFunc(slices.Values(nodes), func(a, b *corev1.Node) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	for _, node := range nodes {
		born := node.CreationTimestamp.UTC()
		pl.expiries = append(pl.expiries, expiry{Expiry: Expiry{Node: node.Name}, providerID: node.Spec.ProviderID, earliest: born.Add(age / 2), last: born.Add(age)})
	}

	// The last twelfth of a life is kept for the replacement itself, and for retries.
	lead := age / 12
	gap := (age/2 - lead) / time.Duration(max(1, len(nodes)))
	// Windows leave less time to spread over, so the gap narrows until all fit.
	for !pl.spread(lead, max(gap, pl.pace)) && gap > pl.pace {
		gap = gap * 3 / 4
	}
	for i, node := range nodes {
		pl.expiries[i].adopt(node.Annotations[ExpiryAnnotation])
	}
	slices.SortStableFunc(pl.expiries, func(a, b expiry) int { return a.At.Compare(b.At) })
	return pl
}

// spread gives each node, from the youngest back, the latest start that is a
// gap before the next node's. It reports whether that was in time for them all.
func (pl *plan) spread(lead, gap time.Duration) (fitted bool) {
	fitted = true
	for i := len(pl.expiries) - 1; i >= 0; i-- {
		e := &pl.expiries[i]
		wanted := e.last.Add(-lead)
		if i+1 < len(pl.expiries) {
			wanted = slices.MinFunc([]time.Time{wanted, pl.expiries[i+1].At.Add(-gap)}, time.Time.Compare)
		}
		at, found := pl.starts.Previous(wanted)
		if !found || at.Before(e.earliest) {
			at, fitted = e.earliest, false
		}
		// The annotation holds whole seconds, and must not fall before earliest.
		e.At = at.Add(time.Second - 1).Truncate(time.Second)
	}
	return fitted
}

// adopt takes the expiry that a node carries, unless maxNodeAge has since ruled it out.
func (e *expiry) adopt(annotation string) {
	if at, err := time.Parse(time.RFC3339, annotation); err == nil && !at.Before(e.earliest) && !at.After(e.last) {
		e.At, e.fixed = at.UTC(), true
	}
}

func (pl *plan) due(now time.Time) []expiry {
	if i := slices.IndexFunc(pl.expiries, func(e expiry) bool { return e.At.After(now) }); i >= 0 {
		return pl.expiries[:i]
	}
	return pl.expiries
}

func (e expiry) needsFixing(now time.Time) bool { return !e.fixed && !now.Before(e.earliest) }

// overdue counts the nodes that are older than maxNodeAge.
func (pl *plan) overdue(now time.Time) int {
	count := 0
	for _, e := range pl.expiries {
		if now.After(e.last) {
			count++
		}
	}
	return count
}

// late counts the nodes whose turn will come too late, even if nothing blocks.
func (pl *plan) late(free time.Time) int {
	count := 0
	for _, e := range pl.expiries {
		start, found := pl.starts.Next(slices.MaxFunc([]time.Time{free, e.At}, time.Time.Compare))
		if !found || start.After(e.last) {
			count++
		}
		if found {
			free = start.Add(pl.pace)
		}
	}
	return count
}

// report is what can be said from the plan alone.
func (pl *plan) report(pacedUntil, now time.Time) Report {
	var r Report
	if len(pl.expiries) > 0 {
		r.NextExpiry = pl.expiries[0].Expiry
	}
	late := pl.late(slices.MaxFunc([]time.Time{pacedUntil, now}, time.Time.Compare))
	if late == 0 {
		return r
	}
	cause := "nodes are replaced one at a time"
	if removals := pl.pool.Settings.Removals; removals.MinInterval > 0 || len(removals.Windows) > 0 {
		cause = "removals.minInterval and removals.windows come first"
	}
	r.Warnings = condition.List{condition.New(condition.MaxNodeAgeUnmet, fmt.Sprintf("maxNodeAge cannot be kept for %d of %d nodes: %s", late, len(pl.expiries), cause), "raise maxNodeAge, or allow more removals")}
	return r
}

// Forecast is the Report of a pool with a maxNodeAge, as far as it is known
// without acting.
func Forecast(p *pool.Pool, c policy.Cluster, pacedUntil time.Time) Report {
	now := time.Now()
	return newPlan(p, policy.NodesOf(p, c), now).report(pacedUntil, now)
}
