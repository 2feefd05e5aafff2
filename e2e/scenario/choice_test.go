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
	wantOneWithoutVeto(t, RealNeed(t, defaultVariant(t)))
}

func TestFirstConsumer(t *testing.T) {
	env := defaultVariant(t).start(t, testenv.Pool{Spec: sim.Spec{Name: workers, Size: 1}})
	env.Deploy(onePodPerNode("web", 1))
	database := onePodPerNode("db", 1)
	database.StorageClass = volumes.FirstConsumer
	env.Deploy(database)
	env.StartAutoscaler()
	awaitSteadyState(env)
	wantOneWithoutVeto(t, env)
}

// Today's autoscaler gets this right by itself. The guard must not spoil it.
func TestSpread(t *testing.T) {
	runVariants(t, on(guardedAWS, guardedGCE), func(t *testing.T, variant Variant) {
		var pools []testenv.Pool
		for _, zone := range []string{"a", "b", "c"} {
			pools = append(pools, testenv.Pool{Spec: sim.Spec{Name: "zone-" + zone, Zones: []string{zone}, CPUs: 8}})
		}
		setup := variant.setup(pools...)
		setup.Autoscaler.Balance = true
		env := testenv.Start(t, setup)
		web := testenv.Workload{Name: "web", Replicas: 100, CPU: "200m"}
		web.Adjust = func(pod *corev1.PodSpec) {
			pod.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
				MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: web.Selector(),
			}}
		}
		env.Deploy(web)
		env.StartAutoscaler()
		awaitSteadyState(env)

		sizes := []int{env.Added("zone-a"), env.Added("zone-b"), env.Added("zone-c")}
		t.Logf("added %v", sizes)
		wantAllUsed(t, env, "zone-a", "zone-b", "zone-c")
		if slices.Max(sizes)-slices.Min(sizes) > 1 {
			t.Errorf("the zones got %v nodes, want them within one of each other", sizes)
		}
	})
}

func TestSoldOut(t *testing.T) {
	runVariants(t, on(guardedAWS, guardedGCE), func(t *testing.T, variant Variant) {
		soldOut := []string{"first", "second"}
		env := variant.start(t,
			testenv.Pool{Spec: sim.Spec{Name: soldOut[0], Zones: []string{"b"}}},
			testenv.Pool{Spec: sim.Spec{Name: soldOut[1], Zones: []string{"c"}}},
			xlarge)
		for _, pool := range soldOut {
			env.Cloud.Fleet().Update(pool, func(group *sim.Group) { group.LaunchDelay, group.Failure = 2*time.Second, &sim.Failure{} })
		}
		env.Deploy(onePodPerNode("web", 1))
		env.StartAutoscaler()
		env.Await("the first order", func() bool { return env.Added() > 0 })
		ordered, loops := time.Now(), env.LoopsBegun()
		env.Await("an order from the third pool", func() bool { return env.Added(xlarge.Name) > 0 })
		took := time.Since(ordered).Round(100 * time.Millisecond)
		t.Logf("the third pool was ordered %v after the first", took)
		// Scaled, there is a loop a second, and loops are the fairer measure on a slow machine.
		if took > 35*time.Second && (testenv.RealTime() || env.LoopsBegun()-loops > 35) {
			t.Error("want it within 35s")
		}
		awaitSteadyState(env)
		wantOneWithoutVeto(t, env, xlarge.Name)
		for _, pool := range soldOut {
			wantAdded(t, variant, env, 1, pool)
			env.Await("the failed order to be cancelled", func() bool { return env.Cloud.Fleet().Group(pool).Target() == 0 })
		}
	})
}

func TestTwoCloudsAtOnce(t *testing.T) {
	env := defaultVariant(t).start(t, testenv.Pool{Spec: sim.Spec{Name: workers, Max: 1}, Nodes: notBooted})
	other := gce()
	t.Cleanup(other.Close)
	other.AddGroup(sim.Spec{Name: "overflow"})
	other.AddGroup(sim.Spec{Name: "spare", CPUs: 8})
	env.Nodeweir.Config = strings.Replace(env.Nodeweir.Config, "clouds: [", "clouds: ["+other.ConfigYAML()+", ", 1)
	env.Nodeweir.Env = append(env.Nodeweir.Env, other.Env()...)
	env.Nodeweir.Config += "- {match: overflow, max: 2}\n- {match: spare, max: 2}\n"
	env.RestartNodeweir()

	// Three pods fill the small pools of both clouds. An autoscaler that has
	// forgotten those orders would go on to the spare pool.
	env.Deploy(onePodPerNode("web", 3))
	env.StartAutoscaler()
	env.Await("an order in each cloud", func() bool { return env.Added() == 1 && other.Fleet().Group("overflow").Added == 2 })
	env.StopAutoscaler()
	env.StartAutoscaler()
	wantReason(guardedAWS.Variant, env, "FitsComingNode")
	env.AwaitLoops(2)
	if added := other.Fleet().Group("spare").Added; added > 0 {
		t.Errorf("added %d spare nodes for pods whose nodes are coming", added)
	}
}

// wantAllUsed requires that a pod runs on every node that was added to the pools.
func wantAllUsed(t *testing.T, env *testenv.Environment, pools ...string) {
	t.Helper()
	used := 0
	for _, node := range env.Nodes(pools...) {
		if slices.ContainsFunc(env.Pods(), func(pod *corev1.Pod) bool { return pod.Spec.NodeName == node.Name }) {
			used++
		}
	}
	if added := env.Added(pools...); added != used {
		t.Errorf("added %d nodes %v, of which pods use %d", added, pools, used)
	}
}
