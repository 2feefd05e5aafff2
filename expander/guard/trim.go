package guard

import (
	"cmp"
	"math"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
)

// trimmer applies a verdict to the increases that follow it.
//
// An expander can drop options but not change their size, so a trim has to wait for
// NodeGroupIncreaseSize. That call names neither pods nor an option. The autoscaler
// picks one of the options that were left, and may split its nodes among similar
// pools, even those whose option was dropped (ScaleUpOrchestrator.balanceScaleUps).
type trimmer struct {
	mu sync.Mutex
	// generation changes with each loop and request, so that a late verdict is not used.
	generation     int
	expanderCalled bool
	results        []optionResult
	// neededSoFar is the needed part of the increases so far, and grantedSoFar is that rounded up.
	neededSoFar  float64
	grantedSoFar int
	// blockedThisLoop has the pools that the autoscaler has tried to grow in spite of mustNotGrow.
	// startLoop moves them to toReportAsFull, where they stay until a loop gets a node or blocks no pool.
	blockedThisLoop, toReportAsFull []string
}

func (t *trimmer) startLoop() {
	t.mu.Lock()
	if len(t.blockedThisLoop) > 0 && t.grantedSoFar == 0 {
		// The loop that is ending got no node, so the earlier loops' pools stay on the list.
		// Otherwise balancing could alternate between such pools for ever.
		t.toReportAsFull = append(t.toReportAsFull, t.blockedThisLoop...)
	} else {
		t.toReportAsFull = t.blockedThisLoop
	}
	t.blockedThisLoop = nil
	t.mu.Unlock()
	t.reset(false /* expanderCalled */)
}

func (t *trimmer) reportAsFull(poolID string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Contains(t.toReportAsFull, poolID)
}

// startRequest forgets the last verdict, and returns the generation of the next.
func (t *trimmer) startRequest() int { return t.reset(true /* expanderCalled */) }

func (t *trimmer) reset(expanderCalled bool) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.generation++
	t.expanderCalled, t.results, t.neededSoFar, t.grantedSoFar = expanderCalled, nil, 0, 0
	return t.generation
}

func (t *trimmer) setResults(generation int, results []optionResult) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if generation == t.generation {
		t.results = results
	}
}

func (t *trimmer) zones(poolID string) []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if i := slices.IndexFunc(t.results, func(r optionResult) bool { return r.PoolID == poolID }); i >= 0 {
		return t.results[i].zones
	}
	return nil
}

// grant returns how much of an increase is needed, and how it bypassed the guard if it did.
func (t *trimmer) grant(poolID string, delta int) (int, bypass) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.expanderCalled {
		return delta, notConsulted
	}
	if len(t.results) == 0 {
		return delta, ""
	}
	leastTrimmed, found := t.leastTrimmedOption(poolID)
	if !found {
		return delta, vetoIgnored
	}
	if i := slices.IndexFunc(t.results, func(r optionResult) bool { return r.PoolID == poolID }); i >= 0 {
		switch poolResult := t.results[i]; {
		case poolResult.mustNotGrow():
			t.blockedThisLoop = append(t.blockedThisLoop, poolID)
			return 0, ""
		case poolResult.capAtNeededNodes:
			grant := min(delta, poolResult.neededNodes)
			t.neededSoFar += float64(grant)
			t.grantedSoFar += grant
			return grant, ""
		}
	}
	// The sum is rounded, not each increase, so that a split among pools adds no node.
	t.neededSoFar += float64(delta) * leastTrimmed.neededFraction()
	grant := min(delta, roundUp(t.neededSoFar)-t.grantedSoFar)
	t.grantedSoFar += grant
	return grant, ""
}

// leastTrimmedOption returns the option in the reply that needs the largest fraction of its nodes. If this
// pool's own option is in the reply, only the options that could be balanced with it are considered.
func (t *trimmer) leastTrimmedOption(poolID string) (optionResult, bool) {
	possible := slices.DeleteFunc(slices.Clone(t.results), func(r optionResult) bool { return !r.inReply() })
	if len(possible) == 0 {
		return optionResult{}, false
	}
	if i := slices.IndexFunc(possible, func(r optionResult) bool { return r.PoolID == poolID }); i >= 0 {
		own, ownPods := possible[i], sets.New(possible[i].Pods...)
		possible = slices.DeleteFunc(possible, func(r optionResult) bool { return !r.mayGiveNodesTo(own, ownPods) })
	}
	return slices.MaxFunc(possible, func(a, b optionResult) int { return cmp.Compare(a.neededFraction(), b.neededFraction()) }), true
}

// mayGiveNodesTo reports whether the autoscaler could give some of this option's nodes to another
// option's pool. That pool must have the same CPU capacity (IsCloudProviderNodeInfoSimilar), and fit
// all of this option's pods (ScaleUpOrchestrator.ComputeSimilarNodeGroups). A zero-or-max pool's
// nodes are never given to another.
func (r optionResult) mayGiveNodesTo(other optionResult, otherPods sets.Set[int]) bool {
	if r.zeroOrMax {
		return r.PoolID == other.PoolID
	}
	sameCPU := r.AutoscalerTemplate == nil || other.AutoscalerTemplate == nil || r.AutoscalerTemplate.Status.Capacity.Cpu().Equal(*other.AutoscalerTemplate.Status.Capacity.Cpu())
	return sameCPU && otherPods.HasAll(r.Pods...)
}

func (r optionResult) neededFraction() float64 {
	if r.neededNodes >= r.RequestedNodes {
		return 1
	}
	return float64(r.neededNodes) / float64(r.RequestedNodes)
}

// roundUp ignores the rounding error of a sum of fractions.
func roundUp(nodes float64) int { return int(math.Ceil(nodes - 1e-9)) }
