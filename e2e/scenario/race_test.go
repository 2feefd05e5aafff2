package scenario

import (
	"testing"
	"time"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/kubelet"
)

// In these scenarios the cluster changes between the autoscaler's two checks.

func TestVolumeRace(t *testing.T) {
	runVariants(t, on(guardedAWS, guardedGCE, unguardedAWS, unguardedGCE), func(t *testing.T, variant Variant) {
		trials := 3
		if variant.guarded() {
			trials = 100
		}
		env := VolumeRace(t, variant, trials)
		wantAdded(t, variant, env, 0)
		wantReason(variant, env, "FitsExistingNode")
		if variant.guarded() && env.Increases() > 0 {
			t.Errorf("the autoscaler went on to ask for nodes %d times, and each postpones scale-down", env.Increases())
		}
	})
}

func TestStalePods(t *testing.T) {
	runVariants(t, on(guardedAWS, unguardedAWS), func(t *testing.T, variant Variant) {
		env := variant.start(t, testenv.Pool{Spec: sim.Spec{Name: workers, Size: 1}})
		env.Deploy(onePodPerNode("leaving", 1))
		env.Deploy(onePodPerNode("bound", 1), onePodPerNode("deleted", 1))
		env.BetweenChecks(func() {
			env.Undeploy("deleted")
			env.Undeploy("leaving")
			env.AwaitRunning("bound")
		})
		awaitSteadyState(env)
		wantAdded(t, variant, env, 0)
		if variant.guarded() && env.Verdicts("veto") == 0 {
			t.Error("no veto: the autoscaler never asked about the stale pods")
		}
	})
}

func TestOneSlot(t *testing.T) {
	runVariants(t, on(guardedAWS, unguardedAWS), func(t *testing.T, variant Variant) {
		env := variant.start(t, testenv.Pool{Spec: sim.Spec{Name: workers, Size: 1, Max: 20}})
		env.Deploy(onePodPerNode("leaving", 1))
		env.Deploy(onePodPerNode("web", 10))
		resume := env.SchedulerAPI.Stall(testenv.Bindings)
		env.BetweenChecks(func() {
			env.Undeploy("leaving")
			awaitInformers()
		})
		wantAdded(t, variant, env, 9)
		resume()
		awaitSteadyState(env)
		wantAdded(t, variant, env, 9)
	})
}

func TestMixed(t *testing.T) {
	env := defaultVariant(t).start(t, testenv.Pool{Spec: sim.Spec{Name: workers, Size: 1}})
	env.Deploy(append(databases(3), onePodPerNode("web", 2))...)
	bindBetweenChecks(env, workers, "db0", "db1", "db2")
	wantOneWithoutVeto(t, env)
	awaitSteadyState(env)
	wantAdded(t, guardedAWS.Variant, env, 1)
}

func TestWrongZone(t *testing.T) {
	runVariants(t, on(guardedAWS, guardedGCE), func(t *testing.T, variant Variant) {
		env := variant.start(t,
			testenv.Pool{Spec: sim.Spec{Name: "zone-a", Zones: []string{"a"}, Size: 1}},
			testenv.Pool{Spec: sim.Spec{Name: "zone-b", Zones: []string{"b"}}})
		env.Deploy(databases(1)...)
		bindBetweenChecks(env, "zone-b", "db0")
		awaitSteadyState(env)
		wantOneWithoutVeto(t, env, "zone-b")
		wantAdded(t, variant, env, 0, "zone-a")
	})
}

func TestAttachLimit(t *testing.T) {
	env := defaultVariant(t).start(t, testenv.Pool{Spec: sim.Spec{Name: workers, Size: 1}, Nodes: kubelet.Behaviour{AttachLimit: 1}})
	env.Deploy(databases(2)...)
	env.BindVolume("db0", workers)
	env.AwaitRunning("db0")
	bindBetweenChecks(env, workers, "db1")
	awaitSteadyState(env)
	wantOneWithoutVeto(t, env)
}

func bindBetweenChecks(env *testenv.Environment, pool string, workloads ...string) {
	env.BetweenChecks(func() {
		for _, workload := range workloads {
			env.BindVolume(workload, pool)
		}
		awaitInformers()
	})
}

// awaitInformers gives a change time to reach the informers of the scheduler, the autoscaler
// and nodeweir. None reports when it has.
func awaitInformers() { time.Sleep(2 * time.Second) }
