package guard

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Request is what the autoscaler is about to choose from.
type Request struct {
	// Pods holds each pod once, however many options carry it.
	Pods    []Pod
	Options []Option
}

// Option is one way to grow the cluster.
type Option struct {
	PoolID         string
	RequestedNodes int
	// Pods are those that the new nodes are for, as indexes into Request.Pods.
	Pods []int
	// AutoscalerTemplate is the autoscaler's idea of a new node of the pool, or nil.
	AutoscalerTemplate *corev1.Node
}

// Pod identifies a pod of a request. The guard evaluates the cluster's copy of it.
type Pod struct {
	types.NamespacedName
	UID             types.UID
	ResourceVersion string

	synthetic bool
	created   time.Time
	// owner is the pod's controller, or zero.
	owner metav1.OwnerReference
}

// PodOf keeps what the guard needs of a pod. It does not read the spec.
func PodOf(pod *corev1.Pod) Pod {
	p := Pod{
		NamespacedName: types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
		synthetic: isSynthetic(pod), created: pod.CreationTimestamp.Time,
	}
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && len(owner.APIVersion)+len(owner.Kind)+len(owner.Name)+len(owner.UID) <= maxOwnerBytes {
		p.owner = metav1.OwnerReference{APIVersion: owner.APIVersion, Kind: owner.Kind, Name: owner.Name, UID: owner.UID}
	}
	return p
}

// maxOwnerBytes is more than any real reference takes, and bounds what a request can make the guard keep.
const maxOwnerBytes = 512

// isSynthetic reports whether the autoscaler made a pod of a request up: as spare capacity, as
// a pod that it expects, or as the recreated copy of one that it is about to evict. The
// cluster cannot show that such a pod needs no node.
func isSynthetic(pod *corev1.Pod) bool {
	// The API server gives every pod a UUID and a version.
	if _, err := strconv.ParseUint(pod.ResourceVersion, 10, 64); err != nil || uuid.Validate(string(pod.UID)) != nil {
		return true
	}
	for key, value := range pod.Annotations {
		if strings.EqualFold(key, "podtype") && strings.HasSuffix(strings.ToLower(value), "fakepod") || strings.HasSuffix(key, "/consume-provisioning-request") {
			return true
		}
	}
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Status == corev1.ConditionTrue
	})
}

// hasUnknownRules reports whether the pod is placed by rules that the filters here lack.
func hasUnknownRules(pod *corev1.Pod) bool {
	spec := &pod.Spec
	otherScheduler := spec.SchedulerName != "" && spec.SchedulerName != corev1.DefaultSchedulerName
	return otherScheduler || spec.SchedulingGroup != nil || len(spec.ResourceClaims) > 0
}

// isUnschedulable is the autoscaler's test for a pod that it should help.
func isUnschedulable(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse && c.Reason == corev1.PodReasonUnschedulable
	})
}
