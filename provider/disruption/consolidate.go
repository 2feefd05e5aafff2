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

// launchBackoff is how long a pool that launched no replacement is left alone. The
// autoscaler does not say when its own backoff ends. Each try restarts its unneeded timers,
// which run for ten minutes by default, so more frequent tries would stop its scale-down.
const launchBackoff = 11 * time.Minute

// consolidatingNodes is the size of the pools that set consolidateAfter.
func consolidatingNodes(pools *pool.Snapshot) (nodes int) {
	for _, p := range pools.Pools() {
		if forCost.enabledIn(p) {
			nodes += p.Target
		}
	}
	return nodes
}

// launchError is a pool's failure to add a replacement. It is no fault of the nodes to be replaced.
type launchError struct {
	error
	pool string
}

func (c *Controller) startConsolidations(now time.Time) {
	var started []*command
	for _, planned := range c.search.ready {
		if c.checkMayDisrupt(now) != nil || slices.ContainsFunc(planned.Remove, func(n *consolidation.Node) bool { return c.commandFor(n.Name) != nil }) {
			continue
		}
		cmd := newCommand(forCost, now)
		cmd.consolidation, cmd.awaited = &planned, map[string]int{}
		for _, n := range planned.Remove {
			cmd.nodes = append(cmd.nodes, oldNode{n.Name, n.ProviderID, n.Pool.ID})
		}
		poolsAndNodes := c.Templates.PoolsAndNodes(now)
		for id, count := range planned.AddsByPool() {
			p, managed := poolsAndNodes.Pools.Get(id)
			if !managed {
				continue // awaitReplacements undoes the move.
			}
			cmd.requestedSizes[id] = c.requestedSize(p) + count
			cmd.awaited[id] = cmd.requestedSizes[id] - p.Target + c.healthIn(poolsAndNodes, id, "").upcoming
		}
		c.begin(cmd)
		started = append(started, cmd)
		for _, old := range cmd.nodes {
			c.recordEvent(old, forCost.started, planned.String())
		}
	}
	if c.search.ready = nil; c.search.isSequence && len(started) > 0 {
		c.sequence = newSequence(started, now)
	}
}

// requestedSize is a pool's size once the autoscaler has placed the orders of all moves.
func (c *Controller) requestedSize(p *pool.Pool) int {
	size := p.Target
	for _, cmd := range c.commands {
		size = max(size, cmd.requestedSizes[p.ID])
	}
	return size
}

// missingReplacements counts the move's new nodes in a pool that have yet to be ready.
func (cmd *command) missingReplacements(poolID string, members []*lifecycle.Member) int {
	if cmd.consolidation == nil || cmd.step != waitingForRoom || cmd.requestedSizes[poolID] == 0 && !slices.ContainsFunc(members, (*lifecycle.Member).Upcoming) {
		return 0
	}
	missing := cmd.awaited[poolID]
	for _, member := range members {
		if member.StartedAt.After(cmd.began) {
			missing--
		}
	}
	return max(0, min(missing, cmd.consolidation.AddsByPool()[poolID]))
}

// awaitReplacements is findRoom for consolidation, whose replacements were chosen beforehand.
func (c *Controller) awaitReplacements(ctx context.Context, cmd *command, p *pool.Pool, node *corev1.Node, now time.Time) (found bool, err error) {
	if err := c.taint(ctx, cmd.removes); err != nil {
		return false, err
	}
	poolsAndNodes := c.Templates.PoolsAndNodes(now)
	var waiting error
	for id := range cmd.consolidation.AddsByPool() {
		growing, managed := poolsAndNodes.Pools.Get(id)
		if !managed || !forCost.enabledIn(growing) {
			return false, fmt.Errorf("pool %s no longer takes part in consolidation", id)
		}
		if size := cmd.requestedSizes[id]; size > 0 && growing.Target >= size {
			delete(cmd.requestedSizes, id)
		}
		switch {
		case growing.FailedAt.After(cmd.began):
			return false, launchError{fmt.Errorf("pool %s cannot launch a replacement", growing.Name), id}
		case cmd.requestedSizes[id] > 0 && now.Sub(cmd.began) > consolidation.OrderWithin:
			// The autoscaler ignores the minimum of a pool that is in backoff. Give up, because the move's reservation
			// blocks scale-down for as long as it waits.
			return false, launchError{fmt.Errorf("the autoscaler has not ordered a replacement in pool %s: the pool is in its backoff, "+
				"or it is at one of its limits, or it lacks --enforce-node-group-min-size", growing.Name), id}
		case cmd.missingReplacements(id, poolsAndNodes.MembersOf(id)) > 0:
			waiting = fmt.Errorf("its replacement in pool %s is not ready", growing.Name)
		}
	}
	if waiting != nil {
		return false, retryableError{waiting}
	}
	if err := c.checkRoom(ctx, cmd, p, node, now); err != nil {
		return false, err
	}
	for id, count := range cmd.consolidation.AddsByPool() {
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
		if err := c.setTaint(ctx, node); apierrors.IsForbidden(err) {
			return fmt.Errorf("tainting node %s: %w", node.Name, err)
		} else if err != nil && !apierrors.IsNotFound(err) {
			return retryableError{fmt.Errorf("tainting node %s: %w", node.Name, err)}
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

func (c *Controller) backOffConsolidation(cmd *command, cause error, now time.Time) {
	failed, launch := errors.AsType[launchError](cause)
	if launch {
		c.search.launchBackoffUntil[failed.pool] = now.Add(launchBackoff)
	}
	// A failed launch is no fault of the old nodes. They back off all the same if the move adds to several
	// pools, or the other pools would launch nodes in vain at every try.
	if cmd.consolidation != nil && (!launch || len(cmd.consolidation.AddsByPool()) > 1) {
		c.search.nodesToBackOff = append(c.search.nodesToBackOff, cmd.consolidation.Remove...)
	}
}
