package cluster

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// StripPod removes, in place, every field that scheduling does not read. Pods take
// nearly all of nodeweir's memory, and a stripped pod is a small fraction of a full one.
func StripPod(pod *corev1.Pod) {
	pod.ObjectMeta = metav1.ObjectMeta{
		Name: pod.Name, Namespace: pod.Namespace, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
		CreationTimestamp: pod.CreationTimestamp, DeletionTimestamp: pod.DeletionTimestamp,
		Labels: pod.Labels, OwnerReferences: pod.OwnerReferences,
		Annotations: keepKeys(pod.Annotations, corev1.MirrorPodAnnotationKey, OptOutAnnotation),
	}
	stripStatus(pod)

	spec := &pod.Spec
	*spec = corev1.PodSpec{
		NodeName: spec.NodeName, NodeSelector: spec.NodeSelector, Tolerations: spec.Tolerations,
		Affinity: spec.Affinity, TopologySpreadConstraints: spec.TopologySpreadConstraints,
		SchedulerName: spec.SchedulerName, SchedulingGates: spec.SchedulingGates, SchedulingGroup: spec.SchedulingGroup,
		Priority: spec.Priority, Overhead: spec.Overhead, Resources: spec.Resources, ResourceClaims: spec.ResourceClaims,
		HostNetwork: spec.HostNetwork, HostUsers: spec.HostUsers,
		InitContainers: stripContainers(spec.InitContainers), Containers: stripContainers(spec.Containers),
		Volumes: filterCopy(spec.Volumes, affectsScheduling),
	}
}

func stripStatus(pod *corev1.Pod) {
	status := &pod.Status
	stripped := corev1.PodStatus{Phase: status.Phase, NominatedNodeName: status.NominatedNodeName}
	stripped.Conditions = filterCopy(status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodResizePending || c.Type == corev1.PodScheduled && pod.Spec.NodeName == ""
	})
	// During an in-place resize, the scheduler counts the larger of a pod's requested and
	// allocated resources.
	if resizing(pod.Spec.Containers, status.ContainerStatuses) || resizing(pod.Spec.InitContainers, status.InitContainerStatuses) || pod.Spec.Resources != nil {
		stripped.ContainerStatuses, stripped.InitContainerStatuses = status.ContainerStatuses, status.InitContainerStatuses
		stripped.Resources, stripped.AllocatedResources = status.Resources, status.AllocatedResources
	}
	*status = stripped
}

func resizing(containers []corev1.Container, statuses []corev1.ContainerStatus) bool {
	for i := range statuses {
		status := &statuses[i]
		for j := range containers {
			requested := containers[j].Resources.Requests
			if containers[j].Name == status.Name && (differs(status.AllocatedResources, requested) || status.Resources != nil && differs(status.Resources.Requests, requested)) {
				return true
			}
		}
	}
	return false
}

func differs(actual, requested corev1.ResourceList) bool {
	for name, quantity := range actual {
		if !quantity.Equal(requested[name]) {
			return true
		}
	}
	return false
}

func stripContainers(containers []corev1.Container) []corev1.Container {
	var stripped []corev1.Container
	if len(containers) > 0 {
		stripped = make([]corev1.Container, len(containers))
	}
	for i := range containers {
		c := &containers[i]
		stripped[i] = corev1.Container{
			Name:          c.Name,
			Resources:     corev1.ResourceRequirements{Requests: c.Resources.Requests},
			Ports:         filterCopy(c.Ports, func(port corev1.ContainerPort) bool { return port.HostPort != 0 }),
			RestartPolicy: c.RestartPolicy,
			// These two fields are kept because the scheduler checks them against a node's declared features.
			RestartPolicyRules: c.RestartPolicyRules,
			VolumeMounts:       filterCopy(c.VolumeMounts, func(mount corev1.VolumeMount) bool { return len(mount.BindMountOptions) > 0 }),
		}
	}
	return stripped
}

// affectsScheduling reports whether a volume can affect where its pod fits.
func affectsScheduling(v corev1.Volume) bool {
	return v.Projected == nil && v.ConfigMap == nil && v.Secret == nil && v.DownwardAPI == nil && v.EmptyDir == nil && v.HostPath == nil
}

func stripNode(node *corev1.Node) {
	node.Status.Images, node.Status.Addresses = nil, nil
	node.Status.VolumesAttached, node.Status.VolumesInUse = nil, nil
	node.Status.Conditions = filterCopy(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
}

// filterCopy copies the wanted items to a new slice, so that the original array can be freed.
func filterCopy[T any](items []T, wanted func(T) bool) []T {
	var result []T
	for _, item := range items {
		if wanted(item) {
			result = append(result, item)
		}
	}
	return result
}

func keepKeys(annotations map[string]string, keys ...string) map[string]string {
	maps.DeleteFunc(annotations, func(key, _ string) bool { return !slices.Contains(keys, key) })
	if len(annotations) == 0 {
		return nil
	}
	return annotations
}
