package scheduling

import (
	"cmp"
	"iter"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/nodeweir/nodeweir/internal/cluster"
)

// Node is a node of a view, real or supposed, with the pods on it.
type Node struct {
	*corev1.Node
	info *framework.NodeInfo
	// storageLike names the node whose CSI drivers this one is taken to have.
	storageLike string
	// vacated is set while the workload that is bound to it is supposed gone.
	vacated bool
	// trial is the one that may change info in place, or zero.
	trial int
	rank  uint64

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

// refresh follows any change to info, and measure one to its pods alone.
func (n *Node) refresh() {
	n.Node = n.info.Node()
	n.usable = n.Node != nil && cluster.IsUsable(n.Node)
	n.measure()
}

func (n *Node) measure() {
	n.freeCPU = n.info.Allocatable.MilliCPU - n.info.Requested.MilliCPU
	n.freeMemory = n.info.Allocatable.Memory - n.info.Requested.Memory
	n.freePods = int64(n.info.Allocatable.AllowedPodNumber - len(n.info.Pods))
}

// tooFull spares the filters a node that they would plainly reject. It can only
// say no: a pod is never seated without them.
func (n *Node) tooFull(pod *Pod) bool {
	return n.freePods < 1 || pod.cpu > 0 && pod.cpu > n.freeCPU || pod.memory > 0 && pod.memory > n.freeMemory
}

// Usable reports whether the node takes pods and is staying.
func (n *Node) Usable() bool { return n.usable }

// Pods are those on the node, the ones that were seated in this view too.
func (n *Node) Pods() iter.Seq[*corev1.Pod] {
	return func(yield func(*corev1.Pod) bool) {
		for _, pod := range n.info.Pods {
			if !yield(pod.GetPod()) {
				return
			}
		}
	}
}

func byRank(a, b *Node) int { return cmp.Compare(a.rank, b.rank) }

// NodeSet is a set of nodes to look for room on. The zero value is empty.
type NodeSet struct {
	nodes []*Node
	// last is where a pod was last seated. Other pods start after it, as in the
	// autoscaler, rather than each being turned away by the same full nodes.
	last int
}

// NewNodeSet makes a shelf of the nodes.
func NewNodeSet(nodes ...*Node) *NodeSet { return &NodeSet{nodes: nodes} }

// Add puts another node on the shelf.
func (s *NodeSet) Add(n *Node) { s.nodes = append(s.nodes, n) }

// Len is the number of nodes on the shelf.
func (s *NodeSet) Len() int { return len(s.nodes) }
