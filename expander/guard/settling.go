package guard

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/fit"
	"github.com/nodeweir/nodeweir/provider/template"
)

// settledForm is a young node with all that it lacks for now, whatever that is.
func (a *arrivals) settledForm(member arrival) *corev1.Node {
	actual := member.node.Node
	expected := fit.Named(a.settled, "")
	template.InZone(expected, a.pool.Machine, cmp.Or(actual.Labels[corev1.LabelTopologyZone], member.Zone))

	node := *actual
	node.Labels = expected.Labels
	node.Labels[corev1.LabelHostname] = actual.Name
	maps.Copy(node.Labels, actual.Labels)
	node.Spec.Taints = slices.Concat(expected.Spec.Taints, slices.DeleteFunc(slices.Clone(actual.Spec.Taints), func(taint corev1.Taint) bool {
		return !a.lasts(taint, member.node)
	}))
	node.Status.Conditions = expected.Status.Conditions
	node.Status.Allocatable = corev1.ResourceList{}
	maps.Copy(node.Status.Allocatable, actual.Status.Allocatable)
	for name, quantity := range expected.Status.Allocatable {
		if template.IsDevice(name) && !template.Offers(actual, name) {
			node.Status.Allocatable[name] = quantity
		}
	}
	return &node
}

// hasSettled reports whether a node has nothing left to wait for. Labels do not
// count: a declared one that no node ever gets must not cost a pool its credit.
func (a *arrivals) hasSettled(node *fit.Node) bool {
	for name := range a.settled.Status.Allocatable {
		if template.IsDevice(name) && template.Offers(a.settled, name) && !template.Offers(node.Node, name) {
			return false
		}
	}
	return cluster.Ready(node.Node) && !slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !a.lasts(taint, node)
	})
}

// lasts reports whether a young node's taint is there to stay: its pool is known
// for it, or a workload that is on the node or pending was written with it in mind.
func (a *arrivals) lasts(taint corev1.Taint, node *fit.Node) bool {
	if slices.ContainsFunc(a.settled.Spec.Taints, func(known corev1.Taint) bool { return known.MatchTaint(&taint) }) {
		return true
	}
	return !cluster.Passing(taint) && (a.tolerated().Has(taint.Key) || toleratedBy(node.Pods()).Has(taint.Key))
}

// toleratedBy are the taint keys that ordinary pods name.
func toleratedBy(pods iter.Seq[*corev1.Pod]) sets.Set[string] {
	keys := sets.New[string]()
	for pod := range pods {
		if cluster.Ordinary(pod) {
			for _, toleration := range pod.Spec.Tolerations {
				keys.Insert(toleration.Key)
			}
		}
	}
	return keys
}

func pendingPods(view *fit.View) iter.Seq[*corev1.Pod] {
	return func(yield func(*corev1.Pod) bool) {
		for pod := range view.Pending() {
			if !yield(pod.Pod) {
				return
			}
		}
	}
}
