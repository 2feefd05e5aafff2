package lifecycle

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	"github.com/nodeweir/nodeweir/internal/cluster"
)

// record keeps Initial up with a node for as long as it is coming up.
func (o *observer) record(m *Member) {
	node, young := m.Node, o.age(m.Node) < o.warmUp
	switch {
	case m.Initial == nil:
		// The API server dates objects to the second.
		m.SeenYoung, m.SeenJoining = young, !o.since.IsZero() && node.CreationTimestamp.After(o.since.Add(-time.Second)) && !o.firstLook
		m.Initial = node
		if len(node.Spec.Taints) > 0 {
			pods := o.cluster.PodsOn(node.Name)
			m.setTaints(slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(taint corev1.Taint) bool { return o.cameLater(taint, m, pods) }))
		}
	case young || m.StartedAt.IsZero():
		m.accumulate()
	}
	m.Mature = !young
	if m.readyAt.IsZero() && cluster.IsReady(node) {
		m.readyAt = o.now
	}
}

// cameLater looks for signs that a node was not born with a taint that it has when first seen.
func (o *observer) cameLater(taint corev1.Taint, m *Member, pods []*corev1.Pod) bool {
	if taint.TimeAdded != nil && taint.TimeAdded.Sub(m.Node.CreationTimestamp.Time) >= o.warmUp {
		return true
	}
	if cluster.BlocksScheduling(taint) && slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		return !cluster.IsMirrorPod(pod) && !corev1helpers.TolerationsTolerateTaint(klog.Background(), pod.Spec.Tolerations, &taint, true)
	}) {
		return !cluster.HasTaint(o.expected().Node.Spec.Taints, taint)
	}
	switch {
	case m.SeenJoining:
		return false
	case cluster.IsTransientTaint(taint):
		return cluster.IsUnhealthyTaint(taint)
	}
	expected := o.expected()
	return expected.Complete && !cluster.HasTaint(expected.StartupTaints, taint) && !cluster.HasTaint(expected.Node.Spec.Taints, taint)
}

// accumulate brings Initial up to date, but for a device that turns sick and the taints that come later.
func (m *Member) accumulate() {
	node, initial := m.Node, *m.Initial
	initial.Labels = node.Labels
	initial.Status.Capacity = larger(initial.Status.Capacity, node.Status.Capacity)
	initial.Status.Allocatable = larger(initial.Status.Allocatable, node.Status.Allocatable)

	// Controllers taint a node as it registers, and mirror its conditions until it takes pods.
	initial.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(taint corev1.Taint) bool {
		return !cluster.HasTaint(m.Initial.Spec.Taints, taint) && (m.schedulable || !m.readyAt.IsZero() && !cluster.IsTransientTaint(taint))
	})
	for _, taint := range node.Spec.Taints {
		if !m.schedulable && cluster.BlocksScheduling(taint) && !cluster.IsTransientTaint(taint) && !cluster.HasTaint(initial.Spec.Taints, taint) && !cluster.HasTaint(m.LateTaints, taint) {
			m.LateTaints = append(slices.Clip(m.LateTaints), taint)
		}
	}
	for _, taint := range m.Initial.Spec.Taints {
		if !cluster.HasTaint(node.Spec.Taints, taint) && !cluster.HasTaint(m.LiftedTaints, taint) && !cluster.IsTransientTaint(taint) {
			m.LiftedTaints = append(slices.Clip(m.LiftedTaints), taint)
		}
	}
	m.Initial = &initial
}

func (m *Member) setTaints(taints []corev1.Taint) {
	m.Initial = new(*m.Initial)
	m.Initial.Spec.Taints = taints
}

func larger(a, b corev1.ResourceList) corev1.ResourceList {
	most := corev1.ResourceList{}
	maps.Copy(most, a)
	for name, quantity := range b {
		if quantity.Cmp(most[name]) > 0 {
			most[name] = quantity
		}
	}
	return most
}
