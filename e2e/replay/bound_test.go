package replay

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func typeNamed(name string) instanceType {
	return catalogue[slices.IndexFunc(catalogue, func(t instanceType) bool { return t.name == name })]
}

func near(a, b float64) bool { return math.Abs(a-b) < 1e-9 }

// cheapestFleet tries every way to divide the pods among nodes.
func cheapestFleet(pods []resources) float64 {
	// Both slices are indexed by a set of pods, as a bit mask.
	oneNode, best := make([]float64, 1<<len(pods)), make([]float64, 1<<len(pods))
	for set := 1; set < len(best); set++ {
		var sum resources
		for i, pod := range pods {
			sum = sum.plus(pod.times(set >> i & 1))
		}
		oneNode[set], best[set] = math.Inf(1), math.Inf(1)
		for _, t := range catalogue {
			if sum.shareOf(t.room()) <= 1 {
				oneNode[set] = min(oneNode[set], t.hourlyPrice)
			}
		}
		for subset := set; subset > 0; subset = (subset - 1) & set {
			best[set] = min(best[set], oneNode[subset]+best[set&^subset])
		}
	}
	return best[len(best)-1]
}

func TestNoPackingBeatsTheBound(t *testing.T) {
	random := generator{rand.New(rand.NewPCG(1, 0))}
	for range 500 {
		var pods []resources
		var demand resources
		for range 1 + random.IntN(8) {
			pod := random.requests(100, 500, 1000, 1750, 3750, 7000)
			pods, demand = append(pods, pod), demand.plus(pod)
		}
		if bound, optimum := leastHourlyPrice(demand), cheapestFleet(pods); bound > optimum+1e-9 {
			t.Fatalf("pods %v can run for $%f, which is below the bound of $%f", pods, optimum, bound)
		}
	}
}

// Full nodes are the hardest case, since no waste is left to hide a bound that is too high.
func TestNoFullFleetBeatsTheBound(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 5000 {
		var demand resources
		price := 0.0
		for range 1 + random.IntN(3) {
			instanceType, count := catalogue[random.IntN(len(catalogue))], 1+random.IntN(20)
			demand, price = demand.plus(instanceType.room().times(count)), price+instanceType.hourlyPrice*float64(count)
		}
		if bound := leastHourlyPrice(demand); bound > price+1e-9 {
			t.Fatalf("a fleet has room for %s at $%f, which is below the bound of $%f", demand, price, bound)
		}
	}
}

func TestTheBoundCanBeReached(t *testing.T) {
	compute, general := typeNamed("c5.xlarge"), typeNamed("m5.2xlarge")
	for _, counts := range [][2]int{{0, 0}, {4, 0}, {0, 3}, {2, 5}} {
		demand := compute.room().times(counts[0]).plus(general.room().times(counts[1]))
		price := compute.hourlyPrice*float64(counts[0]) + general.hourlyPrice*float64(counts[1])
		if bound := leastHourlyPrice(demand); !near(bound, price) {
			t.Errorf("the bound for %v full nodes is $%f, want their price of $%f", counts, bound, price)
		}
	}
}

func TestADaysBound(t *testing.T) {
	node := typeNamed("m5.2xlarge")
	const nodeHours = 2*4 + 5*8 + 1*8 + 2*4 + 10*2
	if got, want := smallDay(node.room()).lowerBound(), nodeHours*node.hourlyPrice; !near(got, want) {
		t.Errorf("the bound is $%f, want $%f", got, want)
	}
}
