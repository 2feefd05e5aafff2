package plan_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
)

// size is the CPU and memory of a pod or a node, in millicores and MiB.
type size struct{ cpu, memory int }

type instanceType struct {
	size
	price float64
}

// catalogue has three families in four sizes, priced as clouds do: by the CPU and the GiB.
func catalogue() (types []instanceType) {
	for _, gibPerCPU := range []int{2, 4, 8} {
		for _, cpus := range []int{2, 4, 8, 16} {
			gib := cpus * gibPerCPU
			types = append(types, instanceType{size{cpus*1000 - 250, gib*950 - 700}, 0.036*float64(cpus) + 0.0034*float64(gib)})
		}
	}
	return types
}

// bestPacking is the cost of the best packing that exists, by dynamic programming over
// the numbers of pods that are left of each size.
func bestPacking(types []instanceType, sizes []size, counts [4]int, known map[[4]int]float64) float64 {
	if counts == ([4]int{}) {
		return 0
	}
	if cost, found := known[counts]; found {
		return cost
	}
	best := math.Inf(1)
	var pack func(t instanceType, i int, free size, left [4]int)
	pack = func(t instanceType, i int, free size, left [4]int) {
		if i == len(sizes) {
			if left != counts {
				best = min(best, t.price+bestPacking(types, sizes, left, known))
			}
			return
		}
		for ; left[i] >= 0 && free.cpu >= 0 && free.memory >= 0; left[i]-- {
			pack(t, i+1, free, left)
			free = size{free.cpu - sizes[i].cpu, free.memory - sizes[i].memory}
		}
	}
	for _, t := range types {
		pack(t, 0, t.size, counts)
	}
	known[counts] = best
	return best
}

// holds reports whether the scheduler places every pod on some new nodes, in whichever order
// they arrive. Each node takes the first pods of the queue that fit.
func holds(types []instanceType, sizes []size, nodes [maxTypes]int, left [4]int, known map[[2][maxTypes]int]bool) bool {
	key := [2][maxTypes]int{nodes}
	copy(key[1][:], left[:])
	if left == ([4]int{}) || known[key] {
		return true
	}
	for i, t := range types {
		if nodes[i] == 0 {
			continue
		}
		rest, after, free := nodes, left, t.size
		rest[i]--
		for j, pod := range sizes {
			n := min(after[j], free.cpu/pod.cpu, free.memory/pod.memory)
			after[j], free = after[j]-n, size{free.cpu - n*pod.cpu, free.memory - n*pod.memory}
		}
		if !holds(types, sizes, rest, after, known) {
			return false
		}
	}
	known[key] = nodes != [maxTypes]int{}
	return known[key]
}

const maxTypes = 9

// bestThatHolds is the cost of the cheapest scale-up that holds, found by trying all that
// cost less than a limit. It is the limit if none of them does.
func bestThatHolds(types []instanceType, sizes []size, counts [4]int, limit float64) float64 {
	var try func(i int, nodes [maxTypes]int, cost float64)
	known := map[[2][maxTypes]int]bool{}
	try = func(i int, nodes [maxTypes]int, cost float64) {
		if i == len(types) {
			if holds(types, sizes, nodes, counts, known) {
				limit = cost
			}
			return
		}
		for ; cost < limit-1e-9; cost += types[i].price {
			try(i+1, nodes, cost)
			nodes[i]++
		}
	}
	try(0, [maxTypes]int{}, 0)
	return limit
}

// A plan is compared with two exact solvers. The best packing is a bound that nobody can
// rely on, since the scheduler decides where pods go.
func TestCostAgainstExactSolvers(t *testing.T) {
	const instances = 300
	overPacking, overHolding := 0.0, 0.0
	f := newFixture(t)
	for seed := range uint64(instances) {
		r := rand.New(rand.NewPCG(seed, 3))
		f.pods, f.pools = nil, nil
		types := catalogue()
		largest := types[len(types)-1]
		r.Shuffle(len(types)-1, func(i, j int) { types[i], types[j] = types[j], types[i] })
		types = append(types[:2+r.IntN(7)], largest)
		for i, it := range types {
			f.pools = append(f.pools, pool(fmt.Sprint(i), "a", it.cpu, it.memory, it.price))
		}
		sizes, counts := make([]size, 1+r.IntN(4)), [4]int{}
		for i := range sizes {
			sizes[i], counts[i] = size{100 * (1 + r.IntN(35)), 256 * (1 + r.IntN(40))}, 1+r.IntN(6)
			f.pending(replicas(fmt.Sprint("app-", i), counts[i], sizes[i].cpu, sizes[i].memory)...)
		}
		p := f.solve()
		excess := p.Cost/bestPacking(types, sizes, counts, map[[4]int]float64{}) - 1
		if excess < -1e-9 || unplaced(p) > 0 {
			t.Fatalf("seed %d: %.1f%% above the best packing, with %d pods unplaced", seed, 100*excess, unplaced(p))
		}
		overPacking += excess / instances
		overHolding += (p.Cost/bestThatHolds(types, sizes, counts, p.Cost) - 1) / instances
	}
	t.Logf("on average %.2f%% above the cheapest scale-up that holds, and %.2f%% above the best packing", 100*overHolding, 100*overPacking)
	if overHolding > 0.01 || overPacking > 0.05 {
		t.Error("want at most 1% and 5%")
	}
}
