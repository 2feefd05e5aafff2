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
// pools, even vetoed ones (ScaleUpOrchestrator.balanceScaleUps).
type trimmer struct {
	mu sync.Mutex
	// generation changes with each loop and request, so that a late verdict is not used.
	generation int
	consulted  bool
	results    []optionResult
	// needed is the needed part of the increases so far, and granted is that rounded up.
	needed  float64
	granted int
	// These are the pools that the autoscaler tried to grow although they mustNotGrow.
	askedDespiteVeto, askedDespiteVetoLastLoop []string
}

func (t *trimmer) startLoop() {
	t.mu.Lock()
	// If every increase in the last loop went to a vetoed pool, the earlier ones stay marked too.
	// Otherwise balancing could alternate between vetoed pools for ever.
	if len(t.askedDespiteVeto) > 0 && t.granted == 0 {
		t.askedDespiteVeto = append(t.askedDespiteVeto, t.askedDespiteVetoLastLoop...)
	}
	t.askedDespiteVeto, t.askedDespiteVetoLastLoop = nil, t.askedDespiteVeto
	t.mu.Unlock()
	t.reset(false)
}

func (t *trimmer) wasAskedDespiteVeto(poolID string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Contains(t.askedDespiteVetoLastLoop, poolID)
}

// startRequest forgets the last verdict, and returns the generation of the next.
func (t *trimmer) startRequest() int { return t.reset(true) }

func (t *trimmer) reset(consulted bool) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.generation++
	t.consulted, t.results, t.needed, t.granted = consulted, nil, 0, 0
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
	if i := slices.IndexFunc(t.results, func(r optionResult) bool { return r.Pool == poolID }); i >= 0 {
		return t.results[i].zones
	}
	return nil
}

// grant returns how much of an increase is needed, and how it bypassed the guard if it did.
func (t *trimmer) grant(poolID string, delta int) (int, bypass) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.consulted {
		return delta, notConsulted
	}
	if len(t.results) == 0 {
		return delta, ""
	}
	source, found := t.leastTrimmedOption(poolID)
	if !found {
		return delta, vetoIgnored
	}
	if i := slices.IndexFunc(t.results, func(r optionResult) bool { return r.Pool == poolID }); i >= 0 {
		switch own := t.results[i]; {
		case own.mustNotGrow():
			t.askedDespiteVeto = append(t.askedDespiteVeto, poolID)
			return 0, ""
		case own.notInterchangeable:
			t.granted, t.needed = t.granted+min(delta, own.needed), t.needed+float64(min(delta, own.needed))
			return min(delta, own.needed), ""
		}
	}
	t.needed += float64(delta) * source.neededFraction()
	grant := min(delta, roundUp(t.needed)-t.granted)
	t.granted += grant
	return grant, ""
}

// leastTrimmedOption picks, of the options that an increase may stem from, the one
// that needs the largest fraction of its nodes.
func (t *trimmer) leastTrimmedOption(poolID string) (optionResult, bool) {
	sources := slices.DeleteFunc(slices.Clone(t.results), func(r optionResult) bool { return !r.allowed() })
	if len(sources) == 0 {
		return optionResult{}, false
	}
	if i := slices.IndexFunc(sources, func(r optionResult) bool { return r.Pool == poolID }); i >= 0 {
		own := sources[i]
		ownPods := sets.New(own.Pods...)
		sources = slices.DeleteFunc(sources, func(r optionResult) bool { return !sameCPUCapacity(r, own) || !ownPods.HasAll(r.Pods...) })
	}
	return slices.MaxFunc(sources, func(a, b optionResult) int { return cmp.Compare(a.neededFraction(), b.neededFraction()) }), true
}

// sameCPUCapacity is the first test of pools that the autoscaler balances (IsCloudProviderNodeInfoSimilar).
func sameCPUCapacity(a, b optionResult) bool {
	return a.Template == nil || b.Template == nil || a.Template.Status.Capacity.Cpu().Equal(*b.Template.Status.Capacity.Cpu())
}

func (r optionResult) neededFraction() float64 {
	if r.needed >= r.Nodes {
		return 1
	}
	return float64(r.needed) / float64(r.Nodes)
}

// roundUp ignores the rounding error of a sum of fractions.
func roundUp(nodes float64) int { return int(math.Ceil(nodes - 1e-9)) }
