package plan

// greedyScaleUp builds a scale-up greedily, from the preferred pools wherever they take a pod.
func (m *model) greedyScaleUp(preferred func(*nodeType) bool) nodeCounts {
	return m.growGreedily(make(nodeCounts, len(m.nodeTypes)), preferred)
}

// growGreedily adds nodes to a scale-up in the same way, and returns it.
func (m *model) growGreedily(counts nodeCounts, preferred func(*nodeType) bool) nodeCounts {
	// Nodes do not arrive in the order in which they were chosen. That may leave pods pending, so repeat.
	for before := -1; ; {
		left := m.simulateScenario(counts, asPlanned)
		unplaced, _ := m.unplacedPodsAndCost(left)
		if unplaced == 0 || unplaced == before && m.steps > maxSearchSteps || !m.addNodesFor(counts, left, preferred) {
			return counts
		}
		before = unplaced
	}
}

// addNodesFor adds nodes for the pending pods, and reports whether it could add any.
func (m *model) addNodesFor(counts nodeCounts, left *pendingCounts, preferred func(*nodeType) bool) (added bool) {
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
		taken, repeats := m.podsThatFit(modelNode{nodeType: i, free: m.nodeTypes[i].free}, left), m.addsLeft(counts, i)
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
