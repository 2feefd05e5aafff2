package guard

import (
	"cmp"
	"math"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
)

// budget carries a verdict over to the increases that follow from it. These name
// neither pods nor an option: the autoscaler picks one of the options that were
// left, and may deal its nodes out to similar pools, even vetoed ones.
type budget struct {
	mu sync.Mutex
	// turn counts loops and requests, so that a late verdict is not used.
	turn      int
	consulted bool
	rulings   []ruling
	// owed is the needed part of the increases so far, which granted rounds up.
	owed    float64
	granted int
	// refused and refusedLast are the vetoed pools that were dealt nodes in this loop, and in the last.
	refused, refusedLast []string
}

func (b *budget) refresh() {
	b.restart(false)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refused, b.refusedLast = nil, b.refused
}

func (b *budget) rulesOut(poolID string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Contains(b.refusedLast, poolID)
}

// open ends the last verdict, and returns the turn of the next.
func (b *budget) open() int { return b.restart(true) }

func (b *budget) restart(consulted bool) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.turn++
	b.consulted, b.rulings, b.owed, b.granted = consulted, nil, 0, 0
	return b.turn
}

func (b *budget) decide(turn int, rulings []ruling) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if turn == b.turn {
		b.rulings = rulings
	}
}

// spend returns how much of an increase is needed, and how it got past the guard if it did.
func (b *budget) spend(poolID string, delta int) (int, bypass) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.consulted {
		return delta, notConsulted
	}
	if len(b.rulings) == 0 {
		return delta, ""
	}
	source, found := b.likeliestSource(poolID)
	if !found {
		return delta, vetoIgnored
	}
	if slices.ContainsFunc(b.rulings, func(r ruling) bool { return r.Pool == poolID && r.vetoed() }) {
		b.refused = append(b.refused, poolID)
		return 0, ""
	}

	needed := float64(delta) * source.share()
	if source.spread {
		return roundUp(needed), ""
	}
	b.owed += needed
	grant := min(delta, roundUp(b.owed)-b.granted)
	b.granted += grant
	return grant, ""
}

// likeliestSource picks, of the options that an increase may stem from, the one
// that needs the largest share of its nodes.
func (b *budget) likeliestSource(poolID string) (ruling, bool) {
	sources := slices.DeleteFunc(slices.Clone(b.rulings), ruling.vetoed)
	if len(sources) == 0 {
		return ruling{}, false
	}
	if i := slices.IndexFunc(sources, func(r ruling) bool { return r.Pool == poolID }); i >= 0 {
		own := sources[i]
		ownPods := sets.New(own.Pods...)
		sources = slices.DeleteFunc(sources, func(r ruling) bool { return !sameSize(r, own) || !ownPods.HasAll(r.Pods...) })
	}
	return slices.MaxFunc(sources, func(a, b ruling) int { return cmp.Compare(a.share(), b.share()) }), true
}

// sameSize is the first thing that the autoscaler asks of pools that it balances.
func sameSize(a, b ruling) bool {
	return a.Template == nil || b.Template == nil || a.Template.Status.Capacity.Cpu().Equal(*b.Template.Status.Capacity.Cpu())
}

func (r ruling) share() float64 {
	if r.needed >= r.Nodes {
		return 1
	}
	return float64(r.needed) / float64(r.Nodes)
}

// roundUp forgives the error that summing fractions leaves.
func roundUp(nodes float64) int { return int(math.Ceil(nodes - 1e-9)) }
