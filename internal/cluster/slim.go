package cluster

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// OptOutAnnotation keeps the guard from holding a pod that sets it to "false".
const OptOutAnnotation = "nodeweir.io/guard"

// StripPod cuts a pod down, in place, to what scheduling reads. Pods are nearly
// all of nodeweir's memory, and this is a small part of a real one.
func StripPod(pod *corev1.Pod) {
	pod.ObjectMeta = metav1.ObjectMeta{
		Name: pod.Name, Namespace: pod.Namespace, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
		CreationTimestamp: pod.CreationTimestamp, DeletionTimestamp: pod.DeletionTimestamp,
		Labels: pod.Labels, OwnerReferences: pod.OwnerReferences,
		Annotations: only(pod.Annotations, corev1.MirrorPodAnnotationKey, OptOutAnnotation),
	}
	slimStatus(pod)

	spec := &pod.Spec
	*spec = corev1.PodSpec{
		NodeName: spec.NodeName, NodeSelector: spec.NodeSelector, Tolerations: spec.Tolerations,
		Affinity: spec.Affinity, TopologySpreadConstraints: spec.TopologySpreadConstraints,
		SchedulerName: spec.SchedulerName, SchedulingGates: spec.SchedulingGates, SchedulingGroup: spec.SchedulingGroup,
		Priority: spec.Priority, Overhead: spec.Overhead, Resources: spec.Resources, ResourceClaims: spec.ResourceClaims,
		HostNetwork: spec.HostNetwork, HostUsers: spec.HostUsers,
		InitContainers: slimContainers(spec.InitContainers), Containers: slimContainers(spec.Containers),
		Volumes: kept(spec.Volumes, constrains),
	}
}

func slimStatus(pod *corev1.Pod) {
	status := &pod.Status
	slim := corev1.PodStatus{Phase: status.Phase, NominatedNodeName: status.NominatedNodeName}
	slim.Conditions = kept(status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodResizePending || c.Type == corev1.PodScheduled && pod.Spec.NodeName == ""
	})
	// During a resize in place, a pod takes the larger of what it asks and what it has.
	if resizing(pod.Spec.Containers, status.ContainerStatuses) || resizing(pod.Spec.InitContainers, status.InitContainerStatuses) || pod.Spec.Resources != nil {
		slim.ContainerStatuses, slim.InitContainerStatuses = status.ContainerStatuses, status.InitContainerStatuses
		slim.Resources, slim.AllocatedResources = status.Resources, status.AllocatedResources
	}
	*status = slim
}

func resizing(containers []corev1.Container, statuses []corev1.ContainerStatus) bool {
	for i := range statuses {
		status := &statuses[i]
		for j := range containers {
			asked := containers[j].Resources.Requests
			if containers[j].Name == status.Name && (differs(status.AllocatedResources, asked) || status.Resources != nil && differs(status.Resources.Requests, asked)) {
				return true
			}
		}
	}
	return false
}

func differs(has, asked corev1.ResourceList) bool {
	for name, quantity := range has {
		if !quantity.Equal(asked[name]) {
			return true
		}
	}
	return false
}

func slimContainers(containers []corev1.Container) []corev1.Container {
	var slim []corev1.Container
	if len(containers) > 0 {
		slim = make([]corev1.Container, len(containers))
	}
	for i := range containers {
		c := &containers[i]
		slim[i] = corev1.Container{
			Name:          c.Name,
			Resources:     corev1.ResourceRequirements{Requests: c.Resources.Requests},
			Ports:         kept(c.Ports, func(port corev1.ContainerPort) bool { return port.HostPort != 0 }),
			RestartPolicy: c.RestartPolicy,
			// A node must declare that it supports these two.
			RestartPolicyRules: c.RestartPolicyRules,
			VolumeMounts:       kept(c.VolumeMounts, func(mount corev1.VolumeMount) bool { return len(mount.BindMountOptions) > 0 }),
		}
	}
	return slim
}

// constrains reports whether a volume can have a bearing on where its pod fits.
func constrains(v corev1.Volume) bool {
	return v.Projected == nil && v.ConfigMap == nil && v.Secret == nil && v.DownwardAPI == nil && v.EmptyDir == nil && v.HostPath == nil
}

func slimNode(node *corev1.Node) {
	node.Status.Images, node.Status.Addresses = nil, nil
	node.Status.VolumesAttached, node.Status.VolumesInUse = nil, nil
	node.Status.Conditions = kept(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
}

// kept copies the wanted items, so that the array of all of them can be freed.
func kept[T any](items []T, wanted func(T) bool) []T {
	var result []T
	for _, item := range items {
		if wanted(item) {
			result = append(result, item)
		}
	}
	return result
}

func only(annotations map[string]string, keys ...string) map[string]string {
	maps.DeleteFunc(annotations, func(key, _ string) bool { return !slices.Contains(keys, key) })
	if len(annotations) == 0 {
		return nil
	}
	return annotations
}
