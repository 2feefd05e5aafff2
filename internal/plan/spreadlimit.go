package plan

import (
	"slices"
	"sort"
)

// The zones of a multi-zone pool share its maximum. If that is too low for all the pods, the search
// may spend it on one zone, and a spread would then leave most of those nodes empty. But any first
// few pods in model.spreadOrder satisfy the spread, so the plan is made for as many of those as fit.
// Pods with an affinity or anti-affinity over zones are treated like those that spread.

// limitSpreadPods returns the scale-up as it is, unless a multi-zone pool's maximum leaves a pod that
// spreads without a node. Then it shortens the queue, and returns a scale-up for that.
func (m *model) limitSpreadPods(counts nodeCounts) nodeCounts {
	full := slices.DeleteFunc(slices.Clone(m.pools), func(i int) bool { return len(m.nodeTypes[i].samePool) == 1 || m.addsLeft(counts, i) > 0 })
	isLimited := func(run podRun, pod int) bool {
		return m.spreadOrder[pod] > 0 && slices.ContainsFunc(full, func(nodeType int) bool { return run.fits[nodeType] })
	}
	if len(full) == 0 || !m.leavesPending(counts, isLimited) {
		return counts
	}

	queue := m.queue
	greedyForFirst := func(n int) nodeCounts {
		m.setQueue(withoutPods(queue, func(run podRun, pod int) bool { return m.spreadOrder[pod] > n && isLimited(run, pod) }))
		return m.greedyScaleUp(func(*nodeType) bool { return false })
	}
	most := sort.Search(slices.Max(m.spreadOrder), func(n int) bool { return m.leavesPending(greedyForFirst(n+1), isLimited) })
	greedy := greedyForFirst(most)

	m.steps = 0
	if cheapest := m.search(); !m.leavesPending(cheapest, isLimited) {
		return cheapest
	}
	return greedy
}

// leavesPending reports whether a scale-up leaves any of some pods without a node.
func (m *model) leavesPending(counts nodeCounts, matches func(run podRun, pod int) bool) bool {
	for i, left := range m.simulateScenario(counts, asPlanned).counts {
		run := m.queue[i]
		if slices.ContainsFunc(run.pods[len(run.pods)-left:], func(pod int) bool { return matches(run, pod) }) {
			return true
		}
	}
	return false
}

func withoutPods(queue []podRun, matches func(run podRun, pod int) bool) (kept []podRun) {
	for _, run := range queue {
		for _, pod := range run.pods {
			if !matches(run, pod) {
				kept = appendPod(kept, run.podShape, pod)
			}
		}
	}
	return kept
}
