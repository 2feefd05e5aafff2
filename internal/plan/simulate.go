package plan

import (
	"math/rand/v2"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// nodeCounts is a scale-up: the number of new nodes of each node type.
type nodeCounts []int

// A scenario is one way in which things may go once new nodes are ordered. Instances that
// are ordered together boot seconds apart and in no fixed order, and the scheduler's
// queue changes as pods are retried and backed off.
type scenario int

const (
	// asPlanned has the fixed nodes arrive, and then the new ones in the order of model.pools.
	asPlanned scenario = iota
	nodesReversed
	allAtOnce
	// queueReversed and bothReversed are the first two with the pods in reverse.
	queueReversed
	bothReversed
	// The last two scenarios have no name. They shuffle the nodes.
	scenarioCount = bothReversed + 3
)

// maxAllAtOnceSteps bounds pods times nodes for allAtOnce, which looks at every node for every pod.
const maxAllAtOnceSteps = 20_000

// simulateScenario returns the pods that a scale-up leaves pending in a scenario.
func (m *model) simulateScenario(counts nodeCounts, sc scenario) *pendingCounts {
	if sc == queueReversed || sc == bothReversed {
		slices.Reverse(m.queue)
		defer slices.Reverse(m.queue)
		left := m.simulateScenario(counts, sc-queueReversed)
		slices.Reverse(left.counts)
		left.first = 0
		return left
	}
	nodes := m.nodesInArrivalOrder(counts)
	switch {
	case m.podsCreatedLast:
		return m.simulateAllAtOnce(nodes)
	case sc == asPlanned:
	case sc == nodesReversed:
		slices.Reverse(nodes)
	case sc == allAtOnce && len(nodes)*len(m.pods) <= maxAllAtOnceSteps:
		return m.simulateAllAtOnce(nodes)
	default:
		rand.New(rand.NewPCG(uint64(sc), 0)).Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	}
	return m.simulateOneByOne(nodes, nil)
}

// nodesInArrivalOrder lists the fixed nodes and the new ones, as planned. The result is valid until the next call.
func (m *model) nodesInArrivalOrder(counts nodeCounts) []modelNode {
	s := &m.scratch
	s.nodes = append(s.nodes[:0], m.fixedNodes...)
	for _, i := range m.pools {
		for range counts[i] {
			s.nodes = append(s.nodes, modelNode{nodeType: i, free: m.nodeTypes[i].free})
		}
	}
	return s.nodes
}

// simulateAllAtOnce has all the nodes ready before the scheduler retries. It then puts
// each pod on the emptiest node that fits (NodeResourcesFit's LeastAllocated strategy).
func (m *model) simulateAllAtOnce(nodes []modelNode) *pendingCounts {
	m.setPerNodeLimits(nodes)
	left, s, width := m.allPending(), &m.scratch, len(m.resources)
	s.allFree, s.placed = s.allFree[:0], s.placed[:0]
	for _, node := range nodes {
		s.allFree = append(s.allFree, node.free...)
	}
	cpu, memory := slices.Index(m.resources, corev1.ResourceCPU), slices.Index(m.resources, corev1.ResourceMemory)
	for i, r := range m.queue {
		for ; left.counts[i] > 0; left.counts[i]-- {
			best, bestScore := -1, -1.0
			for n, node := range nodes {
				free, nt := s.allFree[n*width:][:width], m.nodeTypes[node.nodeType]
				if !r.fits[node.nodeType] || r.request.timesFitting(free, 1) == 0 {
					continue
				}
				score := float64(free[cpu]-r.request[cpu])/nt.cpu + float64(free[memory]-r.request[memory])/nt.memory
				if score > bestScore && (r.workload == 0 || countEqual(s.placed, placement{r.workload, n}) < s.limits[r.index]) {
					best, bestScore = n, score
				}
			}
			if m.steps += len(nodes); best < 0 {
				break
			}
			if r.request.subtractFrom(s.allFree[best*width:], 1); r.workload != 0 {
				s.placed = append(s.placed, placement{r.workload, best})
			}
		}
	}
	left.remove(nil)
	return left
}

// placement is a pod of a workload with host rules, on the node with an index.
type placement struct{ workload, node int }

func countEqual(all []placement, wanted placement) (n int) {
	for _, p := range all {
		if p == wanted {
			n++
		}
	}
	return n
}

// scratch is memory that simulations reuse.
type scratch struct {
	nodes []modelNode
	free  vector
	// onNode and limits are by shape.
	onNode, limits []int
	taken          []podsOfRun
	// allFree has the free resources of each node in turn.
	allFree vector
	placed  []placement
}

// podsOfRun is pods of one run that a node takes.
type podsOfRun struct{ run, count int }

// pendingCounts counts the pods that are left of each run. All runs before first are empty.
type pendingCounts struct {
	counts []int
	first  int
}

func (m *model) allPending() *pendingCounts {
	p := &pendingCounts{counts: make([]int, len(m.queue))}
	for i, r := range m.queue {
		p.counts[i] = len(r.pods)
	}
	return p
}

func (p *pendingCounts) done() bool { return p.first == len(p.counts) }

func (p *pendingCounts) remove(all []podsOfRun) {
	for _, t := range all {
		p.counts[t.run] -= t.count
	}
	for !p.done() && p.counts[p.first] == 0 {
		p.first++
	}
}

// simulateOneByOne returns the pods that are left once the nodes have arrived one by one.
// It tells assign, if given, the index of each pod's node.
//
// When a node becomes ready, the scheduler retries the pending pods in the order of its
// queue, and that node is the only one with room. So each takes the first pods that fit.
func (m *model) simulateOneByOne(nodes []modelNode, assign func(node, pod int)) *pendingCounts {
	m.setPerNodeLimits(nodes)
	left := m.allPending()
	for i, node := range nodes {
		if left.done() {
			break
		}
		taken := m.podsThatFit(node, left)
		for _, t := range taken {
			if pods := m.queue[t.run].pods; assign != nil {
				for _, pod := range pods[len(pods)-left.counts[t.run]:][:t.count] {
					assign(i, pod)
				}
			}
		}
		left.remove(taken)
	}
	return left
}

// setPerNodeLimits finds how many pods of each shape a node may take. Under a spread over
// hosts, the smallest node limits the others.
func (m *model) setPerNodeLimits(nodes []modelNode) {
	m.scratch.limits = m.scratch.limits[:0]
	for _, shape := range m.shapes {
		limit := shape.perNode
		if shape.skew > 0 {
			for i, node := range nodes {
				if shape.fits[node.nodeType] && (i == 0 || node.nodeType != nodes[i-1].nodeType) {
					limit = min(limit, shape.request.timesFitting(node.free, limit)+shape.skew)
				}
			}
			m.steps += len(nodes)
		}
		m.scratch.limits = append(m.scratch.limits, limit)
	}
}

// podsThatFit returns the pods that one node would take. The result is valid until the next call.
func (m *model) podsThatFit(node modelNode, left *pendingCounts) []podsOfRun {
	s := &m.scratch
	s.free, s.taken = append(s.free[:0], node.free...), s.taken[:0]
	if s.onNode == nil {
		s.onNode = make([]int, len(m.shapes))
	}
	i := left.first
	for ; i < len(m.queue); i++ {
		shape := m.queue[i].podShape
		if left.counts[i] == 0 || !shape.fits[node.nodeType] {
			continue
		}
		count := shape.request.timesFitting(s.free, min(left.counts[i], s.limits[shape.index]-s.onNode[shape.index]))
		if count == 0 {
			continue
		}
		shape.request.subtractFrom(s.free, count)
		s.onNode[shape.index] += count
		if s.taken = append(s.taken, podsOfRun{i, count}); m.smallestRequest.timesFitting(s.free, 1) == 0 {
			break
		}
	}
	for _, t := range s.taken {
		s.onNode[m.queue[t.run].index] = 0
	}
	m.steps += 1 + i - left.first
	return s.taken
}
