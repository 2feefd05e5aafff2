package plan

import "slices"

const (
	// enlargeMargin is how much more a node may cost for each pod that it holds, after a swap.
	enlargeMargin = 0.1
	// maxEnlargements is enough for a few sizes in each zone. Spare room is wanted
	// in a few nodes, and every swap takes a simulation.
	maxEnlargements = 12
)

// enlarge swaps new nodes for larger ones, the cheapest first, as far as a budget
// allows. It returns the cost that it added.
func (m *model) enlarge(counts nodeCounts, budget float64) (spent float64) {
	// Pods with host rules may be unable to use a larger node. The model cannot tell, since it
	// finds a limit of pods per node only if the pending pods reach that limit.
	if budget <= 0 || slices.ContainsFunc(m.pods, func(p Pod) bool { return hasHostRules(p.Pod) }) {
		return 0
	}
	unplaced, _ := m.unplacedPodsAndCost(m.simulateScenario(counts, asPlanned))
	pools := slices.SortedStableFunc(slices.Values(m.pools), func(a, b int) int { return byCost(m.nodeTypes[a], m.nodeTypes[b]) })
	swaps := 0
	for n, to := range pools {
		for _, from := range pools[:n] {
			extra := m.nodeTypes[to].cost - m.nodeTypes[from].cost
			for swaps < maxEnlargements && counts[from] > 0 && m.addsLeft(counts, to) > 0 && spent+extra <= budget && m.fitsMore(to, from) {
				next := slices.Clone(counts)
				next[from], next[to] = next[from]-1, next[to]+1
				// A larger node takes other pods from the queue, which can strand one.
				if left, _ := m.unplacedPodsAndCost(m.simulateScenario(next, asPlanned)); left > unplaced {
					break
				}
				copy(counts, next)
				m.nodeTypes[to].enlarged = true
				spent, swaps = spent+extra, swaps+1
			}
		}
	}
	return spent
}

// fitsMore reports whether one node type has room for more of each pod that another
// takes, at about the same cost for a pod. More CPUs alone do not help pods that each need a GPU.
func (m *model) fitsMore(larger, smaller int) bool {
	l, s := m.nodeTypes[larger], m.nodeTypes[smaller]
	return !slices.ContainsFunc(m.shapes, func(shape *podShape) bool {
		if !shape.fits[smaller] {
			return false
		}
		before, after := float64(shape.request.timesFitting(s.free, shape.perNode)), float64(shape.request.timesFitting(l.free, shape.perNode))
		return !shape.fits[larger] || after <= before || l.cost/after > s.cost/before*(1+enlargeMargin)
	})
}
