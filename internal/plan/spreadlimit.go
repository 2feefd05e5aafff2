package plan

import (
	"slices"
	"sort"
)

// The zones of a multi-zone pool share its maximum. If that is too low for all the pods, the search
// may spend it on one zone, and a spread would then leave most of those nodes empty. But any first
// few pods in model.spreadOrder satisfy the spread, so the plan is made for as many of those as fit.

// limitSpreadPods returns the scale-up as it is, unless it leaves a pod that spreads without a node
// in a multi-zone pool. Then it shortens the queue, and returns a scale-up for that.
func (m *model) limitSpreadPods(counts nodeCounts) nodeCounts {
	if !m.leavesSpreadPod(counts) {
		return counts
	}
	queue := m.queue
	scaleUpForFirst := func(pods int) nodeCounts {
		m.setQueue(m.withFirstSpreadPods(queue, pods))
		return m.greedyScaleUp(func(*nodeType) bool { return false })
	}
	return scaleUpForFirst(sort.Search(slices.Max(m.spreadOrder), func(pods int) bool { return m.leavesSpreadPod(scaleUpForFirst(pods + 1)) }))
}

// leavesSpreadPod reports whether a pod that spreads is left pending by a multi-zone pool's maximum.
func (m *model) leavesSpreadPod(counts nodeCounts) bool {
	full := slices.DeleteFunc(slices.Clone(m.pools), func(i int) bool { return len(m.nodeTypes[i].samePool) == 1 || m.addsLeft(counts, i) > 0 })
	if len(full) == 0 {
		return false
	}
	for i, left := range m.simulateScenario(counts, asPlanned).counts {
		run := m.queue[i]
		if slices.ContainsFunc(run.pods[len(run.pods)-left:], func(pod int) bool { return m.spreadOrder[pod] > 0 }) &&
			slices.ContainsFunc(full, func(nodeType int) bool { return run.fits[nodeType] }) {
			return true
		}
	}
	return false
}

// withFirstSpreadPods returns a queue without the pods that come after the first n in spreadOrder.
func (m *model) withFirstSpreadPods(queue []podRun, n int) (kept []podRun) {
	for _, run := range queue {
		for _, pod := range run.pods {
			if m.spreadOrder[pod] <= n {
				kept = appendPod(kept, run.podShape, pod)
			}
		}
	}
	return kept
}
