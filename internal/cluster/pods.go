package cluster

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/storage/ephemeral"
)

// OptOutAnnotation keeps the guard from holding a pod that sets it to "false".
const OptOutAnnotation = "nodeweir.io/guard"

// WorkloadOf names a pod's controller, or else the pod itself. It derives a Deployment from the
// name of its ReplicaSet. That avoids listing ReplicaSets, which are often a cluster's most numerous kind.
func WorkloadOf(pod *corev1.Pod) (kind, name string) {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || IsMirrorPod(pod) {
		return "Pod", pod.Name
	}
	name, hashed := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
	if owner.Kind == "ReplicaSet" && hashed {
		return "Deployment", name
	}
	return owner.Kind, owner.Name
}

// WorkloadsOf names the pods' workloads, sorted and each once, such as "Deployment shop/web".
func WorkloadsOf(pods []*corev1.Pod) []string {
	workloads := sets.New[string]()
	for _, pod := range pods {
		kind, name := WorkloadOf(pod)
		workloads.Insert(kind + " " + pod.Namespace + "/" + name)
	}
	return sets.List(workloads)
}

// DaemonSetOf is the UID of the pod's DaemonSet, or empty.
func DaemonSetOf(pod *corev1.Pod) types.UID {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "DaemonSet" {
		return owner.UID
	}
	return ""
}

// IsMirrorPod reports whether the pod is the API server's copy of a static pod.
func IsMirrorPod(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return mirror
}

// IsWorkloadPod reports whether the pod is neither a DaemonSet pod nor a static pod.
func IsWorkloadPod(pod *corev1.Pod) bool { return DaemonSetOf(pod) == "" && !IsMirrorPod(pod) }

// OptsOutOfGuard reports whether the pod asks the guard never to hold it.
func OptsOutOfGuard(pod *corev1.Pod) bool {
	guarded, err := strconv.ParseBool(strings.ToLower(strings.TrimSpace(pod.Annotations[OptOutAnnotation])))
	return err == nil && !guarded
}

// IsExpendable reports whether the pod's priority is below the default of the
// autoscaler's --expendable-pods-priority-cutoff, so that it orders no node for the pod.
func IsExpendable(pod *corev1.Pod) bool {
	const cutoff = -10
	return pod.Spec.Priority != nil && *pod.Spec.Priority < cutoff
}

// ClaimNames are the names of the PersistentVolumeClaims that the pod mounts.
func ClaimNames(pod *corev1.Pod) []string {
	var names []string
	for i := range pod.Spec.Volumes {
		switch volume := &pod.Spec.Volumes[i]; {
		case volume.PersistentVolumeClaim != nil:
			names = append(names, volume.PersistentVolumeClaim.ClaimName)
		case volume.Ephemeral != nil:
			names = append(names, ephemeral.VolumeClaimName(pod, volume))
		}
	}
	return names
}

// Requests sums the requests of pods.
func Requests(pods []*corev1.Pod) corev1.ResourceList {
	return requestsOf(pods, func(*corev1.Pod) bool { return true })
}

// StaticRequests sums the requests of the static pods among a node's pods.
func StaticRequests(pods []*corev1.Pod) corev1.ResourceList { return requestsOf(pods, IsMirrorPod) }

// DaemonRequests sums the requests of the DaemonSet pods among a node's pods.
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

// SelectedLabelKeys returns the label keys in the pod's node selector and required node affinity.
func SelectedLabelKeys(pod *corev1.Pod) []string {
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
