package cluster

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/storage/ephemeral"
)

// CandidateTaint is what the autoscaler puts on a node that it finds unneeded.
const CandidateTaint = "DeletionCandidateOfClusterAutoscaler"

// DeletionTaint is what the autoscaler puts on a node before it drains it.
const DeletionTaint = "ToBeDeletedByClusterAutoscaler"

// RotationAnnotation marks a node that nodeweir has cordoned in order to replace
// it, and says since when. It comes and goes in one write with the cordon.
const RotationAnnotation = "nodeweir.io/rotating-since"

// IsReady reports whether the node's kubelet says that it can run pods.
func IsReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// IsLeaving reports whether the node's pods are about to need another.
func IsLeaving(node *corev1.Node) bool {
	return node.DeletionTimestamp != nil || IsScalingDown(node) || IsRotating(node)
}

// IsScalingDown reports whether the autoscaler is removing the node.
func IsScalingDown(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == DeletionTaint })
}

// IsRotating reports whether nodeweir is removing the node for its age.
func IsRotating(node *corev1.Node) bool {
	return node.Spec.Unschedulable && node.Annotations[RotationAnnotation] != ""
}

// IsOutOfService reports whether someone has taken the node out of use.
func IsOutOfService(node *corev1.Node) bool { return node.Spec.Unschedulable || IsLeaving(node) }

// IsUsable reports whether the node takes pods and is staying.
func IsUsable(node *corev1.Node) bool { return IsReady(node) && !IsOutOfService(node) }

// IsTransientTaint reports whether a taint says nothing about the node's pool: it mirrors
// a condition or the autoscaler's plans, or is named as one that will be lifted.
func IsTransientTaint(taint corev1.Taint) bool {
	// Each by name, as operators put lasting taints of their own under node.kubernetes.io.
	switch taint.Key {
	case corev1.TaintNodeNotReady, corev1.TaintNodeUnschedulable, corev1.TaintNodeNetworkUnavailable, DeletionTaint, CandidateTaint:
		return true
	}
	domain, _, _ := strings.Cut(taint.Key, "/")
	return IsUnhealthyTaint(taint) || domain == "node.cloudprovider.kubernetes.io" || strings.HasSuffix(domain, "-taint.cluster-autoscaler.kubernetes.io")
}

// IsUnhealthyTaint reports whether a taint mirrors a condition that is no part of starting.
func IsUnhealthyTaint(taint corev1.Taint) bool {
	switch taint.Key {
	case corev1.TaintNodeUnreachable, corev1.TaintNodeOutOfService,
		corev1.TaintNodeMemoryPressure, corev1.TaintNodeDiskPressure, corev1.TaintNodePIDPressure:
		return true
	}
	return false
}

// DaemonSetOf is the UID of the pod's DaemonSet, or empty.
func DaemonSetOf(pod *corev1.Pod) types.UID {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "DaemonSet" {
		return owner.UID
	}
	return ""
}

// IsMirrorPod reports whether the pod mirrors one that a kubelet runs by itself.
func IsMirrorPod(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return mirror
}

// IsWorkloadPod reports whether the pod is workload, rather than part of its node.
func IsWorkloadPod(pod *corev1.Pod) bool { return DaemonSetOf(pod) == "" && !IsMirrorPod(pod) }

// OptsOutOfGuard reports whether the pod asks the guard never to hold it.
func OptsOutOfGuard(pod *corev1.Pod) bool {
	guarded, err := strconv.ParseBool(strings.ToLower(strings.TrimSpace(pod.Annotations[OptOutAnnotation])))
	return err == nil && !guarded
}

// IsExpendable reports whether the pod's priority is so low that the autoscaler,
// by default, buys no node for it.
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
