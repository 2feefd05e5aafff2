package plan

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/internal/scheduling"
)

// Place puts pods on nodes, in order, and returns the node of each, or nil. The pods
// stay in the snapshot. As the scheduler does, it tries a rejected pod again once
// others are placed, since that can satisfy a spread rule or an affinity.
func Place(snapshot *scheduling.Snapshot, pods []*scheduling.Pod, nodes *scheduling.NodeSet) []*scheduling.Node {
	return placeWithRetries(pods, func(pod *scheduling.Pod) *scheduling.Node { return snapshot.Schedule(pod, nodes) })
}

func placeWithRetries(pods []*scheduling.Pod, schedule func(*scheduling.Pod) *scheduling.Node) []*scheduling.Node {
	placed := make([]*scheduling.Node, len(pods))
	for retry, placedAny := false, true; placedAny; retry = true {
		placedAny = false
		for i, pod := range pods {
			if placed[i] == nil && (!retry || pod.HasTopologyRules()) {
				placed[i] = schedule(pod)
				placedAny = placedAny || placed[i] != nil
			}
		}
	}
	return placed
}

// solver is the state of one Solve. It is used inside a fork of the snapshot.
type solver struct {
	snapshot *scheduling.Snapshot
	Problem
	classes []*podClass
	// placed has the node of each pod, or nil.
	placed []*scheduling.Node
	// added are the new nodes so far.
	added []addedNode
	// nodesNamed counts the nodes that were made from templates, which each need a name.
	nodesNamed int
	// podsSpread counts the pods that spreadOver has placed.
	podsSpread int
	// checkHostSkew has the workloads, by workloadKey, for which chooseDomains counts the room on an
	// existing node only as far as their spread over hosts allows.
	checkHostSkew sets.Set[string]
	// growthBudgetSpent is the part of the GrowthBudget that is used.
	growthBudgetSpent float64
}

type addedNode struct {
	*scheduling.Node
	pool     int
	enlarged bool
}

// podClass is pods that neither the scheduler's filters nor the problem's predicates can tell apart.
type podClass struct {
	pod *scheduling.Pod
	// first is the class's first pod, and unplaced are those that have no node yet. Both index Problem.Pods.
	first    int
	unplaced []int
}

func newSolver(snapshot *scheduling.Snapshot, problem Problem) *solver {
	s := &solver{snapshot: snapshot, Problem: problem, placed: make([]*scheduling.Node, len(problem.Pods))}
	s.Pools = slices.Clone(s.Pools)
	type key struct {
		class    uint64
		accepted string
	}
	byKey := map[key]*podClass{}
	var accepted []byte
	for i, pod := range s.Pods {
		accepted = appendBool(accepted[:0], s.Ready.Accepts.accepts(i))
		for _, nodes := range s.Upcoming {
			accepted = appendBool(accepted, nodes.Accepts.accepts(i))
		}
		for _, pool := range s.Pools {
			accepted = appendBool(accepted, pool.Accepts.accepts(i))
		}
		k := key{pod.Class(), string(accepted)}
		if byKey[k] == nil {
			byKey[k] = &podClass{pod: pod.Pod, first: i}
			s.classes = append(s.classes, byKey[k])
		}
		byKey[k].unplaced = append(byKey[k].unplaced, i)
	}
	return s
}

func appendBool(key []byte, b bool) []byte {
	if b {
		return append(key, 1)
	}
	return append(key, 0)
}

func (s *solver) unplacedCount() int {
	count := 0
	for _, class := range s.classes {
		count += len(class.unplaced)
	}
	return count
}

func (s *solver) needsNodes() bool {
	return slices.ContainsFunc(s.classes, func(class *podClass) bool { return s.podsNeedingNodes(class) > 0 })
}

// podsNeedingNodes counts the unplaced pods of a class that may trigger a scale-up.
func (s *solver) podsNeedingNodes(class *podClass) (count int) {
	for _, pod := range class.unplaced {
		if !s.Pods[pod].NeverTriggersScaleUp {
			count++
		}
	}
	return count
}

func (s *solver) addNode(pool Pool) *scheduling.Node {
	s.nodesNamed++
	return s.snapshot.AddNode(scheduling.NodeFromTemplate(pool.Template, fmt.Sprint("planned-", s.nodesNamed)), pool.DaemonPods, pool.CSINodeName)
}

// planRound plans the unplaced pods on the upcoming nodes and on new ones, and places them.
func (s *solver) planRound(upcoming []Nodes) *model {
	m, assigned := s.buildModel(upcoming)
	// Plan.CountIfPoolTakesAll needs the whole queue again.
	defer m.setQueue(m.queue)
	counts := m.limitSpreadPods(m.search(), s.snapshot.ContextDone)
	s.growthBudgetSpent += m.enlarge(counts, s.GrowthBudget-s.growthBudgetSpent)
	nodes := m.nodesInArrivalOrder(counts)
	inSnapshot := make([]*scheduling.Node, len(nodes))
	for i, n := range nodes {
		if inSnapshot[i] = n.node; n.node == nil {
			pool := m.nodeTypes[n.nodeType].pool
			inSnapshot[i] = s.addNode(s.Pools[pool])
			s.added = append(s.added, addedNode{inSnapshot[i], pool, m.nodeTypes[n.nodeType].enlarged})
			for _, sameID := range m.nodeTypes[n.nodeType].samePool {
				s.Pools[m.nodeTypes[sameID].pool].Max--
			}
		}
	}
	m.simulateOneByOne(nodes, func(node, pod int) { assigned[pod] = inSnapshot[node] })
	s.placeAssigned(assigned)
	s.placeAnywhere()
	return m
}

