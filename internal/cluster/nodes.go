package cluster

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
)

// IsDevice tells a resource that a plugin adds once the node runs from one
// that the kubelet registers with.
func IsDevice(name corev1.ResourceName) bool { return strings.Contains(string(name), "/") }

// IsGPU knows a GPU by its name, as each vendor brings its own.
func IsGPU(name corev1.ResourceName) bool { return strings.HasSuffix(string(name), "/gpu") }

// HasResource reports whether a node has any of a resource.
func HasResource(node *corev1.Node, name corev1.ResourceName) bool {
	quantity := node.Status.Allocatable[name]
	return !quantity.IsZero()
}

// MissingDevices are those that the model offers and the node does not.
func MissingDevices(node, model *corev1.Node) []corev1.ResourceName {
	var missing []corev1.ResourceName
	for name := range model.Status.Allocatable {
		if IsDevice(name) && HasResource(model, name) && !HasResource(node, name) {
			missing = append(missing, name)
		}
	}
	return missing
}

// BlocksScheduling reports whether a taint keeps out the pods that do not tolerate it.
func BlocksScheduling(taint corev1.Taint) bool {
	return taint.Effect != corev1.TaintEffectPreferNoSchedule
}

// HasTaint reports whether one of the taints has the same key and effect.
func HasTaint(taints []corev1.Taint, taint corev1.Taint) bool {
	return slices.ContainsFunc(taints, func(other corev1.Taint) bool { return other.MatchTaint(&taint) })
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

// IsZoneLabel knows a zone label by its ending, as each CSI driver brings its own.
func IsZoneLabel(key string) bool {
	return strings.HasSuffix(key, "/zone") || strings.HasSuffix(key, "/zone-id")
}
