package disruption

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/consolidation"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
)

const (
	// launchBackoff is the autoscaler's first backoff from a pool whose launch failed
	// (--initial-node-group-backoff-duration). It does not say when a later one ends, so
	// the pool is asked again at this interval.
	launchBackoff = 5 * time.Minute
	// orderWithin spans several of the autoscaler's loops. It ignores the minimum of a pool
	// that is in backoff, and then the move must not keep it from scaling down.
	orderWithin = time.Minute
)

// maxDrains is how many nodes consolidation drains at once: a tenth, and at least one. Each
// drain makes several calls to the API server a second, which is why there is a ceiling.
func maxDrains(pools *pool.Snapshot) int {
	const ceiling = 25
	nodes := 0
	for _, p := range pools.Pools() {
		if forCost.isOn(p) {
			nodes += p.Target
		}
	}
	return min(max(1, nodes/10), ceiling)
}

// maxMoves lets a few moves wait for their replacements while others drain.
func maxMoves(pools *pool.Snapshot) int { return maxDrains(pools) + 3 }

// launchError is a pool's failure to add a replacement. It is no fault of the nodes to be replaced.
type launchError struct {
	error
	pool string
}

func (c *Controller) startConsolidations(now time.Time) {
	for _, planned := range c.search.ready {
		if c.checkActive(now) != nil || slices.ContainsFunc(planned.Remove, func(n *consolidation.Node) bool { return c.moveOf(n.Name) != nil }) {
			continue
		}
		m := newMove(forCost, now)
		m.plan = &planned
		for _, n := range planned.Remove {
			m.nodes = append(m.nodes, oldNode{n.Name, n.ProviderID, n.Pool.ID})
		}
		for id, count := range planned.Adds() {
			m.sizes[id] = c.requestedSize(id) + count
		}
		c.begin(m)
		for _, old := range m.nodes {
			c.recordEvent(old, forCost.started, planned.String())
		}
	}
	c.search.ready = nil
}

// requestedSize is a pool's size once the autoscaler has placed the orders of all moves.
func (c *Controller) requestedSize(poolID string) (size int) {
	if p, managed := c.Pools.Snapshot().Get(poolID); managed {
		size = p.Target
	}
	for _, m := range c.moves {
		size = max(size, m.sizes[poolID])
	}
	return size
}

// missing counts the move's new nodes in a pool that have yet to be ready.
func (m *move) missing(poolID string, members []*lifecycle.Member) int {
	if m.plan == nil || m.step != waitingForRoom {
		return 0
	}
	missing := m.plan.Adds()[poolID]
	for _, member := range members {
		// A cloud gives launch times in whole seconds.
		if member.Phase == lifecycle.Ready && !member.OrderedAt.Before(m.began.Truncate(time.Second)) {
			missing--
		}
	}
	return max(0, missing)
}

// awaitReplacements is findRoom for consolidation, whose replacements were chosen beforehand.
func (c *Controller) awaitReplacements(ctx context.Context, m *move, p *pool.Pool, node *corev1.Node, now time.Time) (found bool, err error) {
	if err := c.taint(ctx, m.removes); err != nil {
		return false, err
	}
	nodes := c.Templates.Observe(now)
	var waiting error
	for id := range m.plan.Adds() {
		growing, managed := nodes.Pools.Get(id)
		if !managed || !forCost.isOn(growing) {
			return false, fmt.Errorf("pool %s no longer takes part in consolidation", id)
		}
		if growing.Target >= m.sizes[id] {
			delete(m.sizes, id)
		}
		switch members := nodes.Of(id); {
		case growing.FailedAt.After(m.began):
			return false, launchError{fmt.Errorf("pool %s cannot launch a replacement", growing.Name), id}
		case m.sizes[id] > 0 && now.Sub(m.began) > orderWithin:
			return false, launchError{fmt.Errorf("the autoscaler has not ordered a replacement in pool %s: the pool is in its backoff, "+
				"or it is at one of its limits, or it lacks --enforce-node-group-min-size", growing.Name), id}
		case m.sizes[id] > 0 || m.missing(id, members) > 0 && slices.ContainsFunc(members, (*lifecycle.Member).Upcoming):
			waiting = fmt.Errorf("its replacement in pool %s is not ready", growing.Name)
		}
	}
	if waiting != nil {
		return false, retryableError{waiting}
	}
	if err := c.checkRoom(ctx, m, p, node, now); err != nil {
		return false, err
	}
	for id, count := range m.plan.Adds() {
		c.metrics.consolidatedNodes.WithLabelValues(id, "added").Add(float64(count))
	}
	return true, nil
}

// taint asks the scheduler to avoid some nodes.
func (c *Controller) taint(ctx context.Context, wanted func(name string) bool) error {
	for _, node := range c.Cluster.Nodes() {
		if !wanted(node.Name) || cluster.HasTaintKey(node, cluster.ConsolidationTaint) || !cluster.IsUsable(node) {
			continue
		}
		if err := c.setTaint(ctx, node); apierrors.IsConflict(err) {
			return retryableError{err}
		} else if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("tainting node %s: %w", node.Name, err)
		}
	}
	return nil
}

func (c *Controller) taintUnneeded(ctx context.Context) error {
	if len(c.search.unneeded) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if err := c.taint(ctx, func(name string) bool { return slices.Contains(c.search.unneeded, name) }); !apierrors.IsConflict(err) {
		return err
	}
	return nil
}

func (c *Controller) backOffConsolidation(m *move, cause error, now time.Time) {
	if failed, ok := errors.AsType[launchError](cause); ok {
		c.search.growAfter[failed.pool] = now.Add(launchBackoff)
	} else if m.plan != nil {
		c.search.failed = append(c.search.failed, m.plan.Remove...)
	}
}
