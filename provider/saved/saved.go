// Package saved counts what nodeweir has saved, against the same autoscaler without it. That
// cannot be measured, so every rule here errs low. docs/monitoring.md states them.
package saved

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"

	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/consolidation"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/price"
)

const (
	// maxAvoidedNodeLife is the autoscaler's default --scale-down-unneeded-time. A node that it orders
	// needlessly runs for at least that long, plus its start and its drain.
	maxAvoidedNodeLife = 10 * time.Minute
	// maxMoveLife is how long a move's saving is counted, since the load may have changed by then.
	maxMoveLife = 24 * time.Hour
	accrueEvery = time.Minute
)

// Config is what a Counter is made from.
type Config struct {
	Pools interface{ Snapshot() *pool.Snapshot }
	// UnneededTime is the autoscaler's --scale-down-unneeded-time, if that is known.
	UnneededTime func() (time.Duration, bool)
}

// Counter holds this process's totals. It is safe for concurrent use.
type Counter struct {
	config Config

	mu    sync.Mutex
	total status.Saved
	moves []*move
}

// move is a finished move of consolidation that is still saving money.
type move struct {
	consolidation.Move
	ended, accruedUntil time.Time
	// targets has the target, when the move ended, of each pool that it added to or removed from.
	targets map[string]int
}

// New returns a Counter at zero. Run makes moves accrue.
func New(c Config) *Counter {
	return &Counter{config: c, total: status.Saved{Since: time.Now().UTC().Truncate(time.Second), Entries: []status.Saving{}}}
}

// Total is what has been saved since New.
func (c *Counter) Total() status.Saved {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.total
}

func (c *Counter) add(s status.Saving) {
	c.total = c.total.Plus(1, status.Saved{Entries: []status.Saving{s}})
}

// priceOf is zero for a pool of which too little is known.
func priceOf(p *pool.Pool) price.Price {
	if p.MachineSpec == nil {
		return price.Price{}
	}
	return price.Of(p, p.MachineSpec.Capacity)
}

// Avoided counts nodes that were not needed, in the cheapest of the pools that they might have come from.
func (c *Counter) Avoided(cause status.SavingCause, nodes int, poolIDs ...string) {
	var pools []*pool.Pool
	for _, id := range poolIDs {
		if p, managed := c.config.Pools.Snapshot().Get(id); managed {
			pools = append(pools, p)
		}
	}
	if len(pools) == 0 {
		return
	}
	p := slices.MinFunc(pools, func(a, b *pool.Pool) int { return cmp.Compare(priceOf(a).Hourly, priceOf(b).Hourly) })
	life := maxAvoidedNodeLife
	if given, known := c.config.UnneededTime(); known {
		life = given
	}
	hours := float64(nodes) * min(ptr.Deref(p.Options().ScaleDownUnneededTime, life), maxAvoidedNodeLife).Hours()
	each := priceOf(p)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.add(status.Saving{Pool: p.ID, Cause: cause, NodeHours: hours, Dollars: hours * each.Hourly, Estimated: each.Estimated})
}

// Moved takes in a move that is done. One that adds no node counts for nothing, because the
// autoscaler might have removed those nodes by itself.
func (c *Counter) Moved(done consolidation.Move) {
	if len(done.Add) == 0 || done.Saving <= 0 {
		return
	}
	m := &move{Move: done, ended: time.Now(), accruedUntil: time.Now(), targets: map[string]int{}}
	for _, p := range c.config.Pools.Snapshot().Pools() {
		if m.addsTo(p.ID) || slices.ContainsFunc(done.Remove, func(n *consolidation.Node) bool { return n.Pool.ID == p.ID }) {
			m.targets[p.ID] = p.Target
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.moves = append(c.moves, m)
}

func (m *move) addsTo(poolID string) bool {
	return slices.ContainsFunc(m.Add, func(p *consolidation.Pool) bool { return p.ID == poolID })
}

// Run credits the moves until the context ends.
func (c *Counter) Run(ctx context.Context) { wait.Until(c.accrue, accrueEvery, ctx.Done()) }

func (c *Counter) accrue() {
	snapshot, now := c.config.Pools.Snapshot(), time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.moves = slices.DeleteFunc(c.moves, func(m *move) bool {
		hourly := m.hourlySaving(snapshot)
		if hourly <= 0 || now.Sub(m.ended) > maxMoveLife {
			return true
		}
		hours := now.Sub(m.accruedUntil).Hours()
		m.accruedUntil = now
		c.add(status.Saving{
			Pool: m.Remove[0].Pool.ID, Cause: status.Consolidating, Dollars: hours * hourly, Estimated: m.Estimated,
			NodeHours: hours * float64(max(0, len(m.Remove)-len(m.Add))) * hourly / m.Saving,
		})
		return false
	})
}

// hourlySaving is what is left of a move's saving. The nodes that its pools have gained since
// are taken off, because the removed nodes might have held their pods. It is zero once a pool
// that the move added to has shrunk, because the removed nodes might then have gone too.
func (m *move) hourlySaving(snapshot *pool.Snapshot) float64 {
	growth := 0.0
	for id, target := range m.targets {
		p, managed := snapshot.Get(id)
		if !managed || p.Target < target && m.addsTo(id) {
			return 0
		}
		growth += float64(p.Target-target) * priceOf(p).Hourly
	}
	return m.Saving - max(0, growth)
}
