package policy

import (
	"errors"
	"fmt"
	"time"

	"k8s.io/utils/ptr"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// loopMargin closes a window early. The autoscaler reads a floor as its loop
// begins, and acts on it as the loop ends.
const loopMargin = 30 * time.Second

// removals follows the nodes that leave one pool.
type removals struct {
	// serving holds the instances that had a ready Node at the last look, and
	// whether that Node was being removed.
	serving map[string]bool
	target  int
	// leaving names the nodes that are being removed now.
	leaving []string
	// rotating is set if one is being removed for its age, by whichever replica.
	rotating bool
	// last is when a removal last ended, whether or not it succeeded.
	last time.Time
}

// observe notices a removal by its mark on the node, or else by a ready node
// that went as the target fell. A machine that the cloud took back, or one that
// had failed, is no removal: counting those could hold a spot pool for good.
func (r *removals) observe(p *pool.Pool, c Cluster, now time.Time) {
	serving := make(map[string]bool, len(p.Instances))
	r.leaving, r.rotating = nil, false
	for _, node := range NodesOf(p, c) {
		id, marked := node.Spec.ProviderID, cluster.IsScalingDown(node) || cluster.IsRotating(node)
		if cluster.IsReady(node) || marked && r.serving[id] {
			serving[id] = marked
		}
		if serving[id] {
			r.leaving, r.rotating = append(r.leaving, node.Name), r.rotating || cluster.IsRotating(node)
		}
	}
	for id, wasMarked := range r.serving {
		marked, stays := serving[id]
		if wasMarked && !marked || !stays && p.Target < r.target {
			r.last = now
		}
	}
	r.serving, r.target = serving, p.Target
}

// notBefore is when minInterval next lets a removal start.
func (k *Controller) notBefore(s *poolState) time.Time {
	interval := s.pool.Settings.Removals.MinInterval
	if interval == 0 {
		return time.Time{}
	}
	return latest(s.removals.last, k.history.lastRemoval(s.pool.ID)).Add(interval)
}

// held says why no removal may start now. A node of the given name that is
// already marked for removal does not stand in its own way.
func (k *Controller) held(s *poolState, node string, now time.Time) error {
	settings := &s.pool.Settings
	if watches := settings.TargetUtilization > 0 || settings.MaxNodeAge > 0 || settings.Removals.MinInterval > 0; watches && !s.synced {
		return errors.New("the cluster cannot be watched")
	}
	for _, leaving := range s.removals.leaving {
		// The autoscaler may remove many nodes at once, unless it is being paced.
		if leaving != node && (settings.Removals.MinInterval > 0 || node != "" || s.removals.rotating) {
			return fmt.Errorf("node %s is being removed", leaving)
		}
	}
	if s.claim != nil && s.claim.node != node {
		return fmt.Errorf("node %s is being replaced", s.claim.node)
	}
	if next := k.notBefore(s); now.Before(next) {
		return fmt.Errorf("minInterval runs until %s", next.UTC().Format(time.RFC3339))
	}
	if !s.windowOpen {
		return errors.New("no removal window is open")
	}
	return nil
}

// floor is the size at or below which the autoscaler must not remove a ready node.
func (k *Controller) floor(s *poolState, now time.Time) int {
	p := s.pool
	switch {
	case k.held(s, "", now) != nil:
		// The autoscaler keeps a floor for a whole loop, in which the target may rise.
		return max(p.Max, p.Target)
	case p.Settings.Removals.MinInterval > 0 && !AllOrNothing(p):
		return max(0, p.Target-1)
	}
	return 0
}

// AllOrNothing reports whether the autoscaler keeps the pool either empty or full.
func AllOrNothing(p *pool.Pool) bool { return ptr.Deref(p.Options().ZeroOrMaxNodeScaling, false) }
