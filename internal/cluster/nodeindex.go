package cluster

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// NodesByProviderID indexes nodes by provider ID. An instance that registers under a new
// name leaves its old Node behind for a while, so one ID may have several.
type NodesByProviderID map[string][]*corev1.Node

// Replace updates the index. old is nil for a new node, and current is nil for a deleted one.
func (m NodesByProviderID) Replace(old, current *corev1.Node) {
	if old != nil {
		id := old.Spec.ProviderID
		if m[id] = slices.DeleteFunc(m[id], func(node *corev1.Node) bool { return node == old }); len(m[id]) == 0 {
			delete(m, id)
		}
	}
	if current != nil && current.Spec.ProviderID != "" {
		m[current.Spec.ProviderID] = append(m[current.Spec.ProviderID], current)
	}
}

// Node returns the Node that the instance registered last.
func (m NodesByProviderID) Node(providerID string) (*corev1.Node, bool) {
	if len(m[providerID]) == 0 {
		return nil, false
	}
	return slices.MaxFunc(m[providerID], func(a, b *corev1.Node) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	}), true
}
