package scenario

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/volumes"
)

// In these scenarios nodes are needed, and the question is which, how many and how soon.

func TestRealNeedBehindDaemonSets(t *testing.T) {
	wantOneAtOnce(t, RealNeed(t, alone(t)))
}

func TestFirstConsumer(t *testing.T) {
	g := alone(t).start(t, testenv.Pool{Spec: sim.Spec{Name: workers, Size: 1}})
	g.Deploy(wholeNodes("web", 1))
	database := wholeNodes("db", 1)
	database.StorageClass = volumes.FirstConsumer
	g.Deploy(database)
	g.StartAutoscaler()
	settle(g)
	wantOneAtOnce(t, g)
}

// Today's autoscaler gets this right by itself. The guard must not spoil it.
func TestSpread(t *testing.T) {
	play(t, on(onAWS, onGCE), func(t *testing.T, stage Stage) {
		var pools []testenv.Pool
		for _, zone := range []string{"a", "b", "c"} {
			pools = append(pools, testenv.Pool{Spec: sim.Spec{Name: "zone-" + zone, Zones: []string{zone}, CPUs: 8}})
		}
		setup := stage.setup(pools...)
		setup.Autoscaler.Balance = true
		g := testenv.Start(t, setup)
		web := testenv.Workload{Name: "web", Replicas: 100, CPU: "200m"}
		web.Adjust = func(pod *corev1.PodSpec) {
			pod.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
				MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: web.Selector(),
			}}
		}
		g.Deploy(web)
		g.StartAutoscaler()
		settle(g)

		sizes := []int{g.Added("zone-a"), g.Added("zone-b"), g.Added("zone-c")}
		t.Logf("added %v", sizes)
		wantAllUsed(t, g, "zone-a", "zone-b", "zone-c")
		if slices.Max(sizes)-slices.Min(sizes) > 1 {
			t.Errorf("the zones got %v nodes, want them within one of each other", sizes)
		}
	})
}

func TestSoldOut(t *testing.T) {
	play(t, on(onAWS, onGCE), func(t *testing.T, stage Stage) {
		soldOut := []string{"first", "second"}
		g := stage.start(t,
			testenv.Pool{Spec: sim.Spec{Name: soldOut[0], Zones: []string{"b"}}},
			testenv.Pool{Spec: sim.Spec{Name: soldOut[1], Zones: []string{"c"}}},
			xlarge)
		for _, pool := range soldOut {
			g.Cloud.Fleet().Update(pool, func(group *sim.Group) { group.LaunchDelay, group.Failure = 2*time.Second, &sim.Failure{} })
		}
		g.Deploy(wholeNodes("web", 1))
		g.StartAutoscaler()
		g.Await("the first order", func() bool { return g.Added() > 0 })
		ordered, loops := time.Now(), g.LoopsBegun()
		g.Await("an order from the third pool", func() bool { return g.Added(xlarge.Name) > 0 })
		took := time.Since(ordered).Round(100 * time.Millisecond)
		t.Logf("the third pool was ordered %v after the first", took)
		// Scaled, there is a loop a second, and loops are the fairer clock on a slow machine.
		if took > 35*time.Second && (testenv.RealTime() || g.LoopsBegun()-loops > 35) {
			t.Error("want it within 35s")
		}
		settle(g)
		wantOneAtOnce(t, g, xlarge.Name)
		for _, pool := range soldOut {
			wantAdded(t, stage, g, 1, pool)
			g.Await("the failed order to be cancelled", func() bool { return g.Cloud.Fleet().Group(pool).Target() == 0 })
		}
	})
}

func TestTwoCloudsAtOnce(t *testing.T) {
	g := alone(t).start(t, testenv.Pool{Spec: sim.Spec{Name: workers, Max: 1}, Nodes: notBooted})
	other := gce()
	t.Cleanup(other.Close)
	other.AddGroup(sim.Spec{Name: "overflow"})
	other.AddGroup(sim.Spec{Name: "spare", CPUs: 8})
	g.Nodeweir.Config = strings.Replace(g.Nodeweir.Config, "clouds: [", "clouds: ["+other.ConfigYAML()+", ", 1)
	g.Nodeweir.Env = append(g.Nodeweir.Env, other.Env()...)
	g.Nodeweir.Config += "- {match: overflow, max: 2}\n- {match: spare, max: 2}\n"
	g.RestartNodeweir()

	// Three pods fill the small pools of both clouds. An autoscaler that has
	// forgotten those orders would go on to the spare pool.
	g.Deploy(wholeNodes("web", 3))
	g.StartAutoscaler()
	g.Await("an order in each cloud", func() bool { return g.Added() == 1 && other.Fleet().Group("overflow").Added == 2 })
	g.StopAutoscaler()
	g.StartAutoscaler()
	wantReason(onAWS.Stage, g, "FitsComingNode")
	g.AwaitLoops(2)
	if added := other.Fleet().Group("spare").Added; added > 0 {
		t.Errorf("added %d spare nodes for pods whose nodes are coming", added)
	}
}

// wantAllUsed demands that a pod runs on every node that was added to the pools.
func wantAllUsed(t *testing.T, g *testenv.Environment, pools ...string) {
	t.Helper()
	used := 0
	for _, node := range g.Nodes(pools...) {
		if slices.ContainsFunc(g.Pods(), func(pod *corev1.Pod) bool { return pod.Spec.NodeName == node.Name }) {
			used++
		}
	}
	if added := g.Added(pools...); added != used {
		t.Errorf("added %d nodes %v, of which pods use %d", added, pools, used)
	}
}
