package scheduling

import (
	"cmp"
	"iter"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/nodeweir/nodeweir/internal/cluster"
)

// Node is a real or added node of a snapshot, with the pods on it.
type Node struct {
	*corev1.Node
	info *framework.NodeInfo
	// csiNodeName names the node whose CSI drivers this one is taken to have.
	csiNodeName string
	// workloadRemoved is set by RemoveWorkload.
	workloadRemoved bool
	// forkID is the value of Snapshot.forkID under which info may be changed in place.
	forkID  int
	sortKey uint64

	// These follow from info. They are kept here because searches read them
	// for every node, and following pointers is most of a search's time.
	usable                        bool
	freeCPU, freeMemory, freePods int64
}

// NodeFromTemplate makes one node from a template, under a name that no real node can have.
// It shares all but its labels with the template.
func NodeFromTemplate(template *corev1.Node, name string) *corev1.Node {
	node := *template
	node.Name, node.Labels = "_"+name, make(map[string]string, len(template.Labels)+1)
	maps.Copy(node.Labels, template.Labels)
	node.Labels[corev1.LabelHostname] = node.Name
	return &node
}

// refresh must follow any change to info. If only its pods changed, updateFreeResources is
// enough.
func (n *Node) refresh() {
	n.Node = n.info.Node()
	n.usable = n.Node != nil && cluster.IsUsable(n.Node)
	n.updateFreeResources()
}

func (n *Node) updateFreeResources() {
	n.freeCPU = n.info.Allocatable.MilliCPU - n.info.Requested.MilliCPU
	n.freeMemory = n.info.Allocatable.Memory - n.info.Requested.Memory
	n.freePods = int64(n.info.Allocatable.AllowedPodNumber - len(n.info.Pods))
}

// LacksRoomFor reports whether the node has too little CPU, memory or pod capacity left. It is a
// quick check that skips the filters, so false does not mean that the pod fits.
func (n *Node) LacksRoomFor(pod *Pod) bool {
	return n.freePods < 1 || pod.cpu > 0 && pod.cpu > n.freeCPU || pod.memory > 0 && pod.memory > n.freeMemory
}

// Free is how much of a resource the node's pods leave, in the units of Pod.Request.
func (n *Node) Free(name corev1.ResourceName) int64 {
	if name == corev1.ResourcePods {
		return n.freePods
	}
	return amountOf(n.info.Allocatable, name) - amountOf(n.info.Requested, name)
}

// Allocatable is how much of a resource other than pods the node has, in the units of Pod.Request.
func (n *Node) Allocatable(name corev1.ResourceName) int64 { return amountOf(n.info.Allocatable, name) }

// Usable reports whether the node takes pods and is staying.
func (n *Node) Usable() bool { return n.usable }

// Pods are the node's bound and assumed pods.
func (n *Node) Pods() iter.Seq[*corev1.Pod] {
	return func(yield func(*corev1.Pod) bool) {
		for _, pod := range n.info.Pods {
			if !yield(pod.GetPod()) {
				return
			}
		}
	}
}

func bySortKey(a, b *Node) int { return cmp.Compare(a.sortKey, b.sortKey) }

// NodeSet is a set of nodes to look for room on. The zero value is empty.
type NodeSet struct {
	nodes []*Node
	// next is the index after the node where a pod was last placed. The next class starts there, so
	// that the same full nodes do not reject every pod. The autoscaler does the same (lastIndex in
	// simulator/clustersnapshot).
	next int
	// removed marks nodes instead of deleting them, because searches refer to nodes by index.
	removed map[*Node]bool
}

// NewNodeSet returns a set of the nodes.
func NewNodeSet(nodes ...*Node) *NodeSet { return &NodeSet{nodes: nodes} }

// Add appends a node.
func (s *NodeSet) Add(n *Node) { s.nodes = append(s.nodes, n) }

// Remove keeps a node from getting any more pods through this set.
func (s *NodeSet) Remove(n *Node) {
	if s.removed == nil {
		s.removed = map[*Node]bool{}
	}
	s.removed[n] = true
}

// Len is the number of nodes that were added.
func (s *NodeSet) Len() int { return len(s.nodes) }
