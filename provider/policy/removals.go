package policy

import (
	"errors"
	"fmt"
	"time"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/times"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// loopMargin closes a window early, because the autoscaler reads a scale-down minimum at
// the start of a loop and acts on it at the end.
const loopMargin = 30 * time.Second

// removalTracker notices the nodes that are removed from one pool.
type removalTracker struct {
	// removingByInstance has a key for each instance that had a Ready Node when last observed. The value
	// says whether that Node was being removed.
	removingByInstance map[string]bool
	target             int
	// leaving names the nodes that are being removed now.
	leaving []string
	// draining names one of them that a replica of nodeweir is draining, if any.
	draining string
	// lastEndedAt is when a removal last ended, whether or not it succeeded.
	lastEndedAt time.Time
}

// update notices a removal by the autoscaler's taint or nodeweir's cordon, or else by
// a Ready node that disappeared as the target size fell. An instance that the cloud
// reclaimed, or that had failed, does not count: that could block a spot pool's removals
// forever.
func (r *removalTracker) update(p *pool.Pool, c Cluster, now time.Time) {
	removingByInstance := make(map[string]bool, len(p.Instances))
	r.leaving, r.draining = nil, ""
	for _, node := range NodesOf(p, c) {
		id, removing := node.Spec.ProviderID, cluster.IsScalingDown(node) || cluster.IsDraining(node)
		if cluster.IsReady(node) || removing && r.removingByInstance[id] {
			removingByInstance[id] = removing
		}
		if removingByInstance[id] {
			if r.leaving = append(r.leaving, node.Name); cluster.IsDraining(node) {
				r.draining = node.Name
			}
		}
	}
	for id, wasRemoving := range r.removingByInstance {
		removing, stays := removingByInstance[id]
		if wasRemoving && !removing || !stays && p.Target < r.target {
			r.lastEndedAt = now
		}
	}
	r.removingByInstance, r.target = removingByInstance, p.Target
}

// minIntervalUntil is when minInterval next lets a removal start.
func (c *Controller) minIntervalUntil(s *poolState) time.Time {
	interval := s.pool.Settings.Removals.MinInterval
	if interval == 0 {
		return time.Time{}
	}
	return times.Latest(s.removals.lastEndedAt, c.history.lastRemoval(s.pool.ID)).Add(interval)
}

// timedError is a reason to remove no node until a known time.
type timedError struct {
	reason string
	until  time.Time
}

func (e timedError) Error() string { return e.reason + " until " + e.until.UTC().Format(time.RFC3339) }

// checkRemoval returns the reason why the pool's settings let no removal start now, or
// nil. The named node does not block its own removal.
func (c *Controller) checkRemoval(s *poolState, node string, now time.Time) error {
	settings := &s.pool.Settings
	if needsCluster := settings.TargetUtilization > 0 || settings.Disrupts() || settings.Removals.MinInterval > 0; needsCluster && !s.synced {
		return errors.New("the cluster cannot be watched")
	}
	for _, leaving := range s.removals.leaving {
		if leaving != node && settings.Removals.MinInterval > 0 {
			return fmt.Errorf("node %s is being removed", leaving)
		}
	}
	if next := c.minIntervalUntil(s); now.Before(next) {
		return timedError{"minInterval runs", next}
	}
	if !s.windowOpen {
		var next time.Time
		for _, w := range settings.Removals.Windows {
			if at := nextOpening(w, now); next.IsZero() || at.Before(next) {
				next = at
			}
		}
		return timedError{"no removal window is open", next}
	}
	return nil
}

// checkScaleDown is checkRemoval for the autoscaler, which also waits for nodeweir's own removals.
func (c *Controller) checkScaleDown(s *poolState, now time.Time) error {
	switch {
	case s.removals.draining != "":
		return fmt.Errorf("node %s is being removed", s.removals.draining)
	case s.reservation != nil:
		return fmt.Errorf("node %s is being replaced", s.reservation.Node)
	}
	return c.checkRemoval(s, "", now)
}

// scaleDownMinimum is the size at or below which the autoscaler must not remove a ready node.
func (c *Controller) scaleDownMinimum(s *poolState, now time.Time) int {
	p := s.pool
	switch {
	case c.checkScaleDown(s, now) != nil:
		// The autoscaler caches this for a whole loop, during which the target size may rise.
		return max(p.Max, p.Target)
	case p.Settings.Removals.MinInterval > 0 && !p.IsZeroOrMax():
		return max(0, p.Target-1)
	}
	return 0
}
