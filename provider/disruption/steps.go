package disruption

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
)

const (
	// progressDeadline is how long a step may make no progress. The wait for a replacement
	// also gets its pool's warmUp.
	progressDeadline = 10 * time.Minute
	// retryEvery is the interval between calls to the API server or the cloud within a step.
	retryEvery = 5 * time.Second
	// deleteMayApplyFor is how long a delete that got no answer may still take effect.
	deleteMayApplyFor = 3 * time.Minute
)

// A step is one part of a move. Its value completes "node N is ...".
type step string

// The steps, in order. All but the first are repeated for each node.
const (
	waitingForRoom step = "waiting for room for its pods"
	waitingForTurn step = "about to be cordoned"
	cordoning      step = "being cordoned"
	draining       step = "being drained"
)

func (c *Controller) takeStep(ctx context.Context, m *move, p *pool.Pool, node *corev1.Node, now time.Time) error {
	switch m.step {
	case waitingForRoom:
		return c.waitForRoom(ctx, m, p, node, now)
	case waitingForTurn:
		return c.cordon(ctx, m, p, node, now)
	case cordoning:
		return c.confirmCordon(ctx, m, p, node, now)
	default:
		return c.drain(ctx, m, p, node, now)
	}
}

func (c *Controller) deadlineOf(m *move) time.Duration {
	var warmUp time.Duration
	for _, id := range m.pools() {
		if p, managed := c.Pools.Snapshot().Get(id); managed && m.step == waitingForRoom {
			warmUp = max(warmUp, lifecycle.WarmUp(p))
		}
	}
	return progressDeadline + warmUp
}

// mayRemove returns the reason why a node's drain may no longer begin, or nil.
func (c *Controller) mayRemove(m *move, p *pool.Pool, health poolHealth) error {
	if m.reason == forAge && len(health.leaving) > 0 {
		return fmt.Errorf("node %s is being removed", health.leaving[0])
	}
	if err := c.Policy.MayRemove(p.ID, m.nodes[0].name); err != nil {
		return err
	}
	return c.checkPool(p, health)
}

// waitForRoom keeps the replacements requested until the pods fit elsewhere.
func (c *Controller) waitForRoom(ctx context.Context, m *move, p *pool.Pool, node *corev1.Node, now time.Time) error {
	if now.Before(m.retryAt) {
		return nil
	}
	if err := c.mayRemove(m, p, c.healthOf(p, node, now)); err != nil {
		return err
	}
	before := maps.Clone(m.sizes)
	find, pause := c.findRoom, retryEvery
	if m.reason == forCost {
		find, pause = c.awaitReplacements, evictEvery
	}
	found, err := find(ctx, m, p, node, now)
	m.retryAt = now.Add(pause)
	if found {
		// From here on the scale-down minimum protects the replacement. If the scale-up
		// minimum stayed raised, the autoscaler would order another node once the old one had gone.
		clear(m.sizes)
		m.enter(waitingForTurn, now)
	}
	if !maps.Equal(before, m.sizes) {
		c.request(m)
	}
	return err
}

// checkRoom returns the reason why the move's nodes cannot be spared now, or nil.
func (c *Controller) checkRoom(ctx context.Context, m *move, p *pool.Pool, node *corev1.Node, now time.Time) error {
	if err := c.checkMinimum(p, c.healthOf(p, node, now)); err != nil {
		return err
	}
	return c.checkPodsFit(ctx, m, false)
}

func (c *Controller) checkMinimum(p *pool.Pool, health poolHealth) error {
	if keep := c.Policy.Report(p).WithoutReplacement; health.spare(p, keep) <= 0 {
		return withFix(fmt.Errorf("the pool must keep %d usable nodes", keep), "check that the pool's new nodes become ready, or lower its minimum")
	}
	return nil
}

// cordon first waits for the autoscaler to begin a loop after the move's last request.
// Until then it may be acting on the old scale-down minimum, or on the raised scale-up minimum.
func (c *Controller) cordon(ctx context.Context, m *move, p *pool.Pool, node *corev1.Node, now time.Time) error {
	if !c.LastRefresh().After(m.requested) || now.Before(m.retryAt) {
		return nil
	}
	if m.reason == forCost && c.drains() >= maxDrains(c.Pools.Snapshot()) {
		m.since = now // The other moves' deadlines limit this wait.
		return nil
	}
	if err := c.mayRemove(m, p, c.healthOf(p, node, now)); err != nil {
		return err
	}
	if err := c.checkDrainable(ctx, m.reason, node, now); err != nil {
		m.retryAt = now.Add(retryEvery)
		if m.reason == forCost && needsOperator(err) {
			return err
		}
		return retryableError{err}
	}
	if err := c.checkRoom(ctx, m, p, node, now); err != nil {
		return err
	}
	err := c.setCordon(ctx, node)
	if apierrors.IsConflict(err) {
		return retryableError{err}
	}
	if err != nil {
		return fmt.Errorf("cordoning it: %w", err)
	}
	m.enter(cordoning, now)
	return nil
}

// confirmCordon waits until the cache shows the cordon. By then it also shows any cordon
// or taint that another move or the autoscaler put on another node earlier.
func (c *Controller) confirmCordon(ctx context.Context, m *move, p *pool.Pool, node *corev1.Node, now time.Time) error {
	if !cluster.IsRotating(node) {
		return nil
	}
	health := c.healthOf(p, node, now)
	if err := cmp.Or(c.mayRemove(m, p, health), c.checkMinimum(p, health)); err != nil {
		return err
	}
	m.enter(draining, now)
	c.recordEvent(m.nodes[0], m.reason.draining, "its pods all have room elsewhere")
	return c.drain(ctx, m, p, node, now)
}

func (c *Controller) drains() (count int) {
	for _, m := range c.moves {
		if m.step == cordoning || m.step == draining {
			count++
		}
	}
	return count
}
