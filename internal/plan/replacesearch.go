package plan

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
)

const (
	// maxRemoved is how many nodes one proposal may remove.
	maxRemoved = 4
	// beamWidth is how many sets of one size are grown by another node.
	beamWidth = 12
	// maxTried is how many choices of new nodes are simulated for one set.
	maxTried = 12
)

// candidateSet has a bit for each candidate.
type candidateSet uint32

func (set candidateSet) indexes() (all []int) {
	for ; set != 0; set &= set - 1 {
		all = append(all, bits.TrailingZeros32(uint32(set)))
	}
	return all
}

// Search returns the proposals that gain anything, the best first. They may overlap,
// and the filters have yet to approve them.
//
// Three nodes may be worth replacing although no two of them are. So this is a beam
// search, which also grows sets that gain nothing yet if they hold much unused room.
func (r *ReplaceModel) Search() []Proposal {
	type scoredSet struct {
		set           candidateSet
		potentialGain float64
	}
	var found []Proposal
	// best is the most that a set gains, as one proposal or as several smaller ones.
	best, beam := map[candidateSet]float64{}, []scoredSet{{}}
	for range maxRemoved {
		var grown []scoredSet
		for _, base := range beam {
			for i := range r.gains {
				set := base.set | 1<<i
				if _, seen := best[set]; seen || set == base.set {
					continue
				}
				inParts := 0.0
				for _, j := range set.indexes() {
					inParts = max(inParts, best[set&^(1<<j)]+best[1<<j])
				}
				proposal, gainsMore := r.replace(set, inParts)
				if best[set] = inParts; gainsMore {
					found, best[set] = append(found, proposal), proposal.Gain
				}
				grown = append(grown, scoredSet{set, best[set] - inParts + r.gainIfPackedPerfectly(set)})
			}
		}
		slices.SortStableFunc(grown, func(a, b scoredSet) int { return cmp.Compare(b.potentialGain, a.potentialGain) })
		beam = grown[:min(len(grown), beamWidth)]
	}
	slices.SortStableFunc(found, func(a, b Proposal) int { return cmp.Compare(b.Gain, a.Gain) })
	return found
}

// gainIfPackedPerfectly is what a set would gain if its pods could be packed without a gap.
func (r *ReplaceModel) gainIfPackedPerfectly(set candidateSet) (gain float64) {
	for _, i := range set.indexes() {
		gain += r.gains[i]
		for _, run := range r.runs[i] {
			gain -= run.minShareCost * float64(len(run.pods))
		}
	}
	return gain
}

// replace finds the cheapest new nodes for a set's pods, and reports whether that gains more than toBeat.
func (r *ReplaceModel) replace(set candidateSet, toBeat float64) (Proposal, bool) {
	m, proposal := r.m, Proposal{Remove: set.indexes()}
	// The scheduler does not pack, so the pods that are hardest to place go first.
	slices.SortStableFunc(proposal.Remove, func(a, b int) int { return cmp.Compare(r.largestPodCost(b), r.largestPodCost(a)) })
	var queue []podRun
	for _, i := range proposal.Remove {
		queue, proposal.Gain = append(queue, r.runs[i]...), proposal.Gain+r.gains[i]
	}
	m.setQueue(queue)
	m.fixedNodes, m.steps = nil, 0
	for i, n := range r.existing {
		if (i >= len(r.gains) || set&(1<<i) == 0) && m.smallestRequest.timesFitting(n.free, 1) > 0 {
			m.fixedNodes = append(m.fixedNodes, n)
		}
	}

	counts := r.cheapestScaleUp((proposal.Gain - toBeat) * (1 - tolerance))
	if counts == nil {
		return Proposal{}, false
	}
	for _, i := range m.pools {
		proposal.Add = append(proposal.Add, slices.Repeat([]int{m.nodeTypes[i].pool}, counts[i])...)
	}
	proposal.Gain -= m.costOf(counts)
	return proposal, true
}

func (r *ReplaceModel) largestPodCost(candidate int) (shareCost float64) {
	for _, run := range r.runs[candidate] {
		shareCost = max(shareCost, cmp.Or(run.minShareCost, math.Inf(1)))
	}
	return shareCost
}

// cheapestScaleUp returns new nodes that cost less than a limit and leave no pod of the
// queue without a place, or nil.
func (r *ReplaceModel) cheapestScaleUp(limit float64) nodeCounts {
	m := r.m
	none := make(nodeCounts, len(m.nodeTypes))
	left := m.simulateScenario(none, asPlanned)
	switch _, least := m.unplacedPodsAndCost(left); {
	case least >= limit:
		return nil
	case left.done():
		return none
	}
	tried := 0
	for _, add := range r.additions {
		if add.cost >= limit || tried == maxTried {
			break
		}
		if m.mayFit(add, left) {
			tried++
			if counts := add.addTo(slices.Clone(none), 1); m.simulateScenario(counts, asPlanned).done() {
				return counts
			}
		}
	}
	// Splitting a large node may take more new ones than a nodeCombination has.
	if counts := m.greedyScaleUp(func(*nodeType) bool { return false }); m.costOf(counts) < limit && m.simulateScenario(counts, asPlanned).done() {
		return counts
	}
	return nil
}

// mayFit is a quick test of whether some new nodes have room for the pending pods.
func (m *model) mayFit(add *nodeCombination, left *pendingCounts) bool {
	m.scratch.free = append(m.scratch.free[:0], add.free...)
	free := m.scratch.free
	for i := left.first; i < len(m.queue); i++ {
		shape, count := m.queue[i].podShape, left.counts[i]
		if count == 0 {
			continue
		}
		room := 0
		for _, nt := range add.nodeTypes {
			if shape.fits[nt] {
				room += shape.request.timesFitting(m.nodeTypes[nt].free, min(count, shape.perNode))
			}
		}
		if room < count || shape.request.timesFitting(free, count) < count {
			return false
		}
		shape.request.subtractFrom(free, count)
	}
	return true
}
