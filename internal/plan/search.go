package plan

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// maxSearchSteps bounds the search by its work and not by the clock, so that the same
	// problem gets the same plan. It takes some 10 ms.
	maxSearchSteps = 2_000_000
	// maxSwap is how many nodes one swap may remove, and how many it may add.
	maxSwap = 3
	// tolerance absorbs the rounding errors in sums of costs.
	tolerance = 1e-9
)

// score ranks scale-ups: the lower the better.
type score struct {
	// unplaced counts the pods that a pool could take, but that stay pending in the scenario asPlanned.
	unplaced int
	// cost includes the expected cost of the nodes that other scenarios would turn out to need.
	cost float64
}

func (a score) less(b score) bool {
	return a.unplaced < b.unplaced || a.unplaced == b.unplaced && a.cost < b.cost*(1-tolerance)
}

func byCost(a, b *nodeType) int { return cmp.Compare(a.cost, b.cost) }

// search returns the best scale-up that it finds. It starts from a greedy mix of pools and
// from each pool alone, and then swaps a few nodes at a time.
func (m *model) search() nodeCounts {
	best := m.greedyScaleUp(func(*nodeType) bool { return false })
	if m.costOf(best) == 0 {
		return best
	}
	bestScore := m.score(best, nil)
	for n, i := range m.pools {
		sameSize := func(nt *nodeType) bool {
			return nt.cost == m.nodeTypes[i].cost && slices.Equal(nt.free, m.nodeTypes[i].free)
		}
		if m.steps > maxSearchSteps || slices.ContainsFunc(m.pools[:n], func(earlier int) bool { return sameSize(m.nodeTypes[earlier]) }) {
			continue
		}
		counts := m.greedyScaleUp(sameSize)
		if s := m.score(counts, &bestScore); s.less(bestScore) {
			best, bestScore = counts, s
		}
	}
	for bestScore.unplaced == 0 && m.applyBetterSwap(best, &bestScore) {
		continue
	}
	return best
}

func (m *model) costOf(counts nodeCounts) (cost float64) {
	for _, i := range m.pools {
		cost += float64(counts[i]) * m.nodeTypes[i].cost
	}
	return cost
}

// unplacedPodsAndCost counts the pending pods that a pool could take, and estimates what their nodes would cost.
func (m *model) unplacedPodsAndCost(left *pendingCounts) (pods int, cost float64) {
	shareCost, ownNodeCost := 0.0, 0.0
	for i := left.first; i < len(m.queue); i++ {
		if shape, count := m.queue[i].podShape, left.counts[i]; count > 0 && shape.minShareCost > 0 {
			pods, shareCost, ownNodeCost = pods+count, shareCost+shape.minShareCost*float64(count), max(ownNodeCost, shape.ownNodeCost)
		}
	}
	return pods, max(shareCost, ownNodeCost)
}

// score stops early once it is clear that the scale-up does not beat toBeat, if given.
func (m *model) score(counts nodeCounts, toBeat *score) score {
	unplaced, unavoidable := m.unplacedPodsAndCost(m.simulateScenario(counts, asPlanned))
	s := score{unplaced, m.costOf(counts)}
	for sc := asPlanned + 1; sc < scenarioCount && (toBeat == nil || s.less(*toBeat)); sc++ {
		_, missing := m.unplacedPodsAndCost(m.simulateScenario(counts, sc))
		s.cost += max(0, missing-unavoidable) / float64(scenarioCount-1)
	}
	return s
}

// applyBetterSwap makes the cheapest swap that gives a better score, and reports whether there was one.
func (m *model) applyBetterSwap(counts nodeCounts, best *score) bool {
	for _, sw := range m.swaps(counts, best.cost) {
		if m.steps > maxSearchSteps {
			return false
		}
		next := sw.applyTo(slices.Clone(counts))
		if s := m.score(next, best); s.less(*best) {
			copy(counts, next)
			*best = s
			return true
		}
	}
	return false
}

// countIfPoolTakesAll is Plan.CountIfPoolTakesAll.
func (m *model) countIfPoolTakesAll(poolID string) int {
	nodes := m.nodesInArrivalOrder(m.greedyScaleUp(func(nt *nodeType) bool { return nt.id == poolID }))
	needed := sets.New[int]()
	m.simulateOneByOne(nodes, func(node, pod int) {
		if m.nodeTypes[nodes[node].nodeType].id == poolID && !m.pods[pod].NeverTriggersScaleUp {
			needed.Insert(node)
		}
	})
	return needed.Len()
}
