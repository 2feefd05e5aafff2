package cluster

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
)

// HasExactTaint reports whether the node has the taint, with the same value.
func HasExactTaint(node *corev1.Node, taint corev1.Taint) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(has corev1.Taint) bool { return has.MatchTaint(&taint) && has.Value == taint.Value })
}

// StaticRequests is what the static ones among a node's pods take of it.
func StaticRequests(pods []*corev1.Pod) corev1.ResourceList { return requestsOf(pods, IsMirrorPod) }

// DaemonRequests is what the DaemonSet pods among them take.
func DaemonRequests(pods []*corev1.Pod) corev1.ResourceList {
	return requestsOf(pods, func(pod *corev1.Pod) bool { return DaemonSetOf(pod) != "" })
}

func requestsOf(pods []*corev1.Pod, counted func(*corev1.Pod) bool) corev1.ResourceList {
	total := corev1.ResourceList{}
	for _, pod := range pods {
		if !counted(pod) {
			continue
		}
		requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
		requests[corev1.ResourcePods] = *resource.NewQuantity(1, resource.DecimalSI)
		for name, quantity := range requests {
			quantity.Add(total[name])
			total[name] = quantity
		}
	}
	return total
}

// SelectedLabels are the keys of the node labels that decide where the pod may go.
func SelectedLabels(pod *corev1.Pod) []string {
	keys := slices.Collect(maps.Keys(pod.Spec.NodeSelector))
	if a := pod.Spec.Affinity; a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		for _, term := range a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
			for _, requirement := range term.MatchExpressions {
				keys = append(keys, requirement.Key)
			}
		}
	}
	return keys
}
