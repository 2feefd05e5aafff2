package guard

import (
	"maps"
	"slices"
	"time"

	"github.com/nodeweir/nodeweir/provider/lifecycle"
)

// startupHistories is keyed by pool ID.
type startupHistories map[string]*startupHistory

// startupHistory tells whether a pool's orders turn into ready nodes, much as a
// Deployment's progress deadline does. A pool that has had an upcoming node for
// longer than its warmUp, with none becoming ready, has missed its deadline: no pod is held for it
// until one does. The deadline is the pool's and not an instance's, so that a cloud
// that keeps replacing a broken instance cannot keep pods waiting.
type startupHistory struct {
	// lastStartedAt is when a node last finished starting.
	lastStartedAt time.Time
	// waitingSince is the start of the present wait for a node, or zero.
	waitingSince time.Time
	// noNodeWithinWarmUp is set once that wait has lasted for warmUp.
	noNodeWithinWarmUp bool
	// lastLateNodeAt is the last time that noNodeWithinWarmUp was set and some node had not finished starting.
	lastLateNodeAt time.Time
}

func (all startupHistories) update(poolsAndNodes *lifecycle.Snapshot, now time.Time) {
	maps.DeleteFunc(all, func(id string, _ *startupHistory) bool {
		_, exists := poolsAndNodes.Pools.Get(id)
		return !exists
	})
	for _, p := range poolsAndNodes.Pools.Pools() {
		if p.MachineSpec == nil {
			continue
		}
		if all[p.ID] == nil {
			all[p.ID] = &startupHistory{}
		}
		all[p.ID].update(poolsAndNodes.MembersOf(p.ID), lifecycle.WarmUp(p), now)
	}
}

func (h *startupHistory) update(members []*lifecycle.Member, warmUp time.Duration, now time.Time) {
	nodeStarted := false
	for _, m := range members {
		if m.StartedAt.After(h.lastStartedAt) {
			h.lastStartedAt, h.noNodeWithinWarmUp, nodeStarted = m.StartedAt, false, true
		}
	}
	start := h.waitingSince
	if nodeStarted || start.IsZero() {
		start = now
	}
	// An instance that was already past its warmUp when the wait began does not count.
	var oldest time.Time
	for _, m := range members {
		if m.StartedAt.IsZero() && m.Phase != lifecycle.Leaving && m.LaunchError == nil && start.Sub(m.OrderedAt) < warmUp {
			oldest = earliest(oldest, m.OrderedAt)
		}
	}
	switch {
	case oldest.IsZero():
		h.waitingSince = time.Time{}
	case nodeStarted:
		h.waitingSince = now
	case h.waitingSince.IsZero():
		h.waitingSince = oldest
	}
	h.noNodeWithinWarmUp = h.noNodeWithinWarmUp || !h.waitingSince.IsZero() && now.Sub(h.waitingSince) >= warmUp
	if h.noNodeWithinWarmUp && slices.ContainsFunc(members, func(m *lifecycle.Member) bool { return m.StartedAt.IsZero() }) {
		h.lastLateNodeAt = now
	}
}

// earliest takes a zero time as none.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
