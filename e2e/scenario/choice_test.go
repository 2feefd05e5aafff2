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
		env.Deploy(spreadOver(testenv.Workload{Name: "web", Replicas: 100, CPU: "200m"}, corev1.LabelTopologyZone))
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

// The autoscaler tries one new node at a time, in one zone, where the spread lets it take one pod.
func TestGrowingSpread(t *testing.T) {
	t.Parallel()
	for name, balance := range map[string]bool{"balancing": true, "no balancing": false} {
		t.Run(name, func(t *testing.T) {
			runVariants(t, on(guardedAWS, unguardedAWS), func(t *testing.T, variant Variant) {
				const neededPerZone = 2
				env := GrowingSpread(t, variant, balance)
				needed := neededPerZone * len(zonalPools)
				t.Logf("needed %d, added %d", needed, env.Added())
				if !variant.guarded() {
					if env.Added() < 3*needed {
						t.Error("want at least three times the need without the guard: the fault did not show")
					}
					return
				}
				for _, pool := range zonalPools {
					if added := env.Added(pool); added > neededPerZone+1 {
						t.Errorf("added %d nodes to %s, which needs %d", added, pool, neededPerZone)
					}
				}
			})
		})
	}
}

// A large node holds five of onePodPerNode's pods, at the price of three small ones.
var (
	pricedSmall = testenv.Pool{Spec: sim.Spec{Name: "small", Max: 20}, Rule: "hourlyPrice: 0.1"}
	pricedLarge = testenv.Pool{Spec: sim.Spec{Name: "large", CPUs: 8}, Rule: "hourlyPrice: 0.3"}
)

func TestMixedPlan(t *testing.T) {
	runVariants(t, on(guardedAWS, guardedGCE, unguardedAWS), func(t *testing.T, variant Variant) {
		env := variant.start(t, pricedSmall, pricedLarge)
		env.Deploy(onePodPerNode("web", 11))
		env.StartAutoscaler()
		awaitSteadyState(env)
		if !variant.guarded() {
			// Eleven small nodes or three large ones both cost more than the mix.
			if small, large := env.Added("small"), env.Added("large"); small+3*large <= 7 {
				t.Errorf("added %d small and %d large nodes without the guard: the fault did not show", small, large)
			}
			return
		}
		wantAdded(t, variant, env, 2, "large")
		wantAdded(t, variant, env, 1, "small")
		for _, pool := range []string{"large", "small"} {
			env.Await("an Event that explains the choice of "+pool, func() bool {
				return slices.ContainsFunc(env.Events(), func(event corev1.Event) bool {
					return event.Reason == "NodePlanned" && strings.HasPrefix(event.Message, "Pool "+pool+" is chosen for ReplicaSet default/web.")
				})
			})
		}
	})
}

// These are the pools and pods of TestMixedPlan, where the guard chooses large nodes.
func TestPriorityExpanderKeepsTheChoice(t *testing.T) {
	variant := defaultVariant(t)
	env := startPreferring(t, variant, pricedSmall, pricedLarge)
	env.Deploy(onePodPerNode("web", 11))
	env.StartAutoscaler()
	env.Await("the first order", func() bool { return env.Added() > 0 })
	wantAdded(t, variant, env, 11, "small")
	awaitSteadyState(env)
	wantAdded(t, variant, env, 11)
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
	if autoscalerForgetsOrders(t) {
		wantReason(guardedAWS.Variant, env, "FitsComingNode")
	}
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
