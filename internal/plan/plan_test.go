package plan_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/plan"
)

const (
	zone = corev1.LabelTopologyZone
	host = corev1.LabelHostname
)

type want = map[string]int

// fullZones has a node in each zone that is full of the app's pods, and more of them pending.
func fullZones(t *testing.T, pending int, rules ...func(*corev1.Pod)) *fixture {
	f := newFixture(t, zonalPools(7910)...)
	pods := replicas("web", 30+pending, 750, 100, rules...)
	for i, z := range []string{"a", "b", "c"} {
		f.Put(node("ready-"+z, z, 7910, 30_000))
		for _, pod := range pods[10*i:][:10] {
			f.Put(ct.On("ready-"+z, pod))
		}
	}
	f.pending(pods[30:]...)
	return f
}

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
		f := newFixture(t, zonalPools(4000)...)
		for i, z := range []string{"a", "b", "c"} {
			f.pools[i].ID, f.pools[i].Max = "multi-zone", c.limit
			f.Put(node("full-"+z, z, 0, 30_000))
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
		f := newFixture(t)
		for _, z := range []string{"a", "b", "c"} {
			p := pool("multi-zone", z, 4000, 30_000, 1)
			p.Max = 3
			f.reserve("web", p)
			f.Put(node("full-"+z, z, 0, 30_000))
		}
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

func TestOneWorkloadsHostSpreadDoesNotHideAnothersRoom(t *testing.T) {
	f := newFixture(t)
	for _, app := range []string{"web", "db"} {
		pods := replicas(app, 6, 750, 100, spreadOver(zone), spreadOver(host), func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{"app": app} })
		for i, z := range []string{"a", "b", "c"} {
			p, ready := pool(app+"-"+z, z, 7910, 30_000, 1), node("ready-"+app+"-"+z, z, 7910, 30_000)
			p.Template.Labels["app"], ready.Labels["app"] = app, app
			f.pools = append(f.pools, p)
			f.Put(ready, ct.On(ready.Name, pods[i]))
		}
		f.pending(pods[3:]...)
	}
	full, upcoming := node("full", "a", 0, 30_000), node("upcoming", "a", 7910, 30_000)
	full.Labels["app"], upcoming.Labels["app"] = "web", "db"
	f.Put(full, upcoming)
	f.upcoming = []string{upcoming.Name}
	f.expect(want{"web-a": 1, "web-b": 1, "web-c": 1}, 0)
}

