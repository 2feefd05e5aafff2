package scheduling

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/nodeweir/nodeweir/internal/cluster"
)

// assumedPod is a pod that was placed in the snapshot, and is not bound in the cluster.
type assumedPod struct {
	pod  *Pod
	node *Node
}

// checkpoint is a state of the snapshot that revert can return to.
type checkpoint struct{ nodes, assumed, undo int }

func (snap *Snapshot) checkpoint() checkpoint {
	return checkpoint{len(snap.nodes), len(snap.assumed), len(snap.undo)}
}

// Fork calls try, and then undoes all that it changed. Forks may nest.
func (snap *Snapshot) Fork(try func()) {
	snap.forkID++
	defer snap.revert(snap.checkpoint())
	try()
}

func (snap *Snapshot) revert(to checkpoint) {
	for _, assumed := range snap.assumed[to.assumed:] {
		snap.countAssumed(assumed, -1)
	}
	for _, undo := range slices.Backward(snap.undo[to.undo:]) {
		undo()
	}
	for _, n := range snap.nodes[to.nodes:] {
		delete(snap.byName, n.Name)
	}
	snap.nodes = slices.Delete(snap.nodes, to.nodes, len(snap.nodes))
	snap.assumed, snap.undo = snap.assumed[:to.assumed], snap.undo[:to.undo]
	snap.forkID++
	snap.search, snap.groupsByFields = nil, nil
}

// AddNode adds a node from NodeFromTemplate, with the pods that it would start with. It gets
// the CSI drivers of the real node csiNodeName, if any. Added nodes may share a name as long
// as no pod's rules tell hosts apart.
func (snap *Snapshot) AddNode(node *corev1.Node, pods []*Pod, csiNodeName string) *Node {
	n := &Node{info: framework.NewNodeInfo(), csiNodeName: csiNodeName, forkID: snap.forkID}
	n.info.SetNode(node)
	n.info.Pods = slices.Grow(n.info.Pods, len(pods)+1)
	n.refresh()
	snap.nodes = append(snap.nodes, n)
	snap.byName[node.Name] = n
	snap.place(n, pods...)

	hasAntiAffinity := len(n.info.PodsWithRequiredAntiAffinity) > 0
	if s := snap.search; s != nil && (s.rules.hasTopology() || hasAntiAffinity) {
		s.invalidate()
	}
	return n
}

// UpdateNode replaces a node's object with another of the same name, and adds pods to it. It
// gets the CSI drivers of the real node csiNodeName, if that has more.
func (snap *Snapshot) UpdateNode(n *Node, node *corev1.Node, pods []*Pod, csiNodeName string) {
	snap.copyOnWrite(n)
	n.info.SetNode(node)
	n.csiNodeName = csiNodeName
	n.refresh()
	snap.place(n, pods...)
	snap.search, snap.groupsByFields = nil, nil
}

// AssumePod puts a pod on a node, whether or not it fits.
func (snap *Snapshot) AssumePod(pod *Pod, n *Node) {
	snap.place(n, pod)
	snap.search = nil
}

// RemoveWorkload takes the workload pods that are bound to a node out of the snapshot, as a
// drain would, and returns them. A pod that stayed could block the one that is recreated for it, by
// anti-affinity, spread, or a volume that only one pod may mount.
func (snap *Snapshot) RemoveWorkload(n *Node) []*corev1.Pod {
	var evicted []*corev1.Pod
	info := framework.NewNodeInfo()
	info.SetNode(n.Node)
	for _, podInfo := range n.info.Pods {
		if pod := podInfo.GetPod(); pod.Spec.NodeName != "" && cluster.IsWorkloadPod(pod) {
			evicted = append(evicted, pod)
			snap.countClaims(pod, -1)
		} else {
			info.AddPodInfo(podInfo)
		}
	}
	snap.undo = append(snap.undo, func() {
		for _, pod := range evicted {
			snap.countClaims(pod, 1)
		}
	})
	snap.copyOnWrite(n)
	n.info, n.workloadRemoved, snap.search = info, true, nil
	n.refresh()
	return slices.Clone(evicted)
}

// copyOnWrite lets the current fork change a node, by saving it for revert.
func (snap *Snapshot) copyOnWrite(n *Node) {
	if n.forkID == snap.forkID {
		return
	}
	before := *n
	snap.undo = append(snap.undo, func() { *n = before })
	n.info, n.forkID = n.info.SnapshotConcrete(), snap.forkID
}

func (snap *Snapshot) place(n *Node, pods ...*Pod) {
	snap.copyOnWrite(n)
	for _, pod := range pods {
		n.info.AddPodInfo(pod.info)
		snap.assumed = append(snap.assumed, assumedPod{pod, n})
		snap.countAssumed(assumedPod{pod, n}, 1)
	}
	n.updateFreeResources()
}

func (snap *Snapshot) countAssumed(assumed assumedPod, sign int) {
	snap.countClaims(assumed.pod.Pod, sign)
	snap.antiAffinity.count(assumed.node, assumed.pod.antiAffinity, sign)
}
