package fit

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/nodeweir/nodeweir/internal/cluster"
)

// Vacate supposes that the workload bound to a node had been evicted, and
// returns it. A pod that stayed would stand in the way of its own replacement,
// by its anti-affinity, its spread or a volume that only one pod may mount.
func (v *View) Vacate(n *Node) []*corev1.Pod {
	var evicted []*corev1.Pod
	info := framework.NewNodeInfo()
	info.SetNode(n.Node)
	for _, held := range n.info.Pods {
		if pod := held.GetPod(); pod.Spec.NodeName != "" && cluster.Ordinary(pod) {
			evicted = append(evicted, pod)
			v.useClaims(pod, -1)
		} else {
			info.AddPodInfo(held)
		}
	}
	before := *n
	v.undo = append(v.undo, func() {
		for _, pod := range evicted {
			v.useClaims(pod, 1)
		}
		*n = before
	})
	n.set(info)
	n.vacated, v.search = true, nil
	return slices.Clone(evicted)
}
