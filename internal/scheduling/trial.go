package scheduling

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/nodeweir/nodeweir/internal/cluster"
)

// seating is a pod that was put on a node in a trial.
type seating struct {
	pod  *Pod
	node *Node
}

// mark is how much had been tried out at some time.
type mark struct{ nodes, seated, undo int }

func (v *Snapshot) mark() mark { return mark{len(v.nodes), len(v.seated), len(v.undo)} }

// Fork runs a trial and then takes back all that it did.
func (v *Snapshot) Fork(trial func()) {
	v.trial++
	defer v.revert(v.mark())
	trial()
}

func (v *Snapshot) revert(to mark) {
	for _, seat := range v.seated[to.seated:] {
		v.countSeated(seat, -1)
	}
	for _, undo := range slices.Backward(v.undo[to.undo:]) {
		undo()
	}
	for _, n := range v.nodes[to.nodes:] {
		delete(v.byName, n.Name)
	}
	v.nodes = slices.Delete(v.nodes, to.nodes, len(v.nodes))
	v.seated, v.undo = v.seated[:to.seated], v.undo[:to.undo]
	v.trial++
	v.search, v.groupings = nil, nil
}

// AddNode adds a node that Named has made, with the pods that it would start
// with. It is taken to have the CSI drivers of the named real node, if any.
// Nodes may share a name while no pod's rules tell hosts apart.
func (v *Snapshot) AddNode(node *corev1.Node, pods []*Pod, storageLike string) *Node {
	n := &Node{info: framework.NewNodeInfo(), storageLike: storageLike, trial: v.trial}
	n.info.SetNode(node)
	n.info.Pods = slices.Grow(n.info.Pods, len(pods)+1)
	n.refresh()
	v.nodes = append(v.nodes, n)
	v.byName[node.Name] = n
	v.place(n, pods...)

	repels := len(n.info.PodsWithRequiredAntiAffinity) > 0
	if s := v.search; s != nil && (s.rules.topological() || repels) {
		s.expire()
	}
	return n
}

// UpdateNode supposes that a node had become another of the same name, with more
// pods, and with the CSI drivers of the named node if that has more.
func (v *Snapshot) UpdateNode(n *Node, node *corev1.Node, pods []*Pod, storageLike string) {
	v.own(n)
	n.info.SetNode(node)
	n.storageLike = storageLike
	n.refresh()
	v.place(n, pods...)
	v.search, v.groupings = nil, nil
}

// AssumePod puts a pod on a node, whether or not it fits.
func (v *Snapshot) AssumePod(pod *Pod, n *Node) {
	v.place(n, pod)
	v.search = nil
}

// RemoveWorkload supposes that the workload bound to a node had been evicted, and
// returns it. A pod that stayed would stand in the way of its own replacement,
// by its anti-affinity, its spread or a volume that only one pod may mount.
func (v *Snapshot) RemoveWorkload(n *Node) []*corev1.Pod {
	var evicted []*corev1.Pod
	info := framework.NewNodeInfo()
	info.SetNode(n.Node)
	for _, held := range n.info.Pods {
		if pod := held.GetPod(); pod.Spec.NodeName != "" && cluster.IsWorkloadPod(pod) {
			evicted = append(evicted, pod)
			v.useClaims(pod, -1)
		} else {
			info.AddPodInfo(held)
		}
	}
	v.undo = append(v.undo, func() {
		for _, pod := range evicted {
			v.useClaims(pod, 1)
		}
	})
	v.own(n)
	n.info, n.vacated, v.search = info, true, nil
	n.refresh()
	return slices.Clone(evicted)
}

// own lets the present trial change a node, by saving it as it was.
func (v *Snapshot) own(n *Node) {
	if n.trial == v.trial {
		return
	}
	before := *n
	v.undo = append(v.undo, func() { *n = before })
	n.info, n.trial = n.info.SnapshotConcrete(), v.trial
}

func (v *Snapshot) place(n *Node, pods ...*Pod) {
	v.own(n)
	for _, pod := range pods {
		n.info.AddPodInfo(pod.info)
		v.seated = append(v.seated, seating{pod, n})
		v.countSeated(seating{pod, n}, 1)
	}
	n.measure()
}

func (v *Snapshot) countSeated(seat seating, sign int) {
	v.useClaims(seat.pod.Pod, sign)
	v.repellers.count(seat.node, seat.pod.shuns, sign)
}
