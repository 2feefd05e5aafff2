package scheduling

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/nodeweir/nodeweir/internal/cluster"
)

const (
	// maxScored is how many nodes are compared for one pod. In a large cluster the scheduler
	// compares only a sample too (percentageOfNodesToScore).
	maxScored = 48
	// maxSpreadReplicas is the largest workload whose spread is scored. The score is relative to the
	// replicas in the fullest zone, so in a larger one it hardly differs between nodes.
	maxSpreadReplicas = 300
)

// ScheduleByScore places the pod on the given node that passes the scheduler's filters and has the
// best default score. It returns that node, or nil. Only maxScored nodes are compared, so the
// likeliest should come first.
func (snap *Snapshot) ScheduleByScore(pod *Pod, nodes []*Node) *Node {
	if snap.ContextDone() {
		return nil
	}
	if snap.skipsScores {
		return snap.Schedule(pod, NewNodeSet(nodes...))
	}
	state := snap.preFilterOnRelevantNodes(pod, &search{rules: pod.rules})
	fits := func(n *Node) bool { return !n.LacksRoomFor(pod) && state.filter(snap.ctx, pod, n.info).IsSuccess() }
	first := slices.IndexFunc(nodes, fits)
	if first < 0 {
		return nil
	}
	feasible := []*Node{nodes[first]}
	for _, n := range nodes[first+1 : min(len(nodes), first+maxScored)] {
		if fits(n) {
			feasible = append(feasible, n)
		}
	}
	best, choices := feasible[0], len(feasible)
	if choices > 1 {
		// Scores are relative to those of all feasible nodes, so nodes that may not be chosen count too.
		for _, n := range snap.othersWithRoom(pod, nodes) {
			if fits(n) {
				feasible = append(feasible, n)
			}
		}
		if scores := snap.score(pod, feasible); scores != nil {
			best = feasible[snap.highest(scores[:choices])]
		}
	}
	snap.AssumePod(pod, best)
	return best
}

// A TieBreaker chooses one of several nodes with the same score, by its index. The scheduler does so at random.
type TieBreaker func(nodes int) int

// BreakTiesWith applies to ScheduleByScore until this use of the snapshot ends. With nil, the first node wins.
func (snap *Snapshot) BreakTiesWith(choose TieBreaker) { snap.tieBreaker = choose }

// SkipScores makes ScheduleByScore take the first node that fits, until this use of the snapshot ends.
// That is several times faster.
func (snap *Snapshot) SkipScores() { snap.skipsScores = true }

// highest returns the index of the best score.
func (snap *Snapshot) highest(scores []int64) int {
	var tied []int
	top := slices.Max(scores)
	for i, score := range scores {
		if score == top {
			tied = append(tied, i)
		}
	}
	if len(tied) == 1 || snap.tieBreaker == nil {
		return tied[0]
	}
	return tied[snap.tieBreaker(len(tied))]
}

// othersWithRoom returns usable nodes besides the given ones, until there are maxScored in all.
func (snap *Snapshot) othersWithRoom(pod *Pod, nodes []*Node) (others []*Node) {
	if len(nodes) >= maxScored {
		return nil
	}
	given := sets.New(nodes...)
	for _, n := range snap.nodes {
		if len(nodes)+len(others) < maxScored && n.usable && !n.workloadRemoved && !n.LacksRoomFor(pod) && !given.Has(n) {
			others = append(others, n)
		}
	}
	return others
}

// score returns each node's total, or nil if a plugin cannot make sense of the pod.
func (snap *Snapshot) score(pod *Pod, nodes []*Node) []int64 {
	infos := make([]fwk.NodeInfo, len(nodes))
	for i, n := range nodes {
		infos[i] = n.info
	}
	replicas := snap.replicasOf(pod)
	// PodTopologySpread skips a cluster with no nodes.
	snap.preFilterInput = preFilterInput{nodes: append(replicas, &nodeWithPods{NodeInfo: nodes[0].info})}
	services, service := snap.factory.Core().V1().Services().Informer().GetStore(), serviceFor(pod, replicas)
	state := framework.NewCycleState()
	if services.Update(service) != nil || !snap.scorers.RunPreScorePlugins(snap.ctx, state, pod.Pod, infos).IsSuccess() {
		return nil
	}
	scores, status := snap.scorers.RunScorePlugins(snap.ctx, state, pod.Pod, infos)
	if !status.IsSuccess() {
		return nil
	}
	totals := make([]int64, len(scores))
	for i, score := range scores {
		totals[i] = score.TotalScore
	}
	return totals
}

// replicasOf returns one entry for each placed pod of the pod's controller: its node, with only
// that pod on it. Preferences about other pods are left out of the scores, since finding those
// pods would mean reading the whole cluster.
func (snap *Snapshot) replicasOf(pod *Pod) (nodes []fwk.NodeInfo) {
	owner := metav1.GetControllerOfNoCopy(pod.Pod)
	if owner == nil || snap.podCountByOwner[owner.UID] > maxSpreadReplicas {
		return nil
	}
	for replica := range snap.BoundPodsOf(owner.UID) {
		if n, found := snap.Node(replica.Spec.NodeName); found && (!n.workloadRemoved || !cluster.IsWorkloadPod(replica)) {
			nodes = append(nodes, &nodeWithPods{n.info, []fwk.PodInfo{&framework.PodInfo{Pod: replica}}})
		}
	}
	for _, assumed := range snap.assumed {
		if other := metav1.GetControllerOfNoCopy(assumed.pod.Pod); other != nil && other.UID == owner.UID {
			nodes = append(nodes, &nodeWithPods{assumed.node.info, []fwk.PodInfo{assumed.pod.info}})
		}
	}
	return nodes
}

// serviceFor makes up a Service that selects the pod's replicas, so that the scheduler's default
// spread applies. The scheduler builds that spread's selector from the pod's Services and controller
// (DefaultSelector in pkg/scheduler/framework/plugins/helper), which nodeweir does not watch. So
// this one uses the labels that all replicas share. That leaves out labels such as the zone, which
// the API server adds at binding.
func serviceFor(pod *Pod, replicas []fwk.NodeInfo) *corev1.Service {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: "replicas"}}
	if owner := metav1.GetControllerOfNoCopy(pod.Pod); len(replicas) > 0 && slices.Contains([]string{"ReplicaSet", "StatefulSet", "ReplicationController"}, owner.Kind) {
		service.Spec.Selector = maps.Clone(pod.Labels)
		maps.DeleteFunc(service.Spec.Selector, func(key, value string) bool {
			return slices.ContainsFunc(replicas, func(n fwk.NodeInfo) bool { return n.GetPods()[0].GetPod().Labels[key] != value })
		})
	}
	return service
}
