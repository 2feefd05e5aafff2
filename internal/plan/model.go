package plan

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/scheduling"
)

// model is a problem in plain numbers. Resources are vectors, indexed as in resources.
type model struct {
	pods      []Pod
	resources []corev1.ResourceName
	// nodeTypes has one entry for each pool that can grow, and then those of the fixed nodes.
	nodeTypes []*nodeType
	// pools are the indexes of the pools' node types, in the planned order of arrival.
	pools []int
	// fixedNodes are there whichever nodes are added: the upcoming nodes of a Problem, or the
	// nodes of a ReplaceProblem that stay.
	fixedNodes []modelNode
	shapes     []*podShape
	// queue is the pods in the scheduler's order.
	queue []podRun
	// spreadOrder numbers the pods that have a domain, in an order in which the filters accept
	// them there. It is by pod, and zero for the others.
	spreadOrder []int
	// smallestRequest is the least that any pod requests of each resource.
	smallestRequest vector
	// podsCreatedLast is set if the pods are created only when all nodes are ready, as in a drain.
	podsCreatedLast bool

	// steps counts the work of simulations, which bounds the search.
	steps   int
	scratch scratch
}

type vector []int64

// nodeType is nodes that the filters treat alike: a pool's new nodes, or fixed nodes in one zone.
type nodeType struct {
	// example is one of the nodes. For a pool it is no longer in the snapshot.
	example *scheduling.Node
	// exampleSet has only the example, for the filters.
	exampleSet *scheduling.NodeSet
	accepts    PodPredicate
	free       vector
	// cpu and memory are allocatable.
	cpu, memory float64

	// The rest is set only for a pool. pool is its index in Problem.Pools.
	pool int
	id   string
	cost float64
	max  int
	// samePool has the node types of all the pool's zones, this one included. They share max.
	samePool []int
	// enlarged is set if it has taken the place of a smaller node.
	enlarged bool
}

// modelNode is one node of a simulation. node is nil for a new one.
type modelNode struct {
	nodeType int
	free     vector
	node     *scheduling.Node
}

// podShape is pods that are equal in the model.
type podShape struct {
	index   int
	request vector
	// fits has an entry for each node type.
	fits []bool
	hostRules
	// minShareCost is the least that a pod's share of a node can cost, and ownNodeCost the least
	// that a node for one pod can cost. Both are zero if no pool can take the pods.
	minShareCost, ownNodeCost float64
}

// podRun is consecutive pods of one shape, as indexes into Problem.Pods.
type podRun struct {
	*podShape
	pods []int
}

// buildModel describes the unplaced pods. Some may have room on a ready node, or on one from an
// earlier round. Those are left out of the model, and their nodes are returned by pod index.
func (s *solver) buildModel(upcoming []Nodes) (*model, []*scheduling.Node) {
	m := &model{pods: s.Pods, spreadOrder: make([]int, len(s.Pods))}
	classes := slices.DeleteFunc(slices.Clone(s.classes), func(class *podClass) bool { return len(class.unplaced) == 0 })
	examples := make([]*scheduling.Pod, len(classes))
	for i, class := range classes {
		examples[i] = class.pod
	}
	m.setResources(examples)

	fits := map[*podClass][]bool{}
	s.snapshot.Fork(func() {
		s.addNodeTypes(m, upcoming)
		for _, class := range classes {
			fits[class] = s.nodeTypesFor(m, class.pod.WithRules(func(string) bool { return false }), class.first)
		}
	})

	domains, assigned := s.chooseDomains(m, classes, fits)
	rulesByClass := s.findHostRules(m, classes, fits)
	shapeOf, byKey := make([]*podShape, len(s.Pods)), map[string]*podShape{}
	for _, class := range classes {
		for i, pod := range class.unplaced {
			switch {
			case assigned[pod] != nil:
			case i > 0 && shapeOf[class.unplaced[i-1]] != nil && domains[pod] == domains[class.unplaced[i-1]]:
				shapeOf[pod] = shapeOf[class.unplaced[i-1]]
			default:
				shapeOf[pod] = m.shapeFor(byKey, m.requestOf(class.pod), domains[pod].narrow(m, fits[class]), rulesByClass[class])
			}
		}
	}
	m.fillQueue(shapeOf)
	m.orderPools()
	return m, assigned
}

func (m *model) setResources(pods []*scheduling.Pod) {
	m.resources = []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory}
	for _, pod := range pods {
		m.resources = append(m.resources, pod.ResourceNames()...)
	}
	slices.Sort(m.resources)
	m.resources = slices.Compact(m.resources)
}

// nodeTypesFor reports, by node type, whether a pod with an index in Problem.Pods may use it.
func (s *solver) nodeTypesFor(m *model, pod *scheduling.Pod, index int) []bool {
	fits := make([]bool, len(m.nodeTypes))
	for i, nt := range m.nodeTypes {
		fits[i] = nt.accepts.accepts(index) && s.snapshot.FindNode(pod, nt.exampleSet) != nil
	}
	return fits
}

func (m *model) addNodeType(example *scheduling.Node, accepts PodPredicate) *nodeType {
	nt := &nodeType{
		example: example, exampleSet: scheduling.NewNodeSet(example), accepts: accepts, free: m.freeOn(example),
		cpu: float64(max(1, example.Allocatable(corev1.ResourceCPU))), memory: float64(max(1, example.Allocatable(corev1.ResourceMemory))),
	}
	m.nodeTypes = append(m.nodeTypes, nt)
	return nt
}

