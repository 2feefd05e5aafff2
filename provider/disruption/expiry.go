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

// ExpiryAnnotation records when a node's rotation is due. A node gets it at half its
// pool's maxNodeAge. Until then its expiry may change with the pool's size.
const ExpiryAnnotation = "nodeweir.io/expires"

// Expiry is when a node's replacement is due to begin.
type Expiry struct {
	Node string    `json:"node"`
	At   time.Time `json:"at"`
}

// plannedExpiry is an Expiry with the range that maxNodeAge allows for it.
type plannedExpiry struct {
	Expiry
	providerID         string
	earliest, deadline time.Time
	annotated          bool
	// staleAnnotation is set if the node has an annotation that the current maxNodeAge rules out.
	staleAnnotation bool
}

// expiryPlan holds the expiries of one pool's nodes.
type expiryPlan struct {
	pool      *pool.Pool
	createdAt time.Time
	// expiries are in order, the soonest first.
	expiries []plannedExpiry
	// startWindows are the times at which a window stays open long enough for a replacement to start.
	startWindows policy.Calendar
	// pace is roughly the shortest time from one rotation to the next.
	pace time.Duration
}

func newExpiryPlan(p *pool.Pool, nodes []*corev1.Node, now time.Time) *expiryPlan {
	age, warmUp := p.Settings.MaxNodeAge, lifecycle.WarmUp(p)
	plan := &expiryPlan{
		pool: p, createdAt: now, pace: p.Settings.Removals.MinInterval + warmUp,
		startWindows: policy.NewCalendar(p.Settings.Removals.Windows, now.Add(-age), now.Add(age), 2*warmUp),
	}
	nodes = slices.SortedFunc(slices.Values(nodes), func(a, b *corev1.Node) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	for _, node := range nodes {
		created := node.CreationTimestamp.UTC()
		plan.expiries = append(plan.expiries, plannedExpiry{Expiry: Expiry{Node: node.Name}, providerID: node.Spec.ProviderID, earliest: created.Add(age / 2), deadline: created.Add(age)})
	}

	// The last twelfth of maxNodeAge is reserved for the rotation itself and for retries.
	margin := age / 12
	gap := (age/2 - margin) / time.Duration(max(1, len(nodes)))
	// Windows leave less time to spread over, so the gap narrows until all fit.
	for !plan.spread(margin, max(gap, plan.pace)) && gap > plan.pace {
		gap = gap * 3 / 4
	}
	for i, node := range nodes {
		plan.expiries[i].useAnnotation(node.Annotations[ExpiryAnnotation])
	}
	slices.SortStableFunc(plan.expiries, func(a, b plannedExpiry) int { return a.At.Compare(b.At) })
	return plan
}

// spread gives each node, youngest first, the latest start that is at least gap before
// the next younger node's. It reports whether every start fell within its node's range.
func (plan *expiryPlan) spread(margin, gap time.Duration) (fitted bool) {
	fitted = true
	for i := len(plan.expiries) - 1; i >= 0; i-- {
		e := &plan.expiries[i]
		wanted := e.deadline.Add(-margin)
		if i+1 < len(plan.expiries) {
			wanted = slices.MinFunc([]time.Time{wanted, plan.expiries[i+1].At.Add(-gap)}, time.Time.Compare)
		}
		at, found := plan.startWindows.Previous(wanted)
		if !found || at.Before(e.earliest) {
			at, fitted = e.earliest, false
		}
		// The annotation holds whole seconds, and must not fall before earliest.
		e.At = at.Add(time.Second - 1).Truncate(time.Second)
	}
	return fitted
}

// useAnnotation takes the expiry from a node's annotation, unless the current maxNodeAge rules it out.
func (e *plannedExpiry) useAnnotation(annotation string) {
	if at, err := time.Parse(time.RFC3339, annotation); err == nil && !at.Before(e.earliest) && !at.After(e.deadline) {
		e.At, e.annotated = at.UTC(), true
	}
	e.staleAnnotation = annotation != "" && !e.annotated
}

func (plan *expiryPlan) due(now time.Time) []plannedExpiry {
	if i := slices.IndexFunc(plan.expiries, func(e plannedExpiry) bool { return e.At.After(now) }); i >= 0 {
		return plan.expiries[:i]
	}
	return plan.expiries
}

func (e plannedExpiry) needsAnnotation(now time.Time) bool {
	return e.staleAnnotation || !e.annotated && !now.Before(e.earliest)
}

// overdue counts the nodes that are older than maxNodeAge.
func (plan *expiryPlan) overdue(now time.Time) int {
	count := 0
	for _, e := range plan.expiries {
		if now.After(e.deadline) {
			count++
		}
	}
	return count
}

// late counts the nodes whose rotation will start after maxNodeAge even if nothing
// blocks it, given the earliest time at which the next one may start.
func (plan *expiryPlan) late(notBefore time.Time) int {
	count := 0
	for _, e := range plan.expiries {
		start, found := plan.startWindows.Next(slices.MaxFunc([]time.Time{notBefore, e.At}, time.Time.Compare))
		if !found || start.After(e.deadline) {
			count++
		}
		if found {
			notBefore = start.Add(plan.pace)
		}
	}
	return count
}

// report returns the part of a Report that follows from the plan alone.
func (plan *expiryPlan) report(minIntervalUntil, now time.Time) Report {
	var r Report
	if len(plan.expiries) > 0 {
		r.NextExpiry = plan.expiries[0].Expiry
	}
	late := plan.late(slices.MaxFunc([]time.Time{minIntervalUntil, now}, time.Time.Compare))
	if late == 0 {
		return r
	}
	cause := "nodes are replaced one at a time"
	if removals := plan.pool.Settings.Removals; removals.MinInterval > 0 || len(removals.Windows) > 0 {
		cause = "removals.minInterval and removals.windows come first"
	}
	r.Warnings = condition.List{condition.New(condition.MaxNodeAgeUnmet, fmt.Sprintf("maxNodeAge cannot be kept for %d of %d nodes: %s", late, len(plan.expiries), cause), "raise maxNodeAge, or allow more removals")}
	return r
}

// PreviewRotation returns the Report of a pool with a maxNodeAge, as far as it is known without
// a running Controller.
func PreviewRotation(p *pool.Pool, c policy.Cluster, minIntervalUntil time.Time) Report {
	now := time.Now()
	return newExpiryPlan(p, policy.NodesOf(p, c), now).report(minIntervalUntil, now)
}