func TestAMultiZonePoolsLastNodesAvoidACostlyZone(t *testing.T) {
	f := newFixture(t, pool("multi-zone", "a", 4000, 30_000, 100), pool("multi-zone", "b", 4000, 30_000, 1))
	f.pools[0].Max, f.pools[1].Max = 3, 3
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

func TestSpread(t *testing.T) {
	for pending, nodes := range map[int]int{3: 1, 30: 1, 60: 2, 63: 3, 600: 20} {
		t.Run(fmt.Sprint(pending, " pods over zones and hosts"), func(t *testing.T) {
			fullZones(t, pending, spreadOver(zone), spreadOver(host)).expect(want{"a": nodes, "b": nodes, "c": nodes}, 0)
		})
	}
	t.Run("over hosts alone", func(t *testing.T) {
		fullZones(t, 60, spreadOver(host)).expect(want{"a": 6}, 0)
	})
	t.Run("one zone's nodes are already on their way", func(t *testing.T) {
		f := fullZones(t, 60, spreadOver(zone), spreadOver(host))
		f.Put(node("a1", "a", 7910, 30_000), node("a2", "a", 7910, 30_000), node("b1", "b", 7910, 30_000))
		f.upcoming = []string{"a1", "a2", "b1"}
		f.expect(want{"b": 1, "c": 2}, 0)
	})
	t.Run("a zone that cannot grow limits the others", func(t *testing.T) {
		f := fullZones(t, 60, spreadOver(zone))
		f.pools[2].Max = 0
		f.expect(want{"a": 1, "b": 1}, 58)
	})
	t.Run("ready nodes have room that one full zone blocks", func(t *testing.T) {
		f := fullZones(t, 30, spreadOver(zone))
		f.Put(node("roomy-b", "b", 7910, 30_000), node("roomy-c", "c", 7910, 30_000))
		f.expect(want{"a": 1}, 0)
	})
	t.Run("a full host with few replicas limits the others", func(t *testing.T) {
		f := fullZones(t, 12, spreadOver(host))
		f.Put(node("small", "a", 800, 30_000), ct.On("small", replicas("web", 1, 750, 100)[0]))
		f.expect(want{"a": 6}, 0)
	})
	t.Run("a full host with no replica keeps them off the room on ready nodes", func(t *testing.T) {
		for _, roomy := range [][]string{{"a"}, {"a", "b", "c"}} {
			f := newFixture(t, zonalPools(7910)...)
			pods := replicas("web", 12, 750, 100, spreadOver(zone), spreadOver(host))
			f.Put(node("full", "a", 0, 30_000))
			for i, z := range []string{"a", "b", "c"} {
				milliCPU := 750
				if slices.Contains(roomy, z) {
					milliCPU = 7910
				}
				f.Put(node("ready-"+z, z, milliCPU, 30_000), ct.On("ready-"+z, pods[i]))
			}
			f.pending(pods[3:]...)
			f.expect(want{"a": 3, "b": 3, "c": 3}, 0)
		}
	})
	t.Run("no zone is opened without need", func(t *testing.T) {
		f := newFixture(t, zonalPools(7910)...)
		f.pending(replicas("web", 4, 750, 100, spreadOver(zone))...)
		f.expect(want{"a": 1}, 0)
	})
	t.Run("a small node for the remainder would limit the large ones", func(t *testing.T) {
		f := newFixture(t, pool("large", "a", 8000, 30_000, 4), pool("small", "a", 2000, 30_000, 1.5))
		f.pending(replicas("web", 17, 1000, 100, spreadOver(host))...)
		f.expect(want{"large": 3}, 0)
	})
}

func TestRulesAboutHosts(t *testing.T) {
	pools := []plan.Pool{pool("large", "a", 8000, 30_000, 3), pool("small", "a", 2000, 8000, 1)}
	t.Run("anti-affinity wants many small nodes", func(t *testing.T) {
		f := newFixture(t, pools...)
		f.pending(replicas("db", 8, 1000, 100, apartFrom("db"))...)
		f.pending(replicas("web", 8, 1000, 100)...)
		if p := f.solve(); len(p.NewNodes) != 8 || p.Count("small") != 8 || unplaced(p) > 0 {
			t.Errorf("got %v and %d pods unplaced, want 8 small nodes", counts(p), unplaced(p))
		}
	})
	t.Run("a host port", func(t *testing.T) {
		f := newFixture(t, pools...)
		f.pending(replicas("ingress", 3, 100, 100, func(pod *corev1.Pod) {
			pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80, Protocol: corev1.ProtocolTCP}}
		})...)
		f.expect(want{"small": 3}, 0)
	})
	t.Run("anti-affinity between workloads, which only the filters know of", func(t *testing.T) {
		f := newFixture(t, pools...)
		f.pending(replicas("x", 1, 100, 100)...)
		f.pending(replicas("y", 1, 100, 100, apartFrom("x"))...)
		f.expect(want{"small": 2}, 0)
	})
}

func TestVolumes(t *testing.T) {
	statefulSet := func(f *fixture, zones ...string) {
		for i, pod := range replicas("db", len(zones), 100, 100) {
			claim := ct.Claim(pod.Name, storagev1.VolumeBindingImmediate)
			pod.OwnerReferences = []metav1.OwnerReference{{UID: "db", Controller: new(true)}}
			f.Put(ct.Bind(claim, zones[i]), claim)
			f.pending(ct.Mounting(pod, claim.Name))
		}
	}
	t.Run("each pod goes to its volume's zone", func(t *testing.T) {
		f := newFixture(t, zonalPools(2000)...)
		statefulSet(f, "b", "c", "c", "elsewhere")
		f.expect(want{"b": 1, "c": 1}, 1)
	})
	t.Run("attach limits", func(t *testing.T) {
		f := newFixture(t, zonalPools(2000)...)
		f.Put(ct.CSINode("sample", 2))
		f.pools[0].CSINodeName = "sample"
		statefulSet(f, "a", "a", "a", "a", "a")
		f.expect(want{"a": 3}, 0)
	})
}

