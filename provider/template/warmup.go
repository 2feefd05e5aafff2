package template

import (
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/provider/pool"
)

const (
	defaultWarmUp            = 5 * time.Minute
	defaultAcceleratorWarmUp = 15 * time.Minute
)

// WarmUp is how long after its order a node of the pool may take to be usable.
func WarmUp(p *pool.Pool) time.Duration {
	if p.Settings.WarmUp > 0 {
		return p.Settings.WarmUp
	}
	if p.Machine != nil && hasDevice(p.Machine.Allocatable) || hasDevice(p.Settings.Template.Allocatable) {
		return defaultAcceleratorWarmUp
	}
	return defaultWarmUp
}

func hasDevice(resources corev1.ResourceList) bool {
	for name, quantity := range resources {
		if IsDevice(name) && !quantity.IsZero() {
			return true
		}
	}
	return false
}

// IsDevice tells a resource that a plugin adds once the node runs from one
// that the kubelet registers with.
func IsDevice(name corev1.ResourceName) bool { return strings.Contains(string(name), "/") }

// Offers reports whether a node has any of a resource.
func Offers(node *corev1.Node, name corev1.ResourceName) bool {
	quantity := node.Status.Allocatable[name]
	return !quantity.IsZero()
}
