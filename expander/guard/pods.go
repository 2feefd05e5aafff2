package guard

import (
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Pod identifies a pod of a request, which is judged as the cluster has it.
type Pod struct {
	types.NamespacedName
	UID             types.UID
	ResourceVersion string

	standsIn bool
}

// PodOf keeps what the guard needs of a pod. It does not read the spec.
func PodOf(pod *corev1.Pod) Pod {
	return Pod{types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}, pod.UID, pod.ResourceVersion, standsIn(pod)}
}

// standsIn reports whether a pod of a request is the autoscaler's own making:
// spare capacity, a pod that it expects, or the replacement for one that it is
// about to evict. The cluster cannot prove such a pod's need wrong.
func standsIn(pod *corev1.Pod) bool {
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

// placedOtherwise reports whether the pod is placed by rules that the filters here lack.
func placedOtherwise(pod *corev1.Pod) bool {
	spec := &pod.Spec
	otherScheduler := spec.SchedulerName != "" && spec.SchedulerName != corev1.DefaultSchedulerName
	return otherScheduler || spec.SchedulingGroup != nil || len(spec.ResourceClaims) > 0
}

// unschedulable is the autoscaler's test for a pod that it should help.
func unschedulable(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse && c.Reason == corev1.PodReasonUnschedulable
	})
}
