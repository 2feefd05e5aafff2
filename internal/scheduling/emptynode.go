package scheduling

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/nodeweir/nodeweir/internal/cluster"
)

// EmptyNode is a node that is in no cluster, and runs only its DaemonSet and static pods.
type EmptyNode struct {
	info *framework.NodeInfo
	// errs caches CheckEmptyNode's answers, by pod class.
	errs map[uint64]error
}

// NewEmptyNode returns the node with only the given pods on it.
func NewEmptyNode(node *corev1.Node, pods []*Pod) EmptyNode {
	info := framework.NewNodeInfo()
	info.SetNode(node)
	for _, pod := range pods {
		info.AddPodInfo(pod.info)
	}
	return EmptyNode{info, map[uint64]error{}}
}

// EmptyCopy returns an EmptyNode that has node as its Node object, and n's DaemonSet and static pods.
func (n *Node) EmptyCopy(node *corev1.Node) EmptyNode {
	empty := NewEmptyNode(node, nil)
	for _, pod := range n.info.Pods {
		if !cluster.IsWorkloadPod(pod.GetPod()) {
			empty.info.AddPodInfo(pod)
		}
	}
	return empty
}

// CheckEmptyNode says why a node's resources, taints or labels rule the pod out, whatever else
// runs in the cluster. It is nil if they do not.
func (snap *Snapshot) CheckEmptyNode(pod *Pod, empty EmptyNode) error {
	err, known := empty.errs[pod.class]
	if !known {
		err = snap.checkNode(pod, empty.info)
		empty.errs[pod.class] = err
	}
	return err
}

func (snap *Snapshot) checkNode(pod *Pod, node *framework.NodeInfo) error {
	check, known := snap.emptyNodeStates[pod.class]
	if !known {
		check = snap.preFilter(snap.nodeFilters, pod, preFilterInput{})
		snap.emptyNodeStates[pod.class] = check
	}
	return statusError(check.filter(snap.ctx, pod, node))
}
