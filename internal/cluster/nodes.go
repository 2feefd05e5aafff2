package cluster

import (
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
)

// DrainAnnotation marks a node that nodeweir has cordoned for a drain, and says
// since when. It is added and removed in the same write as the cordon.
const DrainAnnotation = "nodeweir.io/rotating-since"

// IsReady reports whether the node's kubelet says that it can run pods.
func IsReady(node *corev1.Node) bool {
	_, ready := ReadySince(node)
	return ready
}

// ReadySince returns when a Ready node last turned Ready, by its kubelet's clock.
func ReadySince(node *corev1.Node) (since time.Time, ready bool) {
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue {
			return c.LastTransitionTime.Time, true
		}
	}
	return time.Time{}, false
}

// IsBeingRemoved reports whether the node is being removed, so that its pods will soon need another.
func IsBeingRemoved(node *corev1.Node) bool {
	return node.DeletionTimestamp != nil || IsScalingDown(node) || IsDraining(node)
}

// IsScalingDown reports whether the autoscaler is removing the node.
func IsScalingDown(node *corev1.Node) bool {
	return HasTaintKey(node, DeletionTaint)
}

// IsDraining reports whether nodeweir is draining the node, for its age or its cost.
func IsDraining(node *corev1.Node) bool {
	return node.Spec.Unschedulable && node.Annotations[DrainAnnotation] != ""
}

// IsCordonedOrBeingRemoved reports whether the node is cordoned or being removed.
func IsCordonedOrBeingRemoved(node *corev1.Node) bool {
	return node.Spec.Unschedulable || IsBeingRemoved(node)
}

// IsUsable reports whether the node is Ready, and neither cordoned nor being removed.
func IsUsable(node *corev1.Node) bool { return IsReady(node) && !IsCordonedOrBeingRemoved(node) }

// IsDevice reports whether a resource is an extended one, which a device plugin adds
// after the node has registered.
func IsDevice(name corev1.ResourceName) bool { return strings.Contains(string(name), "/") }

// IsGPU recognizes a GPU by the suffix of its name, since each vendor has its own prefix.
func IsGPU(name corev1.ResourceName) bool { return strings.HasSuffix(string(name), "/gpu") }

// HasResource reports whether a node has any of a resource.
func HasResource(node *corev1.Node, name corev1.ResourceName) bool {
	quantity := node.Status.Allocatable[name]
	return !quantity.IsZero()
}

// MissingDevices returns the devices that the template has and the node lacks.
func MissingDevices(node, template *corev1.Node) []corev1.ResourceName {
	var missing []corev1.ResourceName
	for name := range template.Status.Allocatable {
		if IsDevice(name) && HasResource(template, name) && !HasResource(node, name) {
			missing = append(missing, name)
		}
	}
	return missing
}

// DriverNames names the drivers of a CSINode, which may be nil.
func DriverNames(csiNode *storagev1.CSINode) []string {
	if csiNode == nil {
		return nil
	}
	names := make([]string, len(csiNode.Spec.Drivers))
	for i, driver := range csiNode.Spec.Drivers {
		names[i] = driver.Name
	}
	return names
}

// IsZoneLabel recognizes a zone label by its suffix, since each CSI driver has its own prefix.
func IsZoneLabel(key string) bool {
	return strings.HasSuffix(key, "/zone") || strings.HasSuffix(key, "/zone-id")
}
