package disruption

import (
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// eksUpgradeTaint is on the old nodes of a managed node group that is being updated.
const eksUpgradeTaint = "eks.amazonaws.com/nodegroup"

// poolHealth is the state of a pool's instances, other than the one to be removed.
type poolHealth struct {
	// target is the pool's, from the same snapshot as the counts. With an older one, a scale-up
	// in between would seem to have taken usable nodes away, and a deletion to have added one.
	target int
	// upcoming counts the ordered and starting nodes, and idle the usable ones with no workload.
	upcoming, idle int
	// unhealthy names those that did not register in time, are unready, or were cordoned by someone else.
	unhealthy []string
	// leaving names those that are being drained.
	leaving []string
}

// spare is how many usable nodes the pool has above keep. The node to be removed counts as usable.
func (h poolHealth) spare(keep int) int {
	return h.target - h.upcoming - len(h.unhealthy) - len(h.leaving) - keep
}

func (c *Controller) healthOf(p *pool.Pool, old *corev1.Node, now time.Time) poolHealth {
	return c.healthIn(c.Templates.PoolsAndNodes(now), p.ID, old.Spec.ProviderID)
}

func (c *Controller) healthIn(poolsAndNodes *lifecycle.Snapshot, poolID, except string) poolHealth {
	var health poolHealth
	if p, managed := poolsAndNodes.Pools.Get(poolID); managed {
		health.target = p.Target
	}
	for _, m := range poolsAndNodes.MembersOf(poolID) {
		switch {
		case m.ID == except || m.State == cloud.Deleting:
		case m.Upcoming():
			health.upcoming++
		case m.Node == nil:
			health.unhealthy = append(health.unhealthy, m.ID)
		case cluster.IsReady(m.Node) && (cluster.IsScalingDown(m.Node) || cluster.IsDraining(m.Node)):
			health.leaving = append(health.leaving, m.Node.Name)
		case !cluster.IsUsable(m.Node):
			health.unhealthy = append(health.unhealthy, m.Node.Name)
		case !slices.ContainsFunc(c.Cluster.PodsOn(m.Node.Name), cluster.IsWorkloadPod):
			health.idle++
		}
	}
	return health
}

func hasExtraTaint(node, other *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return cluster.BlocksScheduling(taint) && !cluster.HasTaint(other.Spec.Taints, taint)
	})
}

// checkPool returns the reason why a pool should not lose a node now, or nil.
func (c *Controller) checkPool(p *pool.Pool, health poolHealth) error {
	// One instance in ten may be unhealthy, because a large pool always has some that are.
	const oneIn = 10
	switch {
	case p.IsZeroOrMax():
		return withFix(errors.New("a zero-or-max pool cannot change by one node"), "turn off maxNodeAge and consolidateAfter for this pool")
	case len(p.Faults) > 0:
		return withFix(errors.New("the pool cannot be read from the cloud"), "fix the fault that nodeweir pools shows for it")
	case !p.FailingSince.IsZero():
		return withFix(errors.New("the pool's launches are failing"), "see nodeweir pools for the cloud's error")
	case c.upgrading(p):
		return withFix(errors.New("the pool is being upgraded"), "finish the upgrade")
	case len(health.unhealthy)*oneIn > health.target:
		return withFix(fmt.Errorf("the pool is unhealthy: %d of %d instances, such as %s, are unready, cordoned or have not registered", len(health.unhealthy), health.target, health.unhealthy[0]),
			"repair, uncordon or remove them")
	}
	return nil
}

// upgrading reports whether someone else is replacing the pool's nodes. An old launch
// configuration alone does not show that, because many pools get their new one through
// rotation.
func (c *Controller) upgrading(p *pool.Pool) bool {
	var outdated []*corev1.Node
	var current *corev1.Node
	for _, instance := range p.Instances {
		node, registered := c.Cluster.Node(instance.ID)
		switch {
		case !registered || !instance.State.Live() || !cluster.IsReady(node) || cluster.IsBeingRemoved(node):
		case cluster.HasTaintKey(node, eksUpgradeTaint):
			return true
		case isOutdated(p, instance):
			outdated = append(outdated, node)
		default:
			current = node
		}
	}
	return slices.ContainsFunc(outdated, func(node *corev1.Node) bool {
		return node.Spec.Unschedulable || current != nil && hasExtraTaint(node, current)
	})
}

// mayBeUpgrading returns an error if the pool has outdated instances while others are
// launching or terminating, which is how an upgrade begins. A move looks the same,
// so this is checked only before one starts.
func mayBeUpgrading(p *pool.Pool, health poolHealth) error {
	if (p.InstancesChanging || health.upcoming > 0) && slices.ContainsFunc(p.Instances, func(instance cloud.Instance) bool { return isOutdated(p, instance) }) {
		return withFix(errors.New("the pool may be being upgraded: it has outdated instances, and others are launching or terminating"),
			"wait until the pool's size is stable")
	}
	return nil
}

func isOutdated(p *pool.Pool, instance cloud.Instance) bool {
	return p.MachineSpec != nil && instance.LaunchConfig != "" && instance.LaunchConfig != p.MachineSpec.LaunchConfig
}
