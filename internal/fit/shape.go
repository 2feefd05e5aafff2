package fit

import (
	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// Shape is a kind of node, outside any cluster.
type Shape struct {
	info *framework.NodeInfo
}

// NewShape describes the nodes that are like this one and start with the pods.
func NewShape(node *corev1.Node, pods []*Pod) Shape {
	info := framework.NewNodeInfo()
	info.SetNode(node)
	for _, pod := range pods {
		info.AddPodInfo(pod.info)
	}
	return Shape{info}
}

type shapeCheck struct {
	class   uint64
	state   fwk.CycleState
	refusal *fwk.Status
}

// Misfit says why the resources, taints or labels of a shape rule the pod out,
// whatever else goes on in the cluster. It is nil if they do not.
func (v *View) Misfit(pod *Pod, shape Shape) error {
	if v.shape == nil || v.shape.class != pod.class {
		v.shape = &shapeCheck{class: pod.class, state: framework.NewCycleState()}
		_, v.shape.refusal, _ = v.shapeFilters.RunPreFilterPlugins(v.ctx, v.shape.state, pod.Pod)
	}
	if !v.shape.refusal.IsSuccess() {
		return reasons(v.shape.refusal)
	}
	return reasons(v.shapeFilters.RunFilterPlugins(v.ctx, v.shape.state, pod.Pod, shape.info))
}