func (s *solver) addNodeTypes(m *model, upcoming []Nodes) {
	for i, pool := range s.Pools {
		if pool.Max > 0 {
			m.pools = append(m.pools, len(m.nodeTypes))
			nt := m.addNodeType(s.addNode(pool), pool.Accepts)
			nt.pool, nt.id, nt.cost, nt.max = i, pool.ID, pool.Cost, pool.Max
		}
	}
	byPool := map[string][]int{}
	for _, i := range m.pools {
		byPool[m.nodeTypes[i].id] = append(byPool[m.nodeTypes[i].id], i)
	}
	for _, i := range m.pools {
		m.nodeTypes[i].samePool = byPool[m.nodeTypes[i].id]
	}
	for _, nodes := range upcoming {
		byZone := map[string]int{}
		for _, node := range nodes.Nodes {
			zone := node.Labels[corev1.LabelTopologyZone]
			if _, known := byZone[zone]; !known {
				byZone[zone] = len(m.nodeTypes)
				m.addNodeType(node, nodes.Accepts)
			}
			m.fixedNodes = append(m.fixedNodes, modelNode{byZone[zone], m.freeOn(node), node})
		}
	}
}

// addsLeft is how many more nodes a node type's pool may add to a scale-up.
func (m *model) addsLeft(counts nodeCounts, nodeType int) int {
	left := m.nodeTypes[nodeType].max
	for _, i := range m.nodeTypes[nodeType].samePool {
		left -= counts[i]
	}
	return left
}

func (m *model) freeOn(node *scheduling.Node) vector {
	free := make(vector, len(m.resources))
	for i, name := range m.resources {
		free[i] = max(0, node.Free(name))
	}
	return free
}

func (m *model) requestOf(pod *scheduling.Pod) vector {
	request := make(vector, len(m.resources))
	for i, name := range m.resources {
		request[i] = pod.Request(name)
	}
	return request
}

func (m *model) shapeFor(byKey map[string]*podShape, request vector, fits []bool, rules hostRules) *podShape {
	key := binary.AppendVarint(nil, int64(rules.workload))
	for _, amount := range request {
		key = binary.AppendVarint(key, amount)
	}
	for _, fit := range fits {
		key = appendBool(key, fit)
	}
	if shape := byKey[string(key)]; shape != nil {
		return shape
	}
	shape := &podShape{index: len(m.shapes), request: request, fits: fits, hostRules: rules}
	for _, i := range m.pools {
		if nt := m.nodeTypes[i]; fits[i] {
			shareCost := nt.cost * shape.shareOf(nt.free)
			shape.minShareCost, shape.ownNodeCost = min(cmp.Or(shape.minShareCost, shareCost), shareCost), min(cmp.Or(shape.ownNodeCost, nt.cost), nt.cost)
		}
	}
	byKey[string(key)], m.shapes = shape, append(m.shapes, shape)
	return shape
}

// shareOf is the largest part of any of a node's resources that one pod takes.
func (shape *podShape) shareOf(free vector) float64 {
	share := 1 / float64(shape.perNode)
	for i, amount := range shape.request {
		if amount > 0 {
			share = max(share, float64(amount)/float64(free[i]))
		}
	}
	return share
}

// fillQueue leaves out the pods that no node can take.
func (m *model) fillQueue(shapeOf []*podShape) {
	var queue []podRun
	for pod, shape := range shapeOf {
		if shape != nil && slices.Contains(shape.fits, true) {
			queue = appendPod(queue, shape, pod)
		}
	}
	m.setQueue(queue)
}

func appendPod(queue []podRun, shape *podShape, pod int) []podRun {
	if last := len(queue) - 1; last >= 0 && queue[last].podShape == shape {
		queue[last].pods = append(queue[last].pods, pod)
		return queue
	}
	return append(queue, podRun{shape, []int{pod}})
}

func (m *model) setQueue(queue []podRun) {
	m.queue, m.smallestRequest = queue, slices.Repeat(vector{math.MaxInt64}, len(m.resources))
	for _, r := range queue {
		for i, amount := range r.request {
			m.smallestRequest[i] = min(m.smallestRequest[i], amount)
		}
	}
}

// orderPools drops the pools that take no pod, and puts first those that the fewest
// pods can use. If such a node came last, its pods would already have taken room that
// other pods need. Next come the more expensive nodes, which leaves small ones for the remainder.
func (m *model) orderPools() {
	fittingPods := make([]int, len(m.nodeTypes))
	for _, r := range m.queue {
		for _, i := range m.pools {
			if r.fits[i] {
				fittingPods[i] += len(r.pods)
			}
		}
	}
	m.pools = slices.DeleteFunc(m.pools, func(i int) bool { return fittingPods[i] == 0 })
	slices.SortStableFunc(m.pools, func(a, b int) int {
		return cmp.Or(cmp.Compare(fittingPods[a], fittingPods[b]), cmp.Compare(m.nodeTypes[b].cost, m.nodeTypes[a].cost))
	})
}

// timesFitting is how often the request fits in free, up to limit.
func (request vector) timesFitting(free vector, limit int) int {
	for i, amount := range request {
		if amount > free[i] {
			return 0
		}
		if limit > 1 && amount > 0 {
			limit = int(min(int64(limit), free[i]/amount))
		}
	}
	return limit
}

// subtractFrom subtracts the request from free, several times.
func (request vector) subtractFrom(free vector, times int) {
	for i, amount := range request {
		free[i] -= amount * int64(times)
	}
}
