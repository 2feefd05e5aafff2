// Package plan works out which nodes to add so that some pods can run, at the least cost.
//
// Running the scheduler's filters is too slow to compare thousands of scale-ups, and
// arithmetic alone knows too few of a pod's rules. So Solve does both:
//
//  1. It asks the filters which nodes each pod may use, in which zone it must run and
//     how many of its replicas may share a node. That gives a model in plain numbers
//     (model.go, topology.go).
//  2. It searches that model for the cheapest scale-up (greedy.go, search.go). The scheduler will not
//     follow a plan, so a scale-up is judged by simulating how the scheduler would fill its
//     nodes (simulate.go), and not by the best packing that exists.
//     While the cluster grows, it may then swap a few nodes for larger ones (enlarge.go).
//  3. It adds all of its new nodes to the snapshot, and the real filters place every
//     pod (place.go). Pods that they reject go through these steps again.
package plan

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/internal/scheduling"
)

// Problem is what Solve is asked.
type Problem struct {
	// Pods are in the order in which the scheduler will try them.
	Pods []Pod
	// Ready are nodes that Place has already tried. They may still have room that a
	// spread rule or an affinity opens up once other pods are placed.
	Ready Nodes
	// Upcoming are nodes that are on their way, the soonest first. The nodes of one entry are alike.
	Upcoming []Nodes
	// Pools can add nodes. Of equally good pools, the earlier is used.
	Pools []Pool
	// GrowthBudget is how much cost the plan may add for larger nodes, which leave room for the next pods.
	GrowthBudget float64
}

// Pod is a pod to place.
type Pod struct {
	*scheduling.Pod
	// NeverTriggersScaleUp is set if the pod takes room in the plan, but is no reason to add a node.
	NeverTriggersScaleUp bool
}

// PodPredicate reports whether the pod with an index in Problem.Pods may use some nodes.
// Nil accepts every pod. The scheduler's filters apply as well.
type PodPredicate func(pod int) bool

func (f PodPredicate) accepts(pod int) bool { return f == nil || f(pod) }

// Nodes are nodes of the snapshot.
type Nodes struct {
	Nodes   []*scheduling.Node
	Accepts PodPredicate
}

// Pool is a source of new nodes. A pool with several zones has one for each, with the same ID and Max.
type Pool struct {
	ID       string
	Template *corev1.Node
	// DaemonPods are those that a new node starts with.
	DaemonPods []*scheduling.Pod
	// CSINodeName names a real node whose CSI drivers a new one will have, or is empty.
	CSINodeName string
	// Cost is that of one node, in any unit. It must be above zero.
	Cost float64
	// Max is how many nodes the pool may add, in all its zones together.
	Max     int
	Accepts PodPredicate
}

// Plan is Solve's answer.
type Plan struct {
	// NewNodes are sorted with the node that is best launched first at the front.
	NewNodes []*NewNode
	// Placements has one entry for each of Problem.Pods.
	Placements []Placement
	Cost       float64
	// EnlargedForGrowth is set if one of NewNodes is larger than its pods need, within the GrowthBudget.
	EnlargedForGrowth bool

	// model is the first round's, and nil if no new node was considered.
	model *model
}

// NewNode is a node to add.
type NewNode struct {
	Pool string
	// Zone is that of the template that the node was made from.
	Zone string
	// Pods are indexes into Problem.Pods.
	Pods []int
}

// Placement is where one pod goes. The zero value is nowhere.
type Placement struct {
	ReadyOrUpcoming *scheduling.Node
	New             *NewNode
}

// Solve plans the problem's pods, and leaves the snapshot as it found it. The same
// input gives the same plan. If the snapshot's context ends, the plan is valid but may
// leave pods without a place.
func Solve(snapshot *scheduling.Snapshot, problem Problem) Plan {
	if len(problem.Pods) == 0 {
		return Plan{}
	}
	var plan Plan
	// The model fixes a zone for each pod, although a pod may have a choice of zones.
	// So first see whether the nodes on their way are enough as they are.
	if len(problem.Upcoming) > 0 && slices.ContainsFunc(problem.Pods, Pod.HasTopologyRules) {
		snapshot.Fork(func() {
			s := newSolver(snapshot, problem)
			s.placeAnywhere()
			if !s.needsNodes() {
				plan = s.plan()
			}
		})
		if plan.Placements != nil {
			return plan
		}
	}
	// For a pod that spreads over both zones and hosts, the model first ignores the hosts' skew on existing
	// nodes, since an empty upcoming node would hide all the room on ready ones. If such a pod is left
	// unplaced, that room may be of no use to its workload, as when a full node has no replica. So the
	// plan is made again with the skew checked, for just those workloads that gain by it.
	plan, unplaced := planInRounds(snapshot, problem, nil /* checkHostSkew */)
	workloads := sets.New[string]()
	for _, pod := range unplaced {
		if hostSkew(pod) > 0 && slices.ContainsFunc(pod.TopologyKeys(), isWiderThanHost) {
			workloads.Insert(workloadKey(pod))
		}
	}
	for workloads.Len() > 0 && !snapshot.ContextDone() {
		checked, left := planInRounds(snapshot, problem, workloads)
		before, after, tried := countByWorkload(unplaced), countByWorkload(left), workloads.Len()
		maps.DeleteFunc(workloads, func(workload string, _ sets.Empty) bool { return after[workload] >= before[workload] })
		if workloads.Len() == tried {
			if len(left) < len(unplaced) {
				return checked
			}
			break
		}
	}
	return plan
}

func countByWorkload(pods []*scheduling.Pod) map[string]int {
	counts := map[string]int{}
	for _, pod := range pods {
		counts[workloadKey(pod)]++
	}
	return counts
}

// planInRounds also returns the pods that need a node and have no place.
func planInRounds(snapshot *scheduling.Snapshot, problem Problem, checkHostSkew sets.Set[string]) (plan Plan, unplaced []*scheduling.Pod) {
	snapshot.Fork(func() {
		s := newSolver(snapshot, problem)
		s.checkHostSkew = checkHostSkew
		first := s.planRound(problem.Upcoming)
		// Later rounds plan only new nodes, since the filters have already tried the upcoming ones.
		for left := len(problem.Pods); s.needsNodes() && s.unplacedCount() < left; {
			left = s.unplacedCount()
			s.planRound(nil)
		}
		plan = s.plan()
		plan.model = first
	})
	for i, pod := range problem.Pods {
		if plan.Placements[i] == (Placement{}) && !pod.NeverTriggersScaleUp {
			unplaced = append(unplaced, pod.Pod)
		}
	}
	return plan, unplaced
}

// Count is how many nodes of a pool the plan adds.
func (p Plan) Count(poolID string) int {
	count := 0
	for _, node := range p.NewNodes {
		if node.Pool == poolID {
			count++
		}
	}
	return count
}

// CountIfPoolTakesAll estimates how many nodes of a pool are needed if it takes every pod that it
// can. It is for a caller that does not get to choose the pool. The filters have not
// checked this count.
func (p Plan) CountIfPoolTakesAll(poolID string) int {
	if p.model == nil {
		return 0
	}
	return p.model.countIfPoolTakesAll(poolID)
}
