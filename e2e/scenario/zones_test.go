package scenario

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/kubelet"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/provider/demand"
)

var threeZones = testenv.Pool{Spec: sim.Spec{Name: workers, Zones: []string{"a", "b", "c"}}}

// withVolumeIn starts a cluster in which a pod's volume is in one zone of an empty multi-zone pool.
func withVolumeIn(t *testing.T, variant Variant, zone string) *testenv.Environment {
	t.Helper()
	// No pod tolerates this pool. It only names the zone.
	marker := testenv.Pool{Spec: sim.Spec{Name: "marker", Zones: []string{zone}, Taints: []corev1.Taint{{Key: "unused", Effect: corev1.TaintEffectNoSchedule}}}}
	env := variant.start(t, threeZones, marker)
	env.Deploy(databases(1)...)
	env.BindVolume("db0", marker.Name)
	env.StartAutoscaler()
	return env
}

// The autoscaler's template of the pool is in zone a.
func TestVolumeInAnotherZoneOfThePool(t *testing.T) {
	runVariants(t, on(withLaunch, guardedAWS, guardedGCE, unguardedAWS), func(t *testing.T, variant Variant) {
		env := withVolumeIn(t, variant, "c")
		if !variant.guarded() {
			env.AwaitLoops(2)
			time.Sleep(2 * demand.SyncEvery)
			if env.AwaitLoops(2); env.Added() > 0 {
				t.Errorf("added %d nodes without the guard: the fault did not show", env.Added())
			}
			return
		}
		env.AwaitRunning()
		time.Sleep(demand.SyncEvery)
		env.AwaitLoops(2)
		if strings.Contains(t.Name(), "LaunchInstances") {
			wantAdded(t, variant, env, 1)
		} else {
			wantAdded(t, variant, env, 3) // The simulated clouds fill zones a and b first.
		}
	})
}

func TestSpreadOverTheZonesOfOnePool(t *testing.T) {
	runVariants(t, on(withLaunch, guardedAWS, guardedGCE), func(t *testing.T, variant Variant) {
		env := variant.start(t, threeZones)
		web := onePodPerNode("web", 6)
		web.Adjust = func(pod *corev1.PodSpec) {
			pod.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
				MaxSkew: 1, MinDomains: new(int32(3)), TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: web.Selector(),
			}}
		}
		env.Deploy(web)
		env.StartAutoscaler()
		awaitSteadyState(env)
		wantAdded(t, variant, env, 6)
	})
}

// The pod needs the template's zone, so the autoscaler asks. The group itself would pick another.
func TestTheFullestZoneOfThePool(t *testing.T) {
	runVariants(t, on(withLaunch), func(t *testing.T, variant Variant) {
		pool := threeZones
		pool.Size = 1
		env := variant.start(t, pool)
		web := onePodPerNode("web", 3)
		web.Adjust = func(pod *corev1.PodSpec) {
			pod.NodeSelector = map[string]string{corev1.LabelTopologyZone: env.Zone(workers)}
		}
		env.Deploy(web)
		env.StartAutoscaler()
		awaitSteadyState(env)
		wantAdded(t, variant, env, 2)
	})
}

func TestSoldOutIsKnownAtOnce(t *testing.T) {
	runVariants(t, on(withLaunch), func(t *testing.T, variant Variant) {
		soldOut := []string{"first", "second"}
		env := variant.start(t,
			testenv.Pool{Spec: sim.Spec{Name: soldOut[0], Zones: []string{"b"}}},
			testenv.Pool{Spec: sim.Spec{Name: soldOut[1], Zones: []string{"c"}}},
			xlarge)
		for _, pool := range soldOut {
			env.Cloud.Fleet().Update(pool, func(group *sim.Group) { group.Failure = &sim.Failure{} })
		}
		env.Cloud.Faults().Inject(sim.Fault{Match: sim.Writes, Delay: testenv.Scaled(time.Second)})
		env.Deploy(onePodPerNode("web", 1))
		env.StartAutoscaler()
		env.Await("the first call", func() bool { return env.Cloud.Faults().Calls(sim.Writes) > 0 })
		began, loops := time.Now(), env.LoopsBegun()
		env.Await("an instance in the third pool", func() bool { return env.Added(xlarge.Name) > 0 })
		took, loops := time.Since(began).Round(100*time.Millisecond), env.LoopsBegun()-loops
		t.Logf("the third pool had its instance %v and %d loops after the first call", took, loops)
		if loops > 3 || testenv.RealTime() && took > 5*time.Second {
			t.Error("want it within 5s, at one loop for each pool")
		}
		awaitSteadyState(env)
		wantOneWithoutVeto(t, env)
		for _, pool := range soldOut {
			if tries := len(env.Cloud.Fleet().Group(pool).Launches); tries != 1 {
				t.Errorf("%s was tried %d times", pool, tries)
			}
		}
	})
}

func TestSoldOutReplacementIsAbandoned(t *testing.T) {
	runVariants(t, on(withLaunch), func(t *testing.T, variant Variant) {
		env := variant.start(t, testenv.Pool{Spec: sim.Spec{Name: workers, Size: 1}}, xlarge)
		// The failure is reported at once only while a pod is pending.
		env.SetNodeBehaviour(xlarge.Name, notBooted)
		fleet := env.Cloud.Fleet()
		fleet.Update(workers, func(group *sim.Group) {
			group.Failure = &sim.Failure{}
			group.Replace(group.Instances[0].Name)
		})
		env.Await("the node to go", func() bool { return len(env.Nodes(workers)) == 0 })
		env.Deploy(onePodPerNode("web", 1))
		env.StartAutoscaler()
		if autoscalerForgetsOrders(t) {
			env.Await("an instance in the other pool", func() bool { return env.Added(xlarge.Name) > 0 })
		}
		env.Await("the autoscaler to cancel the order", func() bool {
			// It caches a pool's instances for two real minutes, and so would miss the failure.
			env.StopAutoscaler()
			env.StartAutoscaler()
			env.AwaitLoops(1)
			reply, err := env.Provider().NodeGroupTargetSize(t.Context(), &externalgrpc.NodeGroupTargetSizeRequest{Id: env.ID(workers)})
			return err == nil && reply.GetTargetSize() == 0
		})
		env.SetNodeBehaviour(xlarge.Name, kubelet.Behaviour{})
		awaitSteadyState(env)
		wantAdded(t, variant, env, 1)

		fleet.Update(workers, func(group *sim.Group) { group.Failure = nil })
		env.Await("the late instance to join", func() bool { return len(env.Nodes(workers)) == 1 })
	})
}
