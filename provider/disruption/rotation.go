package disruption

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
)

const (
	// progressDeadline is how long a step may make no progress. The wait for a replacement
	// also gets the pool's warmUp.
	progressDeadline = 10 * time.Minute
	// retryEvery is the interval between calls to the API server or the cloud within a step.
	retryEvery = 5 * time.Second
	// deleteMayApplyFor is how long a delete that got no answer may still take effect.
	deleteMayApplyFor = 3 * time.Minute
)

// A step is one part of a rotation. Its value completes "node N is ...".
type step string

// The steps, in order.
const (
	waitingForRoom step = "waiting for room for its pods"
	waitingForLoop step = "about to be cordoned"
	cordoning      step = "being cordoned"
	draining       step = "being drained"
)

// rotation is the replacement of one node.
type rotation struct {
	node, providerID string
	step             step
	// since is when the step began, or last made progress.
	since   time.Time
	retryAt time.Time
	// waitingOn is the latest reason for making no progress.
	waitingOn error
	// size is what the autoscaler has been asked to grow the pool to, or zero.
	size int

	// evictionsLeft is nil until the drain has counted the node's pods.
	evictionsLeft *int
	deleteSent    time.Time
}

func (rot *rotation) enter(next step, now time.Time) {
	rot.step, rot.since, rot.waitingOn = next, now, nil
}

// advance runs the current step of a pool's rotation, and undoes the rotation if the
// step fails or passes its deadline.
func (c *Controller) advance(ctx context.Context, s *poolState, now time.Time) {
	rot := s.rotation
	node, registered := c.Cluster.Node(rot.providerID)
	if !registered || !stateOf(s.pool, rot.providerID).Live() {
		c.finish(s, now)
		return
	}

	err := c.checkActive(now)
	if s.pool.Settings.MaxNodeAge == 0 {
		err = errors.New("maxNodeAge was turned off")
	}
	if err == nil {
		err = c.takeStep(ctx, s, node, now)
	}
	limit := progressDeadline
	if rot.step == waitingForRoom {
		limit += lifecycle.WarmUp(s.pool)
	}
	if retryable, ok := errors.AsType[retryableError](err); ok {
		rot.waitingOn, err = retryable.error, nil
	}
	if err == nil && now.Sub(rot.since) > limit {
		err = fmt.Errorf("no progress in %s while %s: %w", limit, rot.step, cmp.Or(rot.waitingOn, context.DeadlineExceeded))
	}
	// A node must not be uncordoned while its instance may be about to terminate.
	if err != nil && now.Sub(rot.deleteSent) > deleteMayApplyFor && !errors.Is(ctx.Err(), context.Canceled) {
		c.undo(s, node, err, now)
	}
}

func (c *Controller) takeStep(ctx context.Context, s *poolState, node *corev1.Node, now time.Time) error {
	switch s.rotation.step {
	case waitingForRoom:
		return c.waitForRoom(ctx, s, node, now)
	case waitingForLoop:
		return c.cordon(ctx, s, node, now)
	case cordoning:
		return c.confirmCordon(ctx, s, node, now)
	default:
		return c.drain(ctx, s, node, now)
	}
}

// finish completes the rotation of a node whose instance is going, whoever terminated it.
func (c *Controller) finish(s *poolState, now time.Time) {
	if rot := s.rotation; !rot.deleteSent.IsZero() {
		node, registered := c.Cluster.Node(rot.providerID)
		if !registered {
			node = new(corev1.Node)
			node.Name = rot.node
		}
		c.outcomes.WithLabelValues(s.pool.ID, "rotated").Inc()
		c.recordEvent(s, node, rotatedReason, "it was drained, and its instance is being terminated", now)
	}
	c.clearRotation(s)
}

// mayStart returns the reason why a drain may no longer begin, or nil.
func (c *Controller) mayStart(p *pool.Pool, node *corev1.Node, now time.Time) error {
	return cmp.Or(c.Policy.MayRemove(p.ID, node.Name), c.checkPool(p, c.healthOf(p, node, now)))
}

// waitForRoom requests a replacement if one is needed, until the node's pods fit elsewhere.
func (c *Controller) waitForRoom(ctx context.Context, s *poolState, node *corev1.Node, now time.Time) error {
	rot := s.rotation
	if err := c.mayStart(s.pool, node, now); err != nil || now.Before(rot.retryAt) {
		return err
	}
	found, err := c.findRoom(ctx, s.pool, rot, node, now)
	if !found {
		rot.retryAt = now.Add(retryEvery)
		c.Policy.RequestReplacement(s.pool.ID, rot.node, rot.size)
		return err
	}
	// From here on the scale-down minimum protects the replacement. If the scale-up
	// minimum stayed raised, the autoscaler would order another node once the old one had
	// gone.
	c.Policy.RequestReplacement(s.pool.ID, rot.node, 0)
	rot.enter(waitingForLoop, time.Now())
	return nil
}

