package plan

import "slices"

// greedyScaleUp builds a scale-up greedily, from the preferred pools wherever they take a pod.
func (m *model) greedyScaleUp(preferred func(*nodeType) bool) nodeCounts {
	counts, unplaced := m.addNodesGreedily(preferred, false /* balanceZones */)
	isFullMultiZonePool := func(i int) bool { return len(m.nodeTypes[i].samePool) > 1 && m.addsLeft(counts, i) == 0 }
	if unplaced > 0 && slices.ContainsFunc(m.pools, isFullMultiZonePool) {
		// One zone may have used up the pool's maximum. A spread would then leave most of those nodes empty.
		counts, _ = m.addNodesGreedily(preferred, true /* balanceZones */)
	}
	return counts
}

func (m *model) addNodesGreedily(preferred func(*nodeType) bool, balanceZones bool) (counts nodeCounts, unplaced int) {
	counts = make(nodeCounts, len(m.nodeTypes))
	// Nodes do not arrive in the order in which they were chosen. That may leave pods pending, so repeat.
	for before := -1; ; {
		left := m.simulateScenario(counts, asPlanned)
		unplaced, _ = m.unplacedPodsAndCost(left)
		if unplaced == 0 || unplaced == before && m.steps > maxSearchSteps || !m.addNodesFor(counts, left, preferred, balanceZones) {
			return counts, unplaced
		}
		before = unplaced
	}
}

// addNodesFor adds nodes for the pending pods, and reports whether it could add any.
func (m *model) addNodesFor(counts nodeCounts, left *pendingCounts, preferred func(*nodeType) bool, balanceZones bool) (added bool) {
	others := func(nt *nodeType) bool { return !preferred(nt) }
	for !left.done() {
		i := m.mostCostEffectivePool(counts, left, preferred)
		if i < 0 {
			i = m.mostCostEffectivePool(counts, left, others)
		}
		if i < 0 {
			break
		}
		// The same node type stays the best until the pods that it takes run out, so add it that many times.
		repeats := m.addsLeft(counts, i)
		if balanceZones && len(m.nodeTypes[i].samePool) > 1 {
			i, repeats = m.zoneWithMostPending(i, counts, left), 1
		}
		taken := m.podsThatFit(modelNode{nodeType: i, free: m.nodeTypes[i].free}, left)
		for _, t := range taken {
			repeats = min(repeats, left.counts[t.run]/t.count)
		}
		for range repeats {
			left.remove(taken)
		}
		counts[i], added = counts[i]+repeats, true
	}
	return added
}

// mostCostEffectivePool is the pool whose next node would take the most for its cost, or -1.
func (m *model) mostCostEffectivePool(counts nodeCounts, left *pendingCounts, allowed func(*nodeType) bool) int {
	best, bestRatio := -1, 0.0
	for _, i := range m.pools {
		nt := m.nodeTypes[i]
		if m.addsLeft(counts, i) <= 0 || !allowed(nt) {
			continue
		}
		shareCost := 0.0
		for _, t := range m.podsThatFit(modelNode{nodeType: i, free: nt.free}, left) {
			shareCost += m.queue[t.run].minShareCost * float64(t.count)
		}
		if ratio := shareCost / nt.cost; ratio > bestRatio*(1+tolerance) {
			best, bestRatio = i, ratio
		}
	}
	return best
}

// zoneWithMostPending returns the node type, in the same pool as the given one, that the most pending
// pods fit. Under a spread, that is the zone which is furthest behind. A tie goes to the one with fewer new nodes.
func (m *model) zoneWithMostPending(nodeType int, counts nodeCounts, left *pendingCounts) int {
	pendingFor := func(i int) (pods int) {
		for run := left.first; run < len(m.queue); run++ {
			if m.queue[run].fits[i] {
				pods += left.counts[run]
			}
		}
		m.steps += len(m.queue) - left.first
		return pods
	}
	best, most := nodeType, pendingFor(nodeType)
	for _, i := range m.nodeTypes[nodeType].samePool {
		if pods := pendingFor(i); pods > most || pods == most && counts[i] < counts[best] {
			best, most = i, pods
		}
	}
	return best
}
