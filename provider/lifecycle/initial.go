package lifecycle

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/times"
)

// updateInitial keeps Member.Initial current for as long as the node is starting or
// within its warm-up.
func (o *observer) updateInitial(m *Member) {
	node, inWarmUp := m.Node, o.age(m.Node) < o.warmUp
	switch {
	case m.Initial == nil:
		// The API server truncates creation timestamps to the second.
		m.SeenDuringWarmUp, m.SeenRegistering = inWarmUp, !o.syncedAt.IsZero() && node.CreationTimestamp.After(o.syncedAt.Add(-time.Second)) && !o.firstObservation
		m.Initial = node
		if len(node.Spec.Taints) > 0 {
			pods := o.cluster.PodsOn(node.Name)
			m.setInitialTaints(slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(taint corev1.Taint) bool { return o.addedLater(taint, m, pods) }))
		}
	case inWarmUp || m.StartedAt.IsZero():
		m.mergeIntoInitial()
	}
	m.PastWarmUp = !inWarmUp
	if since, ready := cluster.ReadySince(node); ready && m.readyAt.IsZero() {
		// The kubelet's clock may be behind the API server's.
		m.readyAt = times.Latest(since, node.CreationTimestamp.Time)
	}
}

// addedLater reports whether there is evidence that a node did not register with a taint
// that it has when it is first observed.
func (o *observer) addedLater(taint corev1.Taint, m *Member, pods []*corev1.Pod) bool {
	if taint.TimeAdded != nil && taint.TimeAdded.Sub(m.Node.CreationTimestamp.Time) >= o.warmUp {
		return true
	}
	if cluster.BlocksScheduling(taint) && slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		return !cluster.IsMirrorPod(pod) && !corev1helpers.TolerationsTolerateTaint(klog.Background(), pod.Spec.Tolerations, &taint, true /* enableComparisonOperators */)
	}) {
		return !cluster.HasTaint(o.expected().Node.Spec.Taints, taint)
	}
	switch {
	case m.SeenRegistering:
		return false
	case cluster.IsTransientTaint(taint):
		return cluster.IsUnhealthyTaint(taint)
	}
	expected := o.expected()
	return expected.StartupTaintsComplete && !cluster.HasTaint(expected.StartupTaints, taint) && !cluster.HasTaint(expected.Node.Spec.Taints, taint)
}

// mergeIntoInitial copies the node's current state to Initial. It keeps a device that
// has since become unhealthy, and leaves out taints that were added later.
func (m *Member) mergeIntoInitial() {
	node, initial := m.Node, *m.Initial
	initial.Labels = node.Labels
	initial.Status.Capacity = maxResources(initial.Status.Capacity, node.Status.Capacity)
	initial.Status.Allocatable = maxResources(initial.Status.Allocatable, node.Status.Allocatable)

	// A new taint counts as initial while the node is not yet Ready, because controllers
	// add theirs as it registers. A transient taint counts until the node is schedulable.
	initial.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(taint corev1.Taint) bool {
		return !cluster.HasTaint(m.Initial.Spec.Taints, taint) && (m.wasSchedulable || !m.readyAt.IsZero() && !cluster.IsTransientTaint(taint))
	})
	for _, taint := range node.Spec.Taints {
		if !m.wasSchedulable && cluster.BlocksScheduling(taint) && !cluster.IsTransientTaint(taint) && !cluster.HasTaint(initial.Spec.Taints, taint) && !cluster.HasTaint(m.TaintsGainedWhileStarting, taint) {
			m.TaintsGainedWhileStarting = append(slices.Clip(m.TaintsGainedWhileStarting), taint)
		}
	}
	for _, taint := range m.Initial.Spec.Taints {
		if !cluster.HasTaint(node.Spec.Taints, taint) && !cluster.HasTaint(m.RemovedTaints, taint) && !cluster.IsTransientTaint(taint) {
			m.RemovedTaints = append(slices.Clip(m.RemovedTaints), taint)
		}
	}
	m.Initial = &initial
}

func (m *Member) setInitialTaints(taints []corev1.Taint) {
	m.Initial = new(*m.Initial)
	m.Initial.Spec.Taints = taints
}

func maxResources(a, b corev1.ResourceList) corev1.ResourceList {
	result := corev1.ResourceList{}
	maps.Copy(result, a)
	for name, quantity := range b {
		if quantity.Cmp(result[name]) > 0 {
			result[name] = quantity
		}
	}
	return result
}