// checkRoom returns the reason why the pool cannot spare the node now, or nil.
func (c *Controller) checkRoom(ctx context.Context, p *pool.Pool, node *corev1.Node, now time.Time) error {
	health := c.healthOf(p, node, now)
	if keep := c.Policy.Report(p).WithoutReplacement; p.Target-health.upcoming-len(health.unhealthy) <= keep {
		return withFix(fmt.Errorf("the pool must keep %d usable nodes", keep), "check that the pool's new nodes become ready, or lower its minimum")
	}
	return c.checkPodsFit(ctx, p, node.Name, false)
}

// findRoom reports whether the pool can spare the node. If it cannot, findRoom sets
// rot.size to order a replacement, unless one is already upcoming. It returns an error
// if a replacement is impossible or would not help.
func (c *Controller) findRoom(ctx context.Context, p *pool.Pool, rot *rotation, node *corev1.Node, now time.Time) (found bool, err error) {
	noRoom := c.checkRoom(ctx, p, node, now)
	if _, unknown := errors.AsType[retryableError](noRoom); noRoom == nil || unknown {
		return noRoom == nil, noRoom
	}
	health, report := c.healthOf(p, node, now), c.Policy.Report(p)
	rot.waitingOn = noRoom
	if rot.size > p.Target && report.Unmet {
		rot.waitingOn = withFix(errors.New("the autoscaler has not ordered the replacement"),
			"check that it has --enforce-node-group-min-size, and room under its own limits")
	}
	// An upcoming or idle node may be the replacement from before a crash, or from the
	// last attempt. Ordering another each time would keep growing the pool.
	if rot.size > 0 || health.upcoming > 0 {
		return false, nil
	}
	// Unhealthy instances still count towards the target size.
	least := report.WithoutReplacement + len(health.unhealthy)
	if health.idle > 0 && p.Target > least {
		return false, withFix(fmt.Errorf("%w, and no replacement is ordered while the pool has an idle node", noRoom),
			"check why the pods do not fit the idle node, or wait for the autoscaler to remove it")
	}
	size := max(p.Target, least) + 1
	if size > p.Max {
		return false, withFix(fmt.Errorf("%w, and a replacement would take the pool past its maximum of %d", noRoom, p.Max), "raise the maximum")
	}
	if err := c.checkPodsFit(ctx, p, node.Name, true); err != nil {
		return false, fmt.Errorf("even with a replacement, %w", err)
	}
	rot.size = size
	return false, nil
}

// cordon first waits for the autoscaler to begin a loop after the last
// RequestReplacement. Until then it may be acting on the old scale-down minimum, or on
// the raised scale-up minimum.
func (c *Controller) cordon(ctx context.Context, s *poolState, node *corev1.Node, now time.Time) error {
	rot := s.rotation
	if !c.LastRefresh().After(rot.since) || now.Before(rot.retryAt) {
		return nil
	}
	if err := c.mayStart(s.pool, node, now); err != nil {
		return err
	}
	if err := c.checkDrainable(ctx, node, now); err != nil {
		rot.retryAt = now.Add(retryEvery)
		return retryableError{err}
	}
	if err := c.checkRoom(ctx, s.pool, node, now); err != nil {
		return err
	}
	err := c.setCordon(ctx, node, true)
	if apierrors.IsConflict(err) {
		return retryableError{err}
	}
	if err != nil {
		return fmt.Errorf("cordoning it: %w", err)
	}
	rot.enter(cordoning, now)
	return nil
}

// confirmCordon waits until the cache shows the cordon. By then it also shows any taint
// that the autoscaler put on another node earlier.
func (c *Controller) confirmCordon(ctx context.Context, s *poolState, node *corev1.Node, now time.Time) error {
	if !cluster.IsRotating(node) {
		return nil
	}
	if err := c.Policy.MayRemove(s.pool.ID, node.Name); err != nil {
		return err
	}
	s.rotation.enter(draining, now)
	c.recordEvent(s, node, drainingReason, "its pods all have room elsewhere", now)
	return c.drain(ctx, s, node, now)
}
