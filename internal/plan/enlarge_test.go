package plan_test

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/plan"
)

func TestGrowthBudget(t *testing.T) {
	const gpu = "nvidia.com/gpu"
	one := ct.Resources(gpu, "1")[gpu]
	for name, c := range map[string]struct {
		budget  float64
		prepare func(*fixture)
		rules   []func(*corev1.Pod)
		want    want
	}{
		"none":                {want: want{"small": 1}},
		"too little":          {budget: 0.9, want: want{"small": 1}},
		"enough for one size": {budget: 2.9, want: want{"medium": 1}},
		"plenty":              {budget: 100, want: want{"large": 1}},
		"the largest pool is full": {budget: 100, want: want{"medium": 1},
			prepare: func(f *fixture) { f.pools[2].Max = 0 }},
		"only the small nodes are spot": {budget: 100, want: want{"small": 1},
			prepare: func(f *fixture) { f.pools[0].Cost = 0.4 }},
		"a pod that needs a host of its own": {budget: 100, want: want{"small": 1},
			rules: []func(*corev1.Pod){apartFrom("web")}},
		"a pod that needs the small nodes' zone": {budget: 100, want: want{"small": 1},
			prepare: func(f *fixture) { f.pools[0].Template.Labels[zone] = "b" },
			rules:   []func(*corev1.Pod){func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{zone: "b"} }}},
		"a larger node that holds no more of these pods": {budget: 100, want: want{"small": 1},
			prepare: func(f *fixture) {
				f.pools = []plan.Pool{pool("small", "a", 1200, 8000, 1), pool("medium", "a", 1800, 12_000, 1.5)}
			}},
		"every size has one GPU": {budget: 100, want: want{"small": 1},
			prepare: func(f *fixture) {
				for _, p := range f.pools {
					p.Template.Status.Allocatable[gpu] = one
				}
			},
			rules: []func(*corev1.Pod){func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests[gpu] = one }}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, pool("small", "a", 2000, 8000, 1), pool("medium", "a", 4000, 16_000, 2), pool("large", "a", 8000, 32_000, 4))
			if f.growthBudget = c.budget; c.prepare != nil {
				c.prepare(f)
			}
			f.pending(replicas("web", 1, 1000, 1000, c.rules...)...)
			f.expect(c.want, 0)
		})
	}
}

func TestAGrowthBudgetAddsNoNodeAndStrandsNoPod(t *testing.T) {
	const budget = 0.5
	enlarged := 0
	for seed := range uint64(400) {
		f := randomFixture(t, seed)
		f.pods = slices.DeleteFunc(f.pods, func(p plan.Pod) bool { return slices.Contains(p.TopologyKeys(), host) || p.HasHostPorts() })
		cheapest := f.solve()
		f.growthBudget = budget
		p := f.solve()
		if len(p.NewNodes) > len(cheapest.NewNodes) || unplaced(p) > unplaced(cheapest) || p.Cost > cheapest.Cost+budget {
			t.Errorf("seed %d: %v at %.2f leaves %d pods, and without the budget %v at %.2f leaves %d",
				seed, counts(p), p.Cost, unplaced(p), counts(cheapest), cheapest.Cost, unplaced(cheapest))
		}
		if p.EnlargedForGrowth {
			enlarged++
		}
	}
	if enlarged < 10 {
		t.Errorf("only %d plans used the budget", enlarged)
	}
}
