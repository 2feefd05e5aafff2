package disruption

import (
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/policy"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// eksUpgradeTaint is on the old nodes of a managed node group that is being updated.
const eksUpgradeTaint = "eks.amazonaws.com/nodegroup"

// census is the state of a pool's machines, other than the one to be replaced.
type census struct {
	// arriving are still expected to become usable. Idle ones are, and run no workload.
	arriving, idle int
	// unwell are overdue, unready or cordoned by someone else.
	unwell []string
}

func (r *Controller) census(p *pool.Pool, old *corev1.Node, now time.Time) census {
	var c census
	for _, m := range r.Lifecycle.Observe(now).Of(p.ID) {
		switch {
		case m.ID == old.Spec.ProviderID || m.State == cloud.Deleting:
		case m.Upcoming():
			c.arriving++
		case m.Node == nil:
			c.unwell = append(c.unwell, m.ID)
		case !cluster.IsUsable(m.Node):
			c.unwell = append(c.unwell, m.Node.Name)
		case !slices.ContainsFunc(r.Cluster.PodsOn(m.Node.Name), cluster.IsWorkloadPod):
			c.idle++
		}
	}
	return c
}

func hasTaintBeyond(node, other *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return cluster.BlocksScheduling(taint) && !cluster.HasTaint(other.Spec.Taints, taint)
	})
}

// unfit says why a pool should not lose a node just now, if so.
func (r *Controller) unfit(p *pool.Pool, c census) error {
	// A large pool always has something wrong with it.
	const oneIn = 10
	switch {
	case policy.AllOrNothing(p):
		return errors.New("a zero-or-max pool cannot change by one node")
	case len(p.Faults) > 0:
		return errors.New("the pool cannot be read from the cloud")
	case !p.FailingSince.IsZero():
		return errors.New("the pool's launches are failing")
	case r.upgrading(p):
		return errors.New("the pool is being upgraded")
	case len(c.unwell)*oneIn > p.Target:
		return fmt.Errorf("the pool is unhealthy: %d of %d machines, such as %s, are unready, cordoned or have not joined", len(c.unwell), p.Target, c.unwell[0])
	}
	return nil
}

// upgrading reports whether someone else is retiring the pool's nodes. An old
// launch configuration alone is no sign of that: rotation is how many pools
// get their new one.
func (r *Controller) upgrading(p *pool.Pool) bool {
	var outdated []*corev1.Node
	var current *corev1.Node
	for _, instance := range p.Instances {
		node, joined := r.Cluster.Node(instance.ID)
		switch {
		case !joined || !instance.State.Live() || !cluster.IsReady(node) || cluster.IsLeaving(node):
		case slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == eksUpgradeTaint }):
			return true
		case isOutdated(p, instance):
			outdated = append(outdated, node)
		default:
			current = node
		}
	}
	return slices.ContainsFunc(outdated, func(node *corev1.Node) bool {
		return node.Spec.Unschedulable || current != nil && hasTaintBeyond(node, current)
	})
}

// mayBeUpgrading objects while machines come or go and outdated ones remain,
// which is how an upgrade begins. It is also how a replacement looks, so it is
// asked only before a rotation starts.
func mayBeUpgrading(p *pool.Pool, c census) error {
	if (p.Busy || c.arriving > 0) && slices.ContainsFunc(p.Instances, func(instance cloud.Instance) bool { return isOutdated(p, instance) }) {
		return errors.New("the pool may be being upgraded: it has outdated machines, and others are coming or going")
	}
	return nil
}

func isOutdated(p *pool.Pool, instance cloud.Instance) bool {
	return p.Machine != nil && instance.LaunchConfig != "" && instance.LaunchConfig != p.Machine.LaunchConfig
}
