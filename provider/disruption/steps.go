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
	"github.com/nodeweir/nodeweir/provider/consolidation"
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

func (c *Controller) takeStep(ctx context.Context, cmd *command, p *pool.Pool, node *corev1.Node, now time.Time) error {
	switch cmd.step {
	case waitingForRoom:
		return c.waitForRoom(ctx, cmd, p, node, now)
	case waitingForTurn:
		return c.cordon(ctx, cmd, p, node, now)
	case cordoning:
		return c.confirmCordon(ctx, cmd, p, node, now)
	default:
		return c.drain(ctx, cmd, p, node, now)
	}
}

func (c *Controller) progressDeadlineOf(cmd *command) time.Duration {
	var warmUp time.Duration
	for _, id := range cmd.reservedPools() {
		if p, managed := c.Pools.Snapshot().Get(id); managed && cmd.step == waitingForRoom {
			warmUp = max(warmUp, lifecycle.WarmUp(p))
		}
	}
	return progressDeadline + warmUp
}

// mayRemove returns the reason why a node's drain may no longer begin, or nil.
func (c *Controller) mayRemove(cmd *command, p *pool.Pool, health poolHealth) error {
	if cmd.reason == forAge && len(health.leaving) > 0 {
		return fmt.Errorf("node %s is being removed", health.leaving[0])
	}
	if err := c.Policy.MayRemove(p.ID, cmd.nodes[0].name); err != nil {
		return err
	}
	return c.checkPool(p, health)
}

// waitForRoom keeps the replacements requested until the pods fit elsewhere.
func (c *Controller) waitForRoom(ctx context.Context, cmd *command, p *pool.Pool, node *corev1.Node, now time.Time) error {
	if now.Before(cmd.retryAt) {
		return nil
	}
	if err := c.mayRemove(cmd, p, c.healthOf(p, node, now)); err != nil {
		return err
	}
	before := maps.Clone(cmd.requestedSizes)
	find, pause := c.findRoom, retryEvery
	if cmd.reason == forCost {
		find, pause = c.awaitReplacements, evictEvery
	}
	found, err := find(ctx, cmd, p, node, now)
	cmd.retryAt = now.Add(pause)
	if found {
		// From here on the scale-down minimum protects the replacement. If the scale-up
		// minimum stayed raised, the autoscaler would order another node once the old one had gone.
		clear(cmd.requestedSizes)
		cmd.enter(waitingForTurn, now)
	}
	if !maps.Equal(before, cmd.requestedSizes) {
		c.updateReservation(cmd)
	}
	return err
}

// checkRoom returns the reason why the move's nodes cannot be spared now, or nil.
func (c *Controller) checkRoom(ctx context.Context, cmd *command, p *pool.Pool, node *corev1.Node, now time.Time) error {
	if err := c.checkMinimum(p, c.healthOf(p, node, now)); err != nil {
		return err
	}
	return c.checkPodsFit(ctx, cmd, false)
}

func (c *Controller) checkMinimum(p *pool.Pool, health poolHealth) error {
	if keep := c.Policy.Report(p).BaseMinimum; health.spare(keep) <= 0 {
		return withFix(fmt.Errorf("the pool must keep %d usable nodes", keep), "check that the pool's new nodes become ready, or lower its minimum")
	}
	return nil
}

// cordon first waits for the autoscaler to begin a loop after the move's last reservation.
// Until then it may be acting on the old scale-down minimum, or on the raised scale-up minimum.
func (c *Controller) cordon(ctx context.Context, cmd *command, p *pool.Pool, node *corev1.Node, now time.Time) error {
	if !c.LastRefresh().After(cmd.reservedAt) || now.Before(cmd.retryAt) {
		return nil
	}
	if c.waitsInSequence(cmd) || cmd.reason == forCost && c.drainsInProgress() >= consolidation.MaxDrains(consolidatingNodes(c.Pools.Snapshot())) {
		cmd.since = now // The other moves' deadlines limit this wait.
		return nil
	}
	if err := c.mayRemove(cmd, p, c.healthOf(p, node, now)); err != nil {
		return err
	}
	if err := c.checkDrainable(ctx, cmd.reason, node, now); err != nil {
		cmd.retryAt = now.Add(retryEvery)
		if cmd.reason == forCost && isLastingBlocker(err) {
			return err
		}
		return retryableError{err}
	}
	if err := c.checkRoom(ctx, cmd, p, node, now); err != nil {
		return err
	}
	err := c.setCordon(ctx, node)
	if apierrors.IsConflict(err) {
		return retryableError{err}
	}
	if err != nil {
		return fmt.Errorf("cordoning it: %w", err)
	}
	cmd.enter(cordoning, now)
	return nil
}

// confirmCordon waits until the cache shows the cordon. By then it also shows any cordon
// or taint that another move or the autoscaler put on another node earlier.
func (c *Controller) confirmCordon(ctx context.Context, cmd *command, p *pool.Pool, node *corev1.Node, now time.Time) error {
	if !cluster.IsDraining(node) {
		return nil
	}
	health := c.healthOf(p, node, now)
	if err := cmp.Or(c.mayRemove(cmd, p, health), c.checkMinimum(p, health)); err != nil {
		return err
	}
	cmd.enter(draining, now)
	c.recordEvent(cmd.nodes[0], cmd.reason.draining, "its pods all have room elsewhere")
	return c.drain(ctx, cmd, p, node, now)
}

func (c *Controller) drainsInProgress() (count int) {
	for _, cmd := range c.commands {
		if cmd.step == cordoning || cmd.step == draining {
			count++
		}
	}
	return count
}
