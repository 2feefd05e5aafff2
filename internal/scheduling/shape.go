package scheduling

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/nodeweir/nodeweir/internal/cluster"
)

// EmptyNode is a kind of node, outside any cluster.
type EmptyNode struct {
	info *framework.NodeInfo
	// misfits remembers Misfit's answers, by class.
	misfits map[uint64]error
}

// NewEmptyNode describes the nodes that are like this one and start with the pods.
func NewEmptyNode(node *corev1.Node, pods []*Pod) EmptyNode {
	info := framework.NewNodeInfo()
	info.SetNode(node)
	for _, pod := range pods {
		info.AddPodInfo(pod.info)
	}
	return EmptyNode{info, map[uint64]error{}}
}

// EmptyAs describes nodes that are like the given one, and start with this one's
// DaemonSet pods and static pods.
func (n *Node) EmptyAs(node *corev1.Node) EmptyNode {
	shape := NewEmptyNode(node, nil)
	for _, pod := range n.info.Pods {
		if !cluster.IsWorkloadPod(pod.GetPod()) {
			shape.info.AddPodInfo(pod)
		}
	}
	return shape
}

// CheckEmptyNode says why the resources, taints or labels of a shape rule the pod out,
// whatever else goes on in the cluster. It is nil if they do not.
func (v *Snapshot) CheckEmptyNode(pod *Pod, shape EmptyNode) error {
	objection, known := shape.misfits[pod.class]
	if !known {
		objection = v.misfit(pod, shape.info)
		shape.misfits[pod.class] = objection
	}
	return objection
}

func (v *Snapshot) misfit(pod *Pod, node *framework.NodeInfo) error {
	check, known := v.shapeChecks[pod.class]
	if !known {
		check = v.preFilter(v.shapeFilters, pod, excerpt{})
		v.shapeChecks[pod.class] = check
	}
	return reasons(check.filter(v.ctx, pod, node))
}
