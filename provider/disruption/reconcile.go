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

	"github.com/nodeweir/nodeweir/internal/cluster"
)

const (
	// recheckAfter is how long to wait before checking a node that cannot be drained again.
	recheckAfter = 2 * time.Minute
	// poolBackoff is how long a pool starts no rotation after one was undone. A rotation
	// restarts the autoscaler's unneeded timers, which run for ten minutes by default, so
	// with a shorter backoff repeated failures would stop scale-down entirely.
	poolBackoff = 15 * time.Minute
	// maxNodeBackoff caps a node's own backoff, which starts at poolBackoff and doubles.
	maxNodeBackoff = 2 * time.Hour
)

// poolState is the state of rotation in one pool: its expiries, and the rotation in progress.
type poolState struct {
	*expiryPlan
	rotation *rotation
	// blocked is what keeps the entire pool from rotating, or nil.
	blocked      error
	backoffUntil time.Time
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

func (s *poolState) rotates(node string) bool {
	return s != nil && s.rotation != nil && s.rotation.node == node
}

func (s *poolState) replan(plan *expiryPlan) {
	s.expiryPlan = plan
	gone := func(node string) bool {
		return !slices.ContainsFunc(plan.expiries, func(e expiry) bool { return e.Node == node })
	}
	maps.DeleteFunc(s.backoffs, func(node string, _ nodeBackoff) bool { return gone(node) })
	maps.DeleteFunc(s.lastEvents, func(node string, _ recordedEvent) bool { return gone(node) })
}

func (s *poolState) hasWork(now time.Time) bool {
	return len(s.due(now)) > 0 || slices.ContainsFunc(s.expiries, func(e expiry) bool { return e.needsAnnotation(now) })
}

// checkActive returns the reason why no pool may rotate a node now, or nil.
func (c *Controller) checkActive(now time.Time) error {
	switch paused, known := c.Paused(); {
	case paused:
		return withFix(errors.New("nodeweir is paused"), "run nodeweir resume")
	case !c.called(now):
		return withFix(errors.New("the autoscaler is not calling this replica"), "check that the autoscaler is running and can reach nodeweir")
	case !c.Cluster.Synced():
		return retryableError{withFix(errors.New("the cluster cannot be watched"), "run nodeweir doctor to check nodeweir's access to the API server")}
	case !known:
		return retryableError{withFix(errors.New("the pause switch cannot be read"), "let nodeweir get the ConfigMap nodeweir-pause")}
	}
	return nil
}

// reconcile advances a pool's rotation by one step, or starts one if a node is due.
func (c *Controller) reconcile(ctx context.Context, s *poolState, now time.Time) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if s.rotation != nil {
		c.advance(ctx, s, now)
		return
	}
	if s.blocked = c.checkActive(now); s.blocked == nil {
		s.blocked = c.annotateExpiries(ctx, s.expiryPlan, now)
	}
	due := s.due(now)
	if len(due) == 0 {
		return
	}
	// The node that has waited longest for a check comes first, so that stuck nodes do not
	// starve the others.
	next := slices.MinFunc(due, func(a, b expiry) int { return s.backoffs[a.Node].retryAt.Compare(s.backoffs[b.Node].retryAt) })
	if node, registered := c.Cluster.Node(next.providerID); registered && !now.Before(s.backoffs[next.Node].retryAt) {
		c.tryStart(ctx, s, node, now)
	}
}

// tryStart starts the rotation of a node that is due, unless something blocks it.
func (c *Controller) tryStart(ctx context.Context, s *poolState, node *corev1.Node, now time.Time) {
	p := s.pool
	// Waiting for a backoff, a window or minInterval is normal, and needs no Event.
	if now.Before(s.backoffUntil) || !s.starts.Has(now) || c.Policy.MayRemove(p.ID, node.Name) != nil {
		return
	}
	if s.blocked == nil {
		health := c.healthOf(p, node, now)
		s.blocked = cmp.Or(c.checkPool(p, health), mayBeUpgrading(p, health), c.saveRemovals(ctx, p))
	}
	if s.blocked != nil {
		c.recordBlocked(s, node, s.blocked, now)
		return
	}

	rot := &rotation{node: node.Name, providerID: node.Spec.ProviderID, step: waitingForRoom, since: now}
	err := c.checkDrainable(ctx, node, now)
	if err == nil {
		_, err = c.findRoom(ctx, p, rot, node, now)
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return
	}
	if err != nil {
		s.backoffs[node.Name] = nodeBackoff{err, now.Add(recheckAfter), s.backoffs[node.Name].wait}
		c.recordBlocked(s, node, err, now)
		return
	}
	s.rotation = rot
	c.Policy.RequestReplacement(p.ID, rot.node, rot.size)
	c.recordEvent(s, node, startedReason, "it is due under maxNodeAge "+p.Settings.MaxNodeAge.String(), now)
}

// checkDrainable returns the reason why a drain of the node must not start now, or nil.
func (c *Controller) checkDrainable(ctx context.Context, node *corev1.Node, now time.Time) error {
	if !cluster.IsUsable(node) {
		return withFix(errors.New("it is unready, or someone else has cordoned it"), "repair, uncordon or remove the node")
	}
	toEvict, err := c.listPodsToEvict(ctx, node, now)
	return errors.Join(err, toEvict.blocker, toEvict.noBudget)
}

// clearRotation forgets a pool's rotation. If its node is still cordoned, uncordonOrphans undoes that.
func (c *Controller) clearRotation(s *poolState) {
	s.rotation = nil
	c.Policy.EndReplacement(s.pool.ID)
}

// undo stops a rotation that cannot continue, and backs off the node and its pool.
func (c *Controller) undo(s *poolState, node *corev1.Node, cause error, now time.Time) {
	wait := min(max(poolBackoff, 2*s.backoffs[node.Name].wait), maxNodeBackoff)
	s.backoffs[node.Name], s.backoffUntil = nodeBackoff{cause, now.Add(wait), wait}, now.Add(poolBackoff)
	c.outcomes.WithLabelValues(s.pool.ID, "undone").Inc()
	c.recordEvent(s, node, undoneReason, fmt.Sprintf("%v; next try in %s at the earliest", cause, wait), now)
	c.clearRotation(s)
}
