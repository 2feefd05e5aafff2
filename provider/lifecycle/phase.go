package lifecycle

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// observe returns an updated copy of a member.
func (o *observer) observe(m Member, instance cloud.Instance, node *corev1.Node) *Member {
	m.Instance, m.Node = instance, node
	if m.OrderedAt = cmp.Or(m.OrderedAt, instance.Created); node == nil && m.OrderedAt.IsZero() && o.firstObservation {
		// The instance existed before nodeweir started, and the cloud gives no creation time.
		m.OrderedAt = o.now
	}
	if node != nil {
		if registered := node.CreationTimestamp.Time; m.OrderedAt.IsZero() || registered.Before(m.OrderedAt) {
			m.OrderedAt = registered
		}
		o.updateInitial(&m)
		if m.StartedAt.IsZero() {
			o.trackStartup(&m)
		}
	}
	m.Phase = o.phaseOf(&m)
	return &m
}

func (o *observer) pastDeadline(m *Member) bool { return o.now.Sub(m.OrderedAt) >= o.warmUp }

func (o *observer) phaseOf(m *Member) Phase {
	switch {
	case m.State == cloud.Deleting || m.Node != nil && cluster.IsCordonedOrBeingRemoved(m.Node):
		return Leaving
	case m.Node == nil && !m.HasRegistered() && !o.pastDeadline(m):
		return Unregistered
	case m.Node == nil:
		return Impaired
	case m.StartedAt.IsZero() && !m.MissedDeadline:
		return Starting
	case m.StartedAt.IsZero() || o.degraded(m):
		return Impaired
	}
	return Ready
}

// degraded reports whether a node has become unready, or gained a taint, since it started.
func (o *observer) degraded(m *Member) bool {
	return m.wasSchedulable && !cluster.IsReady(m.Node) || slices.ContainsFunc(m.Node.Spec.Taints, func(taint corev1.Taint) bool {
		return restrictsPods(taint) && !cluster.HasTaint(m.Initial.Spec.Taints, taint) && !cluster.HasTaint(o.expected().Node.Spec.Taints, taint)
	})
}

// trackStartup decides whether a node has finished starting, or has failed to.
func (o *observer) trackStartup(m *Member) {
	pods := o.cluster.PodsOn(m.Node.Name)
	m.NoWorkloadPods = !slices.ContainsFunc(pods, cluster.IsWorkloadPod)
	m.StartupTaints = slices.DeleteFunc(slices.Clone(m.Initial.Spec.Taints), func(taint corev1.Taint) bool { return o.isPermanent(taint, pods) })

	if o.degraded(m) {
		// The node broke while starting, so what it still lacks says nothing about its pool.
		m.setInitialTaints(m.PermanentTaints())
		m.StartedAt, m.BrokeWhileStarting, m.StartupTaints, m.wasSchedulable = o.now, true, nil, true
		return
	}
	if cluster.IsCordonedOrBeingRemoved(m.Node) {
		return
	}
	m.wasSchedulable = m.wasSchedulable || cluster.IsReady(m.Node) && len(m.StartupTaints) == 0
	if m.wasSchedulable && !o.isIncomplete(m) {
		m.StartedAt, m.StartupTaints = o.now, nil
		return
	}
	if m.MissedDeadline = m.MissedDeadline || o.pastDeadline(m); m.MissedDeadline && len(m.StartupTaints) > 0 {
		m.StuckTaints = m.StartupTaints
	}
	m.Slow = m.Slow || !m.readyAt.IsZero() && o.now.Sub(m.readyAt) >= slowAfter && !m.autoscalerKeepsWaiting(o.expected().Node)
}

// isPermanent reports whether a taint is expected to stay. It is if the pool's template
// has it, or if a workload pod that is pending or on the node tolerates it by name.
func (o *observer) isPermanent(taint corev1.Taint, pods []*corev1.Pod) bool {
	expected := o.expected()
	switch {
	case !restrictsPods(taint) || cluster.HasTaint(expected.Node.Spec.Taints, taint):
		return true
	case cluster.IsTransientTaint(taint) || cluster.HasTaint(expected.StartupTaints, taint):
		return false
	}
	return o.pendingConstraints().toleratedTaints.Has(taint.Key) || constraintsOf(pods).toleratedTaints.Has(taint.Key)
}

// isIncomplete reports whether a schedulable node still lacks a label, device or CSI
// driver that its pool's nodes should have. Only labels that a pending pod selects
// count, because a computed template has some that many clusters never set.
func (o *observer) isIncomplete(m *Member) bool {
	expected := o.expected().Node
	for key := range expected.Labels {
		if _, has := m.Initial.Labels[key]; !has && o.pendingConstraints().selects(key) {
			return true
		}
	}
	return len(cluster.MissingDevices(m.Initial, expected)) > 0 || !o.pastDeadline(m) && slices.ContainsFunc(o.expectedCSIDrivers(), func(driver string) bool {
		return !slices.Contains(o.cluster.CSIDrivers(m.Node.Name), driver)
	})
}

// autoscalerKeepsWaiting reports whether the autoscaler alone would keep waiting for the
// node. It does so for a taint that it knows to be transient (cluster-autoscaler,
// utils/taints/taints.go, FilterOutNodesWithStartupTaints) and for a missing GPU
// (processors/customresources/gpu_processor.go, FilterOutNodesWithUnreadyResources).
func (m *Member) autoscalerKeepsWaiting(expected *corev1.Node) bool {
	return slices.ContainsFunc(m.StartupTaints, cluster.IsTransientTaint) || slices.ContainsFunc(cluster.MissingDevices(m.Initial, expected), cluster.IsGPU)
}

// age is how long ago the node registered.
func (o *observer) age(node *corev1.Node) time.Duration {
	return o.now.Sub(node.CreationTimestamp.Time)
}

// restrictsPods reports whether a taint keeps pods away, other than by marking a node as Leaving.
func restrictsPods(taint corev1.Taint) bool {
	return cluster.BlocksScheduling(taint) && taint.Key != corev1.TaintNodeUnschedulable && taint.Key != cluster.DeletionTaint
}