// placeAssigned has the filters place the pods on the nodes that the model chose for
// them. Pods of one class may swap nodes, so that a spread rule is met at every step.
func (s *solver) placeAssigned(assigned []*scheduling.Node) {
	// A host spread goes first and may use any node, because a node that is full before
	// it has its share of the replicas limits all the others.
	for _, class := range s.classes {
		if hostSkew(class.pod) > 0 {
			s.placeClass(class, s.nodesFor(class))
		}
	}
	assignedNodes, slotsLeft := make([]*scheduling.NodeSet, len(s.classes)), make([]map[*scheduling.Node]int, len(s.classes))
	for i, class := range s.classes {
		assignedNodes[i], slotsLeft[i] = scheduling.NewNodeSet(), map[*scheduling.Node]int{}
		for _, pod := range class.unplaced {
			if node := assigned[pod]; node != nil {
				if slotsLeft[i][node]++; slotsLeft[i][node] == 1 {
					assignedNodes[i].Add(node)
				}
			}
		}
	}
	s.repeatWhilePodsArePlaced(func(i int, class *podClass) {
		for node := s.placeOne(class, assignedNodes[i]); node != nil; node = s.placeOne(class, assignedNodes[i]) {
			if slotsLeft[i][node]--; slotsLeft[i][node] == 0 {
				assignedNodes[i].Remove(node)
			}
		}
	})
}

// placeAnywhere puts the pods that are left on any node that takes them.
func (s *solver) placeAnywhere() {
	s.repeatWhilePodsArePlaced(func(_ int, class *podClass) { s.placeClass(class, s.nodesFor(class)) })
}

// repeatWhilePodsArePlaced calls place for each class with unplaced pods, and again for those
// with topology rules for as long as that places any pod.
func (s *solver) repeatWhilePodsArePlaced(place func(int, *podClass)) {
	for retry, placedAny := false, true; placedAny; retry = true {
		before := s.unplacedCount()
		for i, class := range s.classes {
			if len(class.unplaced) > 0 && (!retry || class.pod.HasTopologyRules()) {
				place(i, class)
			}
		}
		placedAny = s.unplacedCount() < before
	}
}

func (s *solver) placeClass(class *podClass, nodes []*scheduling.Node) {
	for set := scheduling.NewNodeSet(nodes...); s.placeOne(class, set) != nil; {
		continue
	}
}

func (s *solver) placeOne(class *podClass, nodes *scheduling.NodeSet) *scheduling.Node {
	if len(class.unplaced) == 0 {
		return nil
	}
	pod := class.unplaced[0]
	if s.placed[pod] = s.snapshot.Schedule(s.Pods[pod].Pod, nodes); s.placed[pod] != nil {
		class.unplaced = class.unplaced[1:]
	}
	return s.placed[pod]
}

// nodesFor lists the nodes that the problem lets a class use, and that have room for one of its pods.
func (s *solver) nodesFor(class *podClass) []*scheduling.Node {
	var nodes []*scheduling.Node
	add := func(more ...*scheduling.Node) {
		for _, n := range more {
			if !n.LacksRoomFor(class.pod) {
				nodes = append(nodes, n)
			}
		}
	}
	if class.pod.HasTopologyRules() && s.Ready.Accepts.accepts(class.first) {
		add(s.Ready.Nodes...)
	}
	for _, upcoming := range s.Upcoming {
		if upcoming.Accepts.accepts(class.first) {
			add(upcoming.Nodes...)
		}
	}
	for _, n := range s.added {
		if s.Pools[n.pool].Accepts.accepts(class.first) {
			add(n.Node)
		}
	}
	return nodes
}

// plan leaves out each new node that has no pod, or only pods with NeverTriggersScaleUp.
func (s *solver) plan() Plan {
	plan := Plan{Placements: make([]Placement, len(s.Pods))}
	podsOn := map[*scheduling.Node][]int{}
	for pod, node := range s.placed {
		podsOn[node] = append(podsOn[node], pod)
		plan.Placements[pod].ReadyOrUpcoming = node
	}
	for _, n := range s.added {
		var node *NewNode
		if slices.ContainsFunc(podsOn[n.Node], func(pod int) bool { return !s.Pods[pod].NeverTriggersScaleUp }) {
			node = &NewNode{Pool: s.Pools[n.pool].ID, Zone: n.Labels[corev1.LabelTopologyZone], Pods: podsOn[n.Node]}
			plan.NewNodes, plan.Cost = append(plan.NewNodes, node), plan.Cost+s.Pools[n.pool].Cost
			plan.EnlargedForGrowth = plan.EnlargedForGrowth || n.enlarged
		}
		for _, pod := range podsOn[n.Node] {
			plan.Placements[pod] = Placement{New: node}
		}
	}
	return plan
}
