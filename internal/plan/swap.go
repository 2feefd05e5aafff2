package plan

import (
	"cmp"
	"slices"
)

// nodeCombination is a few nodes, as indexes of node types, and their sums.
type nodeCombination struct {
	nodeTypes []int
	cost      float64
	free      vector
}

// swap removes some nodes from a scale-up and adds others.
type swap struct{ remove, add *nodeCombination }

func (s swap) costChange() float64 { return s.add.cost - s.remove.cost }

func (s swap) applyTo(counts nodeCounts) nodeCounts {
	return s.add.addTo(s.remove.addTo(counts, -1), 1)
}

func (s *nodeCombination) addTo(counts nodeCounts, sign int) nodeCounts {
	for _, i := range s.nodeTypes {
		counts[i] += sign
	}
	return counts
}

// additions lists the choices of nodes that could join a scale-up, the cheapest first.
func (m *model) additions(counts nodeCounts) []*nodeCombination {
	additions := m.combinations(func(i int) int {
		// Of pools that are equal in the model, one is enough.
		if slices.ContainsFunc(m.pools[:slices.Index(m.pools, i)], func(j int) bool { return m.addsLeft(counts, j) >= maxSwap && m.equivalent(i, j) }) {
			return 0
		}
		return m.addsLeft(counts, i)
	})
	// Nodes in several zones of one pool may pass its maximum together.
	additions = slices.DeleteFunc(additions, func(add *nodeCombination) bool {
		add.addTo(counts, 1)
		defer add.addTo(counts, -1)
		return slices.ContainsFunc(add.nodeTypes, func(i int) bool { return m.addsLeft(counts, i) < 0 })
	})
	slices.SortStableFunc(additions, func(a, b *nodeCombination) int { return cmp.Compare(a.cost, b.cost) })
	return additions
}

// swaps lists the swaps that leave the scale-up cheaper than a limit and with enough
// resources in total, the cheapest first.
func (m *model) swaps(counts nodeCounts, limit float64) []swap {
	spare, additions := m.spare(counts), m.additions(counts)
	var swaps []swap
	for _, remove := range m.combinations(func(i int) int { return counts[i] }) {
		affordable := limit*(1-tolerance) - m.costOf(counts) + remove.cost
		for _, add := range additions {
			if m.steps++; add.cost >= affordable || m.steps > maxSearchSteps {
				break
			}
			enough := true
			for r := range spare {
				enough = enough && spare[r]-remove.free[r]+add.free[r] >= 0
			}
			if enough && !slices.ContainsFunc(add.nodeTypes, func(i int) bool { return slices.Contains(remove.nodeTypes, i) }) {
				swaps = append(swaps, swap{remove, add})
			}
		}
	}
	slices.SortStableFunc(swaps, func(a, b swap) int { return cmp.Compare(a.costChange(), b.costChange()) })
	m.steps += 10 * len(swaps)
	return swaps
}

// spare is what the new and the fixed nodes have beyond the pods' requests.
func (m *model) spare(counts nodeCounts) vector {
	spare := make(vector, len(m.resources))
	for r := range spare {
		for _, node := range m.nodesInArrivalOrder(counts) {
			spare[r] += node.free[r]
		}
		for _, run := range m.queue {
			if run.minShareCost > 0 {
				spare[r] -= run.request[r] * int64(len(run.pods))
			}
		}
	}
	return spare
}

func (m *model) equivalent(i, j int) bool {
	a, b := m.nodeTypes[i], m.nodeTypes[j]
	return a.cost == b.cost && slices.Equal(a.free, b.free) && !slices.ContainsFunc(m.shapes, func(shape *podShape) bool { return shape.fits[i] != shape.fits[j] })
}

// maxCombinations bounds the list of combinations. With many pools, they then have fewer nodes.
const maxCombinations = 3000

// combinations lists every choice of up to maxSwap nodes, the empty one included, that
// has no more of a node type than is available.
func (m *model) combinations(available func(nodeType int) int) []*nodeCombination {
	limits := make([]int, len(m.pools))
	for n, i := range m.pools {
		limits[n] = available(i)
	}
	all := []*nodeCombination{{free: make(vector, len(m.resources))}}
	for next := 0; next < len(all) && len(all[next].nodeTypes) < maxSwap && len(all) < maxCombinations; next++ {
		base := all[next]
		for n, i := range m.pools {
			// Node types are added in ascending order, so that each choice is listed once.
			if limits[n] == 0 || len(base.nodeTypes) > 0 && i < base.nodeTypes[len(base.nodeTypes)-1] {
				continue
			}
			if first := slices.Index(base.nodeTypes, i); first >= 0 && len(base.nodeTypes)-first >= limits[n] {
				continue
			}
			s := &nodeCombination{append(slices.Clip(base.nodeTypes), i), base.cost + m.nodeTypes[i].cost, slices.Clone(base.free)}
			for r, amount := range m.nodeTypes[i].free {
				s.free[r] += amount
			}
			all = append(all, s)
		}
	}
	m.steps += 20 * len(all)
	return all
}
