package plan

import (
	"iter"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// The zones of a multi-zone pool share its maximum. If that is too low for all the pods, the search
// may spend it on one zone, and a spread would then leave most of those nodes empty. But any first
// few pods in model.spreadOrder satisfy the spread, so the plan is made for as many of those as fit.
// Pods with an affinity or anti-affinity over zones are treated like those that spread.

// limitedSpread is some multi-zone pools that are too small, and the workloads that spread over them.
// No two have a workload in common, so each gets a limit of its own.
type limitedSpread struct {
	nodeTypes []int
	workloads sets.Set[string]
	// pods are the workloads' pods by spreadOrder. They include those in zones that the pools
	// lack, since a spread lets no zone get ahead.
	pods []int
	// The number of pods that fit is in this range, which a binary search narrows.
	atLeast, atMost int
}

func (s *limitedSpread) undecided() bool { return s.atLeast < s.atMost }

func (s *limitedSpread) middle() int { return (s.atLeast + s.atMost + 1) / 2 }

// limitSpreadPods returns the scale-up as it is, unless a multi-zone pool's maximum leaves a pod that
// spreads without a node. Then it shortens the queue, and returns a scale-up for that.
func (m *model) limitSpreadPods(counts nodeCounts, contextDone func() bool) nodeCounts {
	spreads := m.limitedSpreads(counts)
	if len(spreads) == 0 {
		return counts
	}
	var tooSmall []int
	for _, s := range spreads {
		tooSmall = append(tooSmall, s.nodeTypes...)
	}
	// Each try keeps the nodes of the other pools, or their pods could take the pools that are too small.
	queue, inOtherPools := m.queue, slices.Clone(counts)
	for _, i := range tooSmall {
		inOtherPools[i] = 0
	}
	tryMiddles := func() nodeCounts {
		dropped := sets.New[int]()
		for _, s := range spreads {
			dropped.Insert(s.pods[s.middle():]...)
		}
		m.setQueue(withoutPods(queue, dropped))
		return m.growGreedily(slices.Clone(inOtherPools), func(*nodeType) bool { return false })
	}
	// A try plans the whole queue, so all the binary searches share theirs.
	for counts = tryMiddles(); slices.ContainsFunc(spreads, (*limitedSpread).undecided) && !contextDone(); counts = tryMiddles() {
		needed := m.neededBySpreadPods(counts)
		for _, s := range spreads {
			if needed.HasAny(s.nodeTypes...) {
				s.atMost = max(s.atLeast, s.middle()-1)
			} else {
				s.atLeast = s.middle()
			}
		}
	}

	m.steps = 0
	if cheapest := m.search(); !m.neededBySpreadPods(cheapest).HasAny(tooSmall...) {
		return cheapest
	}
	return counts
}

// limitedSpreads finds the multi-zone pools that a scale-up fills, although a pod that spreads still needs them.
func (m *model) limitedSpreads(counts nodeCounts) (spreads []*limitedSpread) {
	full := slices.DeleteFunc(slices.Clone(m.pools), func(i int) bool { return len(m.nodeTypes[i].samePool) == 1 || m.addsLeft(counts, i) > 0 })
	if len(full) == 0 {
		return nil
	}
	needed := m.neededBySpreadPods(counts)
	for _, i := range full {
		if samePool := m.nodeTypes[i].samePool; needed.Has(i) {
			needed.Delete(samePool...)
			spreads = addMerging(spreads, &limitedSpread{nodeTypes: slices.Clone(samePool), workloads: m.workloadsSpreadOver(samePool)})
		}
	}
	for _, s := range spreads {
		for _, pod := range podsIn(m.queue) {
			if m.spreadOrder[pod] > 0 && s.workloads.Has(workloadKey(m.pods[pod].Pod)) {
				s.pods = append(s.pods, pod)
			}
		}
		slices.SortFunc(s.pods, m.bySpreadOrder)
		s.atMost = len(s.pods)
	}
	return spreads
}

func (m *model) workloadsSpreadOver(nodeTypes []int) sets.Set[string] {
	workloads := sets.New[string]()
	for shape, pod := range podsIn(m.queue) {
		if m.spreadOrder[pod] > 0 && slices.ContainsFunc(nodeTypes, func(i int) bool { return shape.fits[i] }) {
			workloads.Insert(workloadKey(m.pods[pod].Pod))
		}
	}
	return workloads
}

// addMerging adds a spread to a list, and merges into it those that have one of its workloads.
func addMerging(spreads []*limitedSpread, added *limitedSpread) (merged []*limitedSpread) {
	for _, s := range spreads {
		if s.workloads.Intersection(added.workloads).Len() == 0 {
			merged = append(merged, s)
		} else {
			added.nodeTypes, added.workloads = append(added.nodeTypes, s.nodeTypes...), added.workloads.Union(s.workloads)
		}
	}
	return append(merged, added)
}

// neededBySpreadPods returns the pools' node types that fit a pod that spreads, and that a scale-up leaves pending.
func (m *model) neededBySpreadPods(counts nodeCounts) sets.Set[int] {
	needed := sets.New[int]()
	for i, left := range m.simulateScenario(counts, asPlanned).counts {
		run := m.queue[i]
		if !slices.ContainsFunc(run.pods[len(run.pods)-left:], func(pod int) bool { return m.spreadOrder[pod] > 0 }) {
			continue
		}
		for _, nodeType := range m.pools {
			if run.fits[nodeType] {
				needed.Insert(nodeType)
			}
		}
	}
	return needed
}

func podsIn(queue []podRun) iter.Seq2[*podShape, int] {
	return func(yield func(*podShape, int) bool) {
		for _, run := range queue {
			for _, pod := range run.pods {
				if !yield(run.podShape, pod) {
					return
				}
			}
		}
	}
}

func withoutPods(queue []podRun, dropped sets.Set[int]) (kept []podRun) {
	for shape, pod := range podsIn(queue) {
		if !dropped.Has(pod) {
			kept = appendPod(kept, shape, pod)
		}
	}
	return kept
}
