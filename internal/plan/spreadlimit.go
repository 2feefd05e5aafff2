package plan

import (
	"iter"
	"slices"
	"sort"

	"k8s.io/apimachinery/pkg/util/sets"
)

// The zones of a multi-zone pool share its maximum. If that is too low for all the pods, the search
// may spend it on one zone, and a spread would then leave most of those nodes empty. But any first
// few pods in model.spreadOrder satisfy the spread, so the plan is made for as many of those as fit.
// Pods with an affinity or anti-affinity over zones are treated like those that spread.

// podMatcher selects pods of the queue.
type podMatcher func(run podRun, pod int) bool

// limitSpreadPods returns the scale-up as it is, unless a multi-zone pool's maximum leaves a pod that
// spreads without a node. Then it shortens the queue, and returns a scale-up for that.
func (m *model) limitSpreadPods(counts nodeCounts, contextDone func() bool) nodeCounts {
	tooSmall := m.poolsTooSmallForSpread(counts)
	if len(tooSmall) == 0 {
		return counts
	}
	for _, id := range tooSmall {
		inPool := m.spreadPodsThatFit(id)
		queueFits := func() bool { return !contextDone() && !m.leavesPending(m.greedyScaleUpFor(inPool, tooSmall), inPool) }
		// Pools often share their workloads, which an earlier one has then already limited.
		if !queueFits() {
			m.keepFirstSpreadPods(inPool, queueFits)
		}
	}

	m.steps = 0
	limited := m.spreadPodsThatFit(tooSmall...)
	if cheapest := m.search(); !m.leavesPending(cheapest, limited) {
		return cheapest
	}
	return m.greedyScaleUpFor(limited, tooSmall)
}

// poolsTooSmallForSpread lists the multi-zone pools that a scale-up fills, although a pod that spreads still needs them.
func (m *model) poolsTooSmallForSpread(counts nodeCounts) (ids []string) {
	for _, i := range m.pools {
		if nt := m.nodeTypes[i]; len(nt.samePool) > 1 && m.addsLeft(counts, i) <= 0 && !slices.Contains(ids, nt.id) {
			ids = append(ids, nt.id)
		}
	}
	return slices.DeleteFunc(ids, func(id string) bool { return !m.leavesPending(counts, m.spreadPodsThatFit(id)) })
}

func (m *model) spreadPodsThatFit(poolIDs ...string) podMatcher {
	nodeTypes := slices.DeleteFunc(slices.Clone(m.pools), func(i int) bool { return !slices.Contains(poolIDs, m.nodeTypes[i].id) })
	return func(run podRun, pod int) bool {
		return m.spreadOrder[pod] > 0 && slices.ContainsFunc(nodeTypes, func(i int) bool { return run.fits[i] })
	}
}

// keepFirstSpreadPods drops the last pods of the workloads that have a matching pod, until the queue
// fits. That goes for their pods in all zones, since the spread lets no zone get ahead.
func (m *model) keepFirstSpreadPods(matches podMatcher, queueFits func() bool) {
	queue, workloads := m.queue, sets.New[string]()
	for run, pod := range podsIn(queue) {
		if matches(run, pod) {
			workloads.Insert(workloadKey(m.pods[pod].Pod))
		}
	}
	var pods []int
	for _, pod := range podsIn(queue) {
		if m.spreadOrder[pod] > 0 && workloads.Has(workloadKey(m.pods[pod].Pod)) {
			pods = append(pods, pod)
		}
	}
	slices.SortFunc(pods, func(a, b int) int { return m.spreadOrder[a] - m.spreadOrder[b] })

	keepFirst := func(n int) { m.setQueue(withoutPods(queue, sets.New(pods[n:]...))) }
	keepFirst(sort.Search(len(pods), func(n int) bool {
		keepFirst(n + 1)
		return !queueFits()
	}))
}

// greedyScaleUpFor builds a greedy scale-up. If that leaves one of some pods pending, it builds another
// in which pods that have a choice keep out of the pools that are too small.
func (m *model) greedyScaleUpFor(matches podMatcher, tooSmall []string) nodeCounts {
	if counts := m.greedyScaleUp(func(*nodeType) bool { return false }); !m.leavesPending(counts, matches) {
		return counts
	}
	return m.greedyScaleUp(func(nt *nodeType) bool { return !slices.Contains(tooSmall, nt.id) })
}

// leavesPending reports whether a scale-up leaves any of some pods without a node.
func (m *model) leavesPending(counts nodeCounts, matches podMatcher) bool {
	for i, left := range m.simulateScenario(counts, asPlanned).counts {
		run := m.queue[i]
		if slices.ContainsFunc(run.pods[len(run.pods)-left:], func(pod int) bool { return matches(run, pod) }) {
			return true
		}
	}
	return false
}

func podsIn(queue []podRun) iter.Seq2[podRun, int] {
	return func(yield func(podRun, int) bool) {
		for _, run := range queue {
			for _, pod := range run.pods {
				if !yield(run, pod) {
					return
				}
			}
		}
	}
}

func withoutPods(queue []podRun, dropped sets.Set[int]) (kept []podRun) {
	for run, pod := range podsIn(queue) {
		if !dropped.Has(pod) {
			kept = appendPod(kept, run.podShape, pod)
		}
	}
	return kept
}
