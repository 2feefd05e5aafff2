package plan

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/scheduling"
)

// taintWeight outweighs all free room, as a PreferNoSchedule taint does in the scheduler's scores.
const taintWeight = 3

// PlaceEvicted is Place for pods that are created while several nodes have room, as in
// a drain. The scheduler does not pack those: its scores favour empty nodes, and spread a
// workload's replicas. The emptiest nodes are the likeliest, and so are scored first.
func PlaceEvicted(snapshot *scheduling.Snapshot, pods []*scheduling.Pod, nodes []*scheduling.Node) []*scheduling.Node {
	type scored struct {
		node  *scheduling.Node
		score float64
	}
	var withRoom []scored
	return placeWithRetries(pods, func(pod *scheduling.Pod) *scheduling.Node {
		if snapshot.ContextDone() {
			return nil
		}
		withRoom = withRoom[:0]
		for _, n := range nodes {
			if !n.LacksRoomFor(pod) {
				left := func(name corev1.ResourceName) float64 {
					return float64(n.Free(name)-pod.Request(name)) / float64(max(1, n.Allocatable(name)))
				}
				score := left(corev1.ResourceCPU) + left(corev1.ResourceMemory)
				if slices.ContainsFunc(n.Spec.Taints, func(taint corev1.Taint) bool { return !cluster.BlocksScheduling(taint) }) {
					score -= taintWeight
				}
				withRoom = append(withRoom, scored{n, score})
			}
		}
		slices.SortStableFunc(withRoom, func(a, b scored) int { return cmp.Compare(b.score, a.score) })
		emptiestFirst := make([]*scheduling.Node, len(withRoom))
		for i, s := range withRoom {
			emptiestFirst[i] = s.node
		}
		return snapshot.ScheduleByScore(pod, emptiestFirst)
	})
}

// RecreatedPods returns the pods that controllers would create if a node's pods were evicted,
// the largest first. Names break ties, and not classes, whose order differs between processes:
// a forecast must drain a node as the server will.
func RecreatedPods(onNode []*corev1.Pod) []*scheduling.Pod {
	var pods []*scheduling.Pod
	for _, pod := range onNode {
		// A terminating pod has already been recreated, except by a StatefulSet, which waits for it to be gone.
		owner := metav1.GetControllerOfNoCopy(pod)
		if cluster.IsWorkloadPod(pod) && (pod.DeletionTimestamp == nil || owner != nil && owner.Kind == "StatefulSet") {
			pods = append(pods, scheduling.NewPod(pod))
		}
	}
	slices.SortFunc(pods, func(a, b *scheduling.Pod) int {
		return cmp.Or(cmp.Compare(b.Size(), a.Size()), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return pods
}

// PlaceCompeting places the pods that get free room before those of a new drain: pending
// ones, and those of nodes that are being drained. It returns the node of each pod that found one.
func PlaceCompeting(snapshot *scheduling.Snapshot, nodes *scheduling.NodeSet) (used []*scheduling.Node) {
	var competing []*scheduling.Pod
	for node := range snapshot.Nodes() {
		if cluster.IsBeingRemoved(node.Node) {
			competing = append(competing, RecreatedPods(snapshot.RemoveWorkload(node))...)
		}
	}
	for pod := range snapshot.Pending() {
		if nominatedNode, nominated := snapshot.Node(pod.Status.NominatedNodeName); nominated {
			snapshot.AssumePod(pod, nominatedNode)
			used = append(used, nominatedNode)
		} else if pod.InSchedulingQueue() && !cluster.IsExpendable(pod.Pod) {
			competing = append(competing, pod)
		}
	}
	slices.SortFunc(competing, scheduling.LargestFirst)
	return append(used, slices.DeleteFunc(Place(snapshot, competing, nodes), func(n *scheduling.Node) bool { return n == nil })...)
}
