package plan_test

import (
	"fmt"
	"maps"
	"testing"

	corev1 "k8s.io/api/core/v1"

	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/plan"
)

func TestSpreadUsesAllOfAMultiZonePoolsMaximum(t *testing.T) {
	for name, c := range map[string]struct {
		rules []func(*corev1.Pod)
		// aheadOfC is how many more pods each of the zones a and b has than c.
		aheadOfC, limit int
		want            want
	}{
		"over zones":           {[]func(*corev1.Pod){spreadOver(zone)}, 0, 6, want{"a": 2, "b": 2, "c": 2}},
		"over zones and hosts": {[]func(*corev1.Pod){spreadOver(zone), spreadOver(host)}, 0, 9, want{"a": 3, "b": 3, "c": 3}},
		"with one zone behind": {[]func(*corev1.Pod){spreadOver(zone)}, 30, 6, want{"a": 1, "b": 1, "c": 4}},
	} {
		t.Run(name, func(t *testing.T) {
			f := fullZones(t, 600, c.rules...)
			for i := range f.pools {
				f.pools[i].ID, f.pools[i].Max = "multi-zone", c.limit
			}
			for i, pod := range replicas("ahead", 2*c.aheadOfC, 0, 0) {
				pod.Labels["app"] = "web"
				f.Put(ct.On([]string{"ready-a", "ready-b"}[i%2], pod))
			}
			if got := countsByZone(f.solve()); !maps.Equal(got, c.want) {
				t.Errorf("got %v, want %v", got, c.want)
			}
		})
	}
}

func TestSpreadGetsAMultiZonePoolsLastNodesWhereItCanUseThem(t *testing.T) {
	for _, c := range []struct {
		running           [3]int
		pending, milliCPU int
		limit             int
		want              want
	}{
		{[3]int{3, 1, 0}, 4, 1000, 1, want{"c": 1}},
		{[3]int{3, 3, 0}, 11, 3000, 4, want{"c": 4}},
		{[3]int{0, 3, 2}, 8, 3000, 3, want{"a": 3}},
	} {
		f := threeZones(t)
		f.pools = multiZonePool("multi-zone", c.limit, "a", "b", "c")
		for i, z := range []string{"a", "b", "c"} {
			for _, pod := range replicas("web-"+z, c.running[i], 0, 0) {
				pod.Labels["app"] = "web"
				f.Put(ct.On("full-"+z, pod))
			}
		}
		f.pending(replicas("web", c.pending, c.milliCPU, 100, spreadOver(zone))...)
		if got := countsByZone(f.solve()); !maps.Equal(got, c.want) {
			t.Errorf("with %v running: got %v, want %v", c.running, got, c.want)
		}
	}
}

// reserve lets only the pods of an app use some pools.
func (f *fixture) reserve(app string, pools ...plan.Pool) {
	for _, p := range pools {
		p.Accepts = func(pod int) bool { return f.pods[pod].Labels["app"] == app }
		f.pools = append(f.pools, p)
	}
}

func TestAFullMultiZonePoolDoesNotAffectOtherPools(t *testing.T) {
	setUp := func(t *testing.T, rules ...func(*corev1.Pod)) *fixture {
		f := threeZones(t)
		f.reserve("web", multiZonePool("multi-zone", 3, "a", "b", "c")...)
		f.pending(replicas("web", 10, 3000, 100, append(rules, spreadOver(zone))...)...)
		return f
	}
	t.Run("they get their cheapest nodes", func(t *testing.T) {
		f := setUp(t)
		f.reserve("db", pool("small", "a", 4000, 30_000, 1), pool("large", "a", 6000, 30_000, 1.6))
		f.pending(replicas("db", 6, 1000, 100)...)
		f.expect(want{"multi-zone": 3, "large": 1}, 7)
	})
	t.Run("they get nodes although its own pods fit none", func(t *testing.T) {
		f := setUp(t, func(pod *corev1.Pod) {
			pod.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: host, LabelSelector: selecting("absent")}},
			}}
		})
		f.reserve("db", zonalPools(4000)...)
		f.pending(replicas("db", 3, 3000, 100, spreadOver(zone))...)
		f.expect(want{"a": 1, "b": 1, "c": 1}, 10)
	})
}

func TestAMultiZonePoolsLastNodesAvoidACostlyZone(t *testing.T) {
	f := newFixture(t, multiZonePool("multi-zone", 3, "a", "b")...)
	f.pools[0].Cost = 100
	for z, count := range map[string]int{"a": 8, "b": 3} {
		f.pending(replicas("db-"+z, count, 3000, 100, func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{zone: z} })...)
	}
	if got := countsByZone(f.solve()); !maps.Equal(got, want{"b": 3}) {
		t.Errorf("got %v", got)
	}
}

func TestSpreadThatDoesNotDivideEvenlyUsesAllOfAMultiZonePoolsMaximum(t *testing.T) {
	for pending := 7; pending < 12; pending++ {
		f := fullZones(t, 0)
		f.pending(replicas("db", pending, 7000, 100, spreadOver(zone))...)
		for i := range f.pools {
			f.pools[i].ID, f.pools[i].Max = "multi-zone", 6
		}
		f.expect(want{"multi-zone": 6}, pending-6)
	}
}

