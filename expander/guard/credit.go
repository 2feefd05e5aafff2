package guard

import (
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/fit"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/template"
)

// credits says, by pool ID, whether a pool's promises can be counted on.
type credits map[string]*credit

// credit follows one pool's instances from their order until they have settled.
// The clock is the pool's rather than an instance's, so that a cloud that keeps
// replacing a broken instance does not keep pods waiting.
type credit struct {
	newcomers map[string]newcomer
	// since is when the pool began to owe a node and deliver none, or zero.
	since time.Time
	// expired lasts from a broken promise until a node settles.
	expired bool
}

type newcomer struct {
	ordered time.Time
	settled bool
}

// arrivals are the nodes that a pool in good credit is expected to add.
type arrivals struct {
	pool   *pool.Pool
	warmUp time.Duration
	// until is when the credit expires unless a node settles first, or zero.
	until   time.Time
	settled *corev1.Node
	// tolerated are the taint keys that pending pods name.
	tolerated func() sets.Set[string]
	// Those with a node are warming; the others are coming.
	members []arrival
}

type arrival struct {
	cloud.Instance
	node    *fit.Node
	ordered time.Time
}

func (cs credits) observe(pools *pool.Snapshot, templates Templates, view *fit.View, now time.Time) []*arrivals {
	maps.DeleteFunc(cs, func(id string, _ *credit) bool {
		_, exists := pools.Get(id)
		return !exists
	})
	var expected []*arrivals
	tolerated := sync.OnceValue(func() sets.Set[string] { return toleratedBy(pendingPods(view)) })
	for _, p := range pools.Pools() {
		if p.Machine == nil {
			continue
		}
		if cs[p.ID] == nil {
			cs[p.ID] = &credit{}
		}
		a := &arrivals{pool: p, warmUp: template.WarmUp(p), tolerated: tolerated}
		if cs[p.ID].observe(a, templates, view, now) {
			expected = append(expected, a)
		}
	}
	return expected
}

// observe fills in the arrivals, and reports whether there are any to count on.
func (c *credit) observe(a *arrivals, templates Templates, view *fit.View, now time.Time) bool {
	p := a.pool
	newcomers, progress := map[string]newcomer{}, false
	for _, member := range c.unproven(a, view, now) {
		if a.settled == nil {
			var err error
			if a.settled, err = templates.Settled(p); err != nil {
				return false
			}
		}
		settled := member.node != nil && a.hasSettled(member.node)
		progress = progress || settled && !c.newcomers[member.ID].settled
		newcomers[member.ID] = newcomer{member.ordered, settled}

		doubtful := member.node == nil && (len(p.Faults) > 0 || member.State == cloud.Ordered && !p.FailingSince.IsZero())
		if now.Sub(member.ordered) < a.warmUp && !doubtful {
			a.members = append(a.members, member)
		}
	}
	c.newcomers = newcomers
	c.advance(progress, a.warmUp, now)
	if !c.since.IsZero() {
		a.until = c.since.Add(a.warmUp)
	}
	return !c.expired && len(a.members) > 0
}

// unproven lists the pool's instances that are young, or that never settled.
func (c *credit) unproven(a *arrivals, view *fit.View, now time.Time) []arrival {
	var members []arrival
	for _, instance := range a.pool.Instances {
		if !instance.State.Live() && instance.State != cloud.Ordered || instance.LaunchError != nil {
			continue
		}
		node, joined := view.NodeOf(instance.ID)
		known, followed := c.newcomers[instance.ID]
		ordered := earliest(known.ordered, instance.Created)
		if joined {
			ordered = earliest(ordered, node.CreationTimestamp.Time)
		} else if ordered.IsZero() && c.newcomers == nil {
			// It was there when nodeweir started, and the cloud does not say since when.
			ordered = now
		}
		if (now.Sub(ordered) < a.warmUp || followed && !known.settled) && (!joined || !cluster.Closed(node.Node)) {
			members = append(members, arrival{instance, node, ordered})
		}
	}
	return members
}

func (c *credit) advance(progress bool, warmUp time.Duration, now time.Time) {
	start := c.since
	if progress {
		c.expired = false
	}
	if progress || start.IsZero() {
		start = now
	}
	// An instance that was already overdue at the start has had its day.
	var oldest time.Time
	for _, n := range c.newcomers {
		if !n.settled && start.Sub(n.ordered) < warmUp {
			oldest = earliest(oldest, n.ordered)
		}
	}
	switch {
	case oldest.IsZero():
		c.since = time.Time{}
	case progress:
		c.since = now
	case c.since.IsZero():
		c.since = oldest
	}
	c.expired = c.expired || !c.since.IsZero() && now.Sub(c.since) >= warmUp
}

// earliest takes a zero time as none.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
