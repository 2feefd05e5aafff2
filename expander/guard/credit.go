package guard

import (
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// credits says, by pool ID, whether a pool's promises can be counted on.
type credits map[string]*credit

// credit follows one pool's instances from their order until they have settled.
// The clock is the pool's rather than an instance's, so that a cloud that keeps
// replacing a broken instance does not keep pods waiting.
type credit struct {
	// delivered is when a node last finished starting.
	delivered time.Time
	// since is when the pool began to owe a node and deliver none, or zero.
	since time.Time
	// expired lasts from a broken promise until a node settles.
	expired bool
}

// arrivals are the nodes that a pool in good credit is expected to add.
type arrivals struct {
	pool   *pool.Pool
	warmUp time.Duration
	// until is when the credit expires unless a node settles first, or zero.
	until   time.Time
	settled *corev1.Node
	members []*lifecycle.Member
}

func (cs credits) observe(nodes *lifecycle.Snapshot, templates Templates, now time.Time) []*arrivals {
	maps.DeleteFunc(cs, func(id string, _ *credit) bool {
		_, exists := nodes.Pools.Get(id)
		return !exists
	})
	var expected []*arrivals
	for _, p := range nodes.Pools.Pools() {
		if p.Machine == nil {
			continue
		}
		if cs[p.ID] == nil {
			cs[p.ID] = &credit{}
		}
		c, a := cs[p.ID], &arrivals{pool: p, warmUp: lifecycle.WarmUp(p)}
		c.advance(nodes.Of(p.ID), a.warmUp, now)
		for _, m := range nodes.Of(p.ID) {
			doubtful := m.LaunchError != nil || m.Node == nil && (len(p.Faults) > 0 || m.State == cloud.Ordered && !p.FailingSince.IsZero())
			if m.Upcoming() && !doubtful {
				a.members = append(a.members, m)
			}
		}
		if c.expired || len(a.members) == 0 {
			continue
		}
		if !c.since.IsZero() {
			a.until = c.since.Add(a.warmUp)
		}
		a.settled, _ = templates.TemplateWhenReady(p) // It fails only without a machine.
		expected = append(expected, a)
	}
	return expected
}

func (c *credit) advance(members []*lifecycle.Member, warmUp time.Duration, now time.Time) {
	progress := false
	for _, m := range members {
		if m.StartedAt.After(c.delivered) {
			c.delivered, c.expired, progress = m.StartedAt, false, true
		}
	}
	start := c.since
	if progress || start.IsZero() {
		start = now
	}
	// An instance that was already overdue at the start has had its day.
	var oldest time.Time
	for _, m := range members {
		if m.StartedAt.IsZero() && m.Phase != lifecycle.Leaving && m.LaunchError == nil && start.Sub(m.OrderedAt) < warmUp {
			oldest = earliest(oldest, m.OrderedAt)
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
