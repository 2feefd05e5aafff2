package plan

import (
	"math/rand/v2"
	"slices"
)

// fleet counts the new nodes of each kind.
type fleet []int

// arrivalOrder is one order in which a fleet's nodes may become ready. Instances that
// are ordered together boot seconds apart, and in no fixed order.
type arrivalOrder int

const (
	// plannedOrder is the upcoming nodes, and then the new ones in the order of model.pools.
	plannedOrder arrivalOrder = iota
	reversedOrder
	// The others are shuffles.
	arrivalOrders = 5
)

func (m *model) arrivals(f fleet, order arrivalOrder) []modelNode {
	nodes := append(m.scratch.nodes[:0], m.upcoming...)
	for _, i := range m.pools {
		for range f[i] {
			nodes = append(nodes, modelNode{kind: i, free: m.kinds[i].free})
		}
	}
	switch order {
	case plannedOrder:
	case reversedOrder:
		slices.Reverse(nodes)
	default:
		rand.New(rand.NewPCG(uint64(order), 0)).Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	}
	m.scratch.nodes = nodes
	return nodes
}

// scratch is memory that simulations reuse.
type scratch struct {
	nodes []modelNode
	free  vector
	// onNode and limits are by group.
	onNode, limits []int
	taken          []taken
}

// taken is pods of one run that a node takes.
type taken struct{ run, count int }

// pending counts the pods that are left of each run. All runs before first are empty.
type pending struct {
	counts []int
	first  int
}

func (m *model) allPending() *pending {
	p := &pending{counts: make([]int, len(m.queue))}
	for i, r := range m.queue {
		p.counts[i] = len(r.pods)
	}
	return p
}

func (p *pending) done() bool { return p.first == len(p.counts) }

func (p *pending) remove(all []taken) {
	for _, t := range all {
		p.counts[t.run] -= t.count
	}
	for !p.done() && p.counts[p.first] == 0 {
		p.first++
	}
}

// simulate returns the pods that are left once the nodes have arrived one by one.
// It tells assign, if given, the index of each pod's node.
//
// When a node becomes ready, the scheduler retries the pending pods in the order of its
// queue, and that node is the only one with room. So each takes the first pods that fit.
func (m *model) simulate(nodes []modelNode, assign func(node, pod int)) *pending {
	m.setLimits(nodes)
	left := m.allPending()
	for i, node := range nodes {
		if left.done() {
			break
		}
		taken := m.fill(node, left)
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

// setLimits finds how many pods of each group a node may take. Under a spread over
// hosts, the smallest node limits the others.
func (m *model) setLimits(nodes []modelNode) {
	m.scratch.limits = m.scratch.limits[:0]
	for _, g := range m.groups {
		limit := g.perNode
		if g.skew > 0 {
			for i, node := range nodes {
				if g.fits[node.kind] && (i == 0 || node.kind != nodes[i-1].kind) {
					limit = min(limit, g.request.times(node.free, limit)+g.skew)
				}
			}
			m.steps += len(nodes)
		}
		m.scratch.limits = append(m.scratch.limits, limit)
	}
}

// fill returns the pods that one node would take. The result is valid until the next call.
func (m *model) fill(node modelNode, left *pending) []taken {
	s := &m.scratch
	s.free, s.taken = append(s.free[:0], node.free...), s.taken[:0]
	if s.onNode == nil {
		s.onNode = make([]int, len(m.groups))
	}
	i := left.first
	for ; i < len(m.queue); i++ {
		g := m.queue[i].group
		if left.counts[i] == 0 || !g.fits[node.kind] {
			continue
		}
		count := g.request.times(s.free, min(left.counts[i], s.limits[g.index]-s.onNode[g.index]))
		if count == 0 {
			continue
		}
		for r, amount := range g.request {
			s.free[r] -= amount * int64(count)
		}
		s.onNode[g.index] += count
		if s.taken = append(s.taken, taken{i, count}); m.smallest.times(s.free, 1) == 0 {
			break
		}
	}
	for _, t := range s.taken {
		s.onNode[m.queue[t.run].index] = 0
	}
	m.steps += 1 + i - left.first
	return s.taken
}
