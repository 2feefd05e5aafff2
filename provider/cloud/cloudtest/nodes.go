package cloudtest

import (
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Nodes is the cluster that a Cloud's machines join. The zero value is empty and synced.
type Nodes struct {
	nodes sync.Map
}

// Join registers a machine now, as a ready Node that the edits then change.
func (n *Nodes) Join(providerID string, edits ...func(*corev1.Node)) {
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: providerID, CreationTimestamp: metav1.Now()},
		Spec:       corev1.NodeSpec{ProviderID: providerID},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
	for _, edit := range edits {
		edit(node)
	}
	n.nodes.Store(providerID, node)
}

// NodesSynced is always true.
func (*Nodes) NodesSynced() bool { return true }

// Nodes are all that have joined.
func (n *Nodes) Nodes() (all []*corev1.Node) {
	for _, value := range n.nodes.Range {
		all = append(all, value.(*corev1.Node))
	}
	return all
}

// Node finds a Node that has joined.
func (n *Nodes) Node(providerID string) (*corev1.Node, bool) {
	value, _ := n.nodes.Load(providerID)
	node, joined := value.(*corev1.Node)
	return node, joined
}
