package disruption

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/provider/pool"
)

const (
	// recheckAfter is how soon a node that cannot be drained is checked again.
	recheckAfter = 2 * time.Minute
	// poolBackoff is how long a pool starts no rotation after one was undone. A rotation
	// restarts the autoscaler's unneeded timers, which run for ten minutes by default, so
	// with a shorter backoff repeated failures would stop scale-down entirely.
	poolBackoff = 15 * time.Minute
	// maxNodeBackoff caps a node's own backoff, which starts at poolBackoff and doubles.
	maxNodeBackoff = 2 * time.Hour
)

// rotationState is the state of rotation in one pool.
type rotationState struct {
	*expiryPlan
	// blocked is what keeps the entire pool from rotating, or nil.
	blocked      error
	backoffUntil time.Time
	// deferredAt is when a rotation last had to wait for another removal. For replanEvery after
	// that, no consolidation starts to resize the pool.
	deferredAt time.Time
	// backoffs holds the nodes that were due but could not be rotated, by name.
	backoffs   map[string]nodeBackoff
	lastEvents map[string]recordedEvent
}

type nodeBackoff struct {
	cause   error
	retryAt time.Time
	// wait is the backoff that followed the node's last undone rotation.
	wait time.Duration
}

func (s *rotationState) setPlan(plan *expiryPlan) {
	s.expiryPlan = plan
	// A node is no longer due once it has gone, or maxNodeAge has been raised.
	gone := func(node string) bool {
		return !slices.ContainsFunc(plan.due(plan.createdAt), func(e plannedExpiry) bool { return e.Node == node })
	}
	maps.DeleteFunc(s.backoffs, func(node string, _ nodeBackoff) bool { return gone(node) })
	maps.DeleteFunc(s.lastEvents, func(node string, _ recordedEvent) bool { return gone(node) })
}

func (s *rotationState) hasWork(now time.Time) bool {
	return len(s.due(now)) > 0 || slices.ContainsFunc(s.expiries, func(e plannedExpiry) bool { return e.needsAnnotation(now) })
}

// rotationIn returns the pool's rotation, or nil. A pool has one at a time.
func (c *Controller) rotationIn(poolID string) *command {
	for _, cmd := range c.commands {
		if cmd.reason == forAge && cmd.nodes[0].pool == poolID {
			return cmd
		}
	}
	return nil
}

// startRotation starts a rotation if one of the pool's nodes is due.
func (c *Controller) startRotation(ctx context.Context, s *rotationState, now time.Time) {
	if c.rotationIn(s.pool.ID) != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if s.blocked = c.checkMayDisrupt(now); s.blocked == nil {
		s.blocked = c.annotateExpiries(ctx, s.expiryPlan, now)
	}
	due := s.due(now)
	if len(due) == 0 {
		return
	}
	// The node that has waited longest for a check comes first, so that stuck nodes do not
	// starve the others.
	next := slices.MinFunc(due, func(a, b plannedExpiry) int { return s.backoffs[a.Node].retryAt.Compare(s.backoffs[b.Node].retryAt) })
	if node, registered := c.Cluster.Node(next.providerID); registered && !now.Before(s.backoffs[next.Node].retryAt) {
		c.tryStart(ctx, s, node, now)
	}
}

// tryStart starts the rotation of a node that is due, unless something blocks it.
func (c *Controller) tryStart(ctx context.Context, s *rotationState, node *corev1.Node, now time.Time) {
	p := s.pool
	// Waiting for a backoff, a window, minInterval or another removal is normal, and needs no Event.
	if now.Before(s.backoffUntil) || !s.startWindows.Has(now) || c.Policy.MayRemove(p.ID, node.Name) != nil {
		return
	}
	health := c.healthOf(p, node, now)
	if len(health.leaving) > 0 || slices.ContainsFunc(c.commands, func(cmd *command) bool { return cmd.resizes(p.ID) }) {
		s.deferredAt = now
		return
	}
	if s.blocked == nil {
		s.blocked = cmp.Or(c.checkPool(p, health), mayBeUpgrading(p, health), c.saveRemovals(ctx, p))
	}
	if s.blocked != nil {
		c.recordBlocked(s, node, s.blocked, now)
		return
	}

	cmd := newCommand(forAge, now, oldNode{node.Name, node.Spec.ProviderID, p.ID})
	err := c.checkDrainable(ctx, forAge, node, now)
	if err == nil {
		_, err = c.findRoom(ctx, cmd, p, node, now)
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return
	}
	if err != nil {
		s.backoffs[node.Name] = nodeBackoff{err, now.Add(recheckAfter), s.backoffs[node.Name].wait}
		c.recordBlocked(s, node, err, now)
		return
	}
	c.begin(cmd)
	delete(s.lastEvents, node.Name)
	c.recordEvent(cmd.nodes[0], forAge.started, "it is due under maxNodeAge "+p.Settings.MaxNodeAge.String())
}

// findRoom reports whether the pool can spare the node. If it cannot, findRoom sets
// cmd.requestedSizes to order a replacement, unless one is already upcoming. It returns an error
// if a replacement is impossible or would not help.
func (c *Controller) findRoom(ctx context.Context, cmd *command, p *pool.Pool, node *corev1.Node, now time.Time) (found bool, err error) {
	noRoom := c.checkRoom(ctx, cmd, p, node, now)
	if _, unknown := errors.AsType[retryableError](noRoom); noRoom == nil || unknown {
		return noRoom == nil, noRoom
	}
	health, report := c.healthOf(p, node, now), c.Policy.Report(p)
	cmd.waitingOn = noRoom
	if cmd.requestedSizes[p.ID] > health.target && report.Unmet {
		cmd.waitingOn = withFix(errors.New("the autoscaler has not ordered the replacement"),
			"check that it has --enforce-node-group-min-size, and room under its own limits")
	}
	// An upcoming or idle node may be the replacement from before a crash, or from the
	// last attempt. Ordering another each time would keep growing the pool.
	if cmd.requestedSizes[p.ID] > 0 || health.upcoming > 0 {
		return false, nil
	}
	// Unhealthy instances still count towards the target size.
	least := report.BaseMinimum + len(health.unhealthy)
	if health.idle > 0 && health.target > least {
		return false, withFix(fmt.Errorf("%w, and no replacement is ordered while the pool has an idle node", noRoom),
			"check why the pods do not fit the idle node, or wait for the autoscaler to remove it")
	}
	size := max(health.target, least) + 1
	if size > p.Max {
		return false, withFix(fmt.Errorf("%w, and a replacement would take the pool past its maximum of %d", noRoom, p.Max), "raise the maximum")
	}
	if err := c.checkPodsFit(ctx, cmd, true); err != nil {
		return false, fmt.Errorf("even with a replacement, %w", err)
	}
	cmd.requestedSizes[p.ID] = size
	return false, nil
}

// backOffRotation delays a node whose rotation was undone, and its pool. It returns the node's delay.
func (c *Controller) backOffRotation(old oldNode, cause error, now time.Time) time.Duration {
	s := c.rotationStates[old.pool]
	if s == nil {
		return 0
	}
	wait := min(max(poolBackoff, 2*s.backoffs[old.name].wait), maxNodeBackoff)
	s.backoffs[old.name], s.backoffUntil = nodeBackoff{cause, now.Add(wait), wait}, now.Add(poolBackoff)
	return wait
}