func TestChoice(t *testing.T) {
	t.Run("a large node for most, and a small one for the rest", func(t *testing.T) {
		f := newFixture(t, pool("small", "a", 2000, 8000, 1), pool("large", "a", 8000, 30_000, 3))
		f.pending(replicas("web", 9, 1000, 100)...)
		f.expect(want{"large": 1, "small": 1}, 0)
	})
	t.Run("DaemonSets tip the balance to fewer nodes", func(t *testing.T) {
		f := newFixture(t, pool("small", "a", 2000, 8000, 1), pool("large", "a", 8000, 30_000, 4.2))
		f.pending(replicas("web", 7, 1000, 100)...)
		f.expect(want{"small": 4}, 0)
		f.Put(ct.DaemonSet("agent", "cpu", "200m"))
		f.expect(want{"large": 1}, 0)
	})
	t.Run("the cheapest pool up to its limit", func(t *testing.T) {
		f := newFixture(t, pool("on-demand", "a", 2000, 8000, 3), pool("spot", "a", 2000, 8000, 1))
		f.pools[1].Max = 2
		f.pending(replicas("web", 5, 2000, 100)...)
		f.expect(want{"spot": 2, "on-demand": 3}, 0)
		f.pools[0].Max = 1
		f.expect(want{"spot": 2, "on-demand": 1}, 2)
	})
	t.Run("one limit for all the zones of a pool", func(t *testing.T) {
		f := newFixture(t, pool("on-demand", "a", 2000, 8000, 3))
		for _, zone := range []string{"a", "b", "c"} {
			spot := pool("spot", zone, 2000, 8000, 1)
			spot.Max = 2
			f.pools = append(f.pools, spot)
		}
		f.pending(replicas("web", 5, 2000, 100)...)
		f.expect(want{"spot": 2, "on-demand": 3}, 0)
	})
	t.Run("a pool's filter", func(t *testing.T) {
		f := newFixture(t, pool("cheap", "a", 2000, 8000, 1), pool("dear", "a", 2000, 8000, 3))
		f.pools[0].Accepts = func(pod int) bool { return pod != 0 }
		f.pending(replicas("web", 3, 2000, 100)...)
		f.expect(want{"cheap": 2, "dear": 1}, 0)
	})
	t.Run("optional pods choose the size, but buy no node", func(t *testing.T) {
		f := newFixture(t, pool("small", "a", 2000, 8000, 1), pool("large", "a", 8000, 30_000, 3))
		f.pending(replicas("web", 24, 1000, 100)...)
		for i := range f.pods[1:] {
			f.pods[1+i].NeverTriggersScaleUp = true
		}
		f.expect(want{"large": 1}, 16)
	})
	t.Run("a packing that the scheduler would not find is not relied on", func(t *testing.T) {
		// Two nodes would do, with one pod of each size. But the first takes both small pods.
		f := newFixture(t, pool("only", "a", 4000, 8000, 1))
		f.pending(replicas("small", 2, 1000, 100)...)
		f.pending(replicas("large", 2, 3000, 100)...)
		f.expect(want{"only": 3}, 0)
	})
	t.Run("preferring a pool", func(t *testing.T) {
		f := newFixture(t, pool("small", "a", 2000, 8000, 1), pool("large", "a", 8000, 30_000, 3))
		f.pending(replicas("web", 8, 1000, 100)...)
		f.pending(replicas("big", 1, 8000, 100)...)
		if got := f.solve().CountIfUsedFirst("small"); got != 4 {
			t.Errorf("got %v", got)
		}
	})
}

func TestASpreadOpensNoZoneWithoutNeed(t *testing.T) {
	f := newFixture(t, append(zonalPools(4000), pool("d", "d", 4000, 30_000, 100))...)
	pods := replicas("web", 24, 1000, 100, spreadOver(corev1.LabelTopologyZone))
	for i, zone := range []string{"a", "b", "c"} {
		f.Put(node("full-"+zone, zone, 4000, 30_000))
		for _, pod := range pods[4*i:][:4] {
			f.Put(ct.On("full-"+zone, pod))
		}
	}
	f.pending(pods[12:]...)
	f.expect(map[string]int{"a": 1, "b": 1, "c": 1}, 0)
}

func TestPodsOfManyOwnersThatCannotShareANodeGetSmallOnes(t *testing.T) {
	f := newFixture(t, pool("small", "a", 1900, 8000, 1), pool("large", "a", 16_000, 64_000, 6))
	f.pending(replicas("oversized", 1, 99_000, 100, apartFrom("runner"))...)
	for i, pod := range replicas("runner", 20, 1000, 100, apartFrom("runner")) {
		pod.Labels["job"] = fmt.Sprint(i)
		f.pending(pod)
	}
	f.expect(map[string]int{"small": 20}, 1)
}