// threeZones has a node with no room in each of the zones a, b and c, so that a spread counts all three.
func threeZones(t testing.TB) *fixture {
	f := newFixture(t)
	f.Put(node("full-a", "a", 0, 30_000), node("full-b", "b", 0, 30_000), node("full-c", "c", 0, 30_000))
	return f
}

// multiZonePool has nodes of 4 CPUs that cost 1.
func multiZonePool(id string, limit int, zones ...string) (pools []plan.Pool) {
	for _, z := range zones {
		p := pool(id, z, 4000, 30_000, 1)
		p.Max = limit
		pools = append(pools, p)
	}
	return pools
}

func TestEachMultiZonePoolLimitsOnlyItsOwnWorkloads(t *testing.T) {
	for name, dbReplicas := range map[string]int{"the other pool is just large enough": 3, "both pools are too small": 4} {
		t.Run(name, func(t *testing.T) {
			f := threeZones(t)
			f.reserve("web", multiZonePool("web", 3, "a", "b", "c")...)
			for _, p := range multiZonePool("shared", 3, "a", "b", "c") {
				p.Accepts = func(pod int) bool { return f.pods[pod].Labels["app"] != "web" }
				f.pools = append(f.pools, p)
			}
			f.reserve("batch", pool("on-demand", "a", 4000, 30_000, 3))
			f.pending(replicas("web", 30, 3000, 100, spreadOver(zone))...)
			f.pending(replicas("batch", 3, 3000, 100)...)
			f.pending(replicas("db", dbReplicas, 3000, 100, spreadOver(zone))...)
			f.expect(want{"web": 3, "shared": 3, "on-demand": 3}, 27+dbReplicas-3)
		})
	}
}

func TestPodsWithAnotherPoolLeaveAFullPoolToASpread(t *testing.T) {
	f := threeZones(t)
	f.pools = multiZonePool("multi-zone", 3, "a", "b", "c")
	f.reserve("batch", pool("on-demand", "a", 4000, 30_000, 3))
	f.pending(replicas("batch", 3, 3000, 100)...)
	f.pending(replicas("web", 4, 3000, 100, spreadOver(zone))...)
	f.expect(want{"multi-zone": 3, "on-demand": 3}, 1)
}

func TestPodsThatTriggerAScaleUpGetAMultiZonePoolsLastNodes(t *testing.T) {
	f := threeZones(t)
	f.pools = multiZonePool("multi-zone", 2, "a", "b", "c")
	f.upcoming = []string{"a1", "a2", "a3"}
	for _, name := range f.upcoming {
		f.Put(node(name, "a", 4000, 30_000))
	}
	web := replicas("web", 10, 3000, 100, spreadOver(zone))
	f.pending(web[0])
	f.pending(replicas("api", 3, 2000, 100, spreadOver(zone))...)
	f.pending(web[1:]...)
	for i := range f.pods[4:] {
		f.pods[4+i].NeverTriggersScaleUp = true
	}
	if got := countsByZone(f.solve()); !maps.Equal(got, want{"b": 1, "c": 1}) {
		t.Errorf("got %v, want a node in each of b and c", got)
	}
}

func TestAFullMultiZonePoolLimitsASpreadInOtherZonesToo(t *testing.T) {
	f := threeZones(t)
	f.pools = append(multiZonePool("multi-zone", 2, "a", "b"), pool("small", "c", 4000, 30_000, 1), pool("huge", "c", 48_000, 30_000, 10))
	f.pending(replicas("web", 48, 3000, 100, spreadOver(zone))...)
	f.expect(want{"multi-zone": 2, "small": 2}, 44)
}

func TestPodsThatTriggerNoScaleUpAddNoNodeToASpread(t *testing.T) {
	f := threeZones(t)
	f.pools = multiZonePool("multi-zone", 100, "a", "b", "c")
	web := replicas("web", 4, 2000, 100, spreadOver(zone))
	f.Put(ct.On("full-c", web[2]), ct.On("full-c", web[3]))
	f.pending(web[0], replicas("web", 5, 1000, 100, spreadOver(zone))[4], web[1])
	f.pods[2].NeverTriggersScaleUp = true
	if p := f.solve(); len(p.NewNodes) != 1 {
		t.Errorf("got %v, want one node", countsByZone(p))
	}
}

// BenchmarkFullMultiZonePools plans 20 workloads of 50 pods that spread over zones, in 20 pools that are too small.
func BenchmarkFullMultiZonePools(b *testing.B) {
	for name, shared := range map[string]bool{"shared": true, "one for each workload": false} {
		b.Run(name, func(b *testing.B) {
			f := threeZones(b)
			var workloads [][]*corev1.Pod
			for i := range 20 {
				app := fmt.Sprint("app-", i)
				workloads = append(workloads, replicas(app, 50, 1500+70*i, 100, spreadOver(zone)))
				if pools := multiZonePool(app, 10, "a", "b", "c"); shared {
					f.pools = append(f.pools, pools...)
				} else {
					f.reserve(app, pools...)
				}
			}
			for i := range 1000 {
				f.pending(workloads[i%20][i/20])
			}
			for b.Loop() {
				if p := f.solve(); len(p.NewNodes) != 200 {
					b.Fatalf("got %d nodes, want all 200", len(p.NewNodes))
				}
			}
		})
	}
}
