package plan_test

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/plan"
	"github.com/nodeweir/nodeweir/internal/scheduling"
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

	// The other workload keeps that room even if one of its pods fits nowhere.
	f.pending(replicas("db", 7, 99_000, 100, spreadOver(zone), spreadOver(host))[6])
	for i, pod := range f.pods {
		owned := pod.DeepCopy()
		owned.OwnerReferences = []metav1.OwnerReference{{UID: types.UID(pod.Labels["app"]), Controller: new(true)}}
		f.pods[i].Pod = scheduling.NewPod(owned)
	}
	f.expect(want{"web-a": 1, "web-b": 1, "web-c": 1}, 1)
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
		if got := f.solve().CountIfPoolTakesAll("small"); got != 4 {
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
