package scenario

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/autoscaler"
)

// These scenarios need the parts of the autoscaler that the embedded autoscaler lacks.

func needReleased(t *testing.T) {
	t.Helper()
	if autoscaler.Released() == "" {
		t.Skip("set CLUSTER_AUTOSCALER to a released binary")
	}
}

// fastScaleDown removes a node once it has been unneeded for a minute, scaled.
func fastScaleDown(delayAfterAdd time.Duration) []string {
	return []string{
		"--scale-down-unneeded-time=" + testenv.Scaled(time.Minute).String(),
		"--scale-down-delay-after-add=" + delayAfterAdd.String(),
		"--unremovable-node-recheck-timeout=1s",
		"--node-delete-delay-after-taint=1s",
	}
}

func TestGrowsFromZeroAndShrinksAgain(t *testing.T) {
	needReleased(t)
	runVariants(t, on(guardedAWS, guardedGCE), func(t *testing.T, variant Variant) {
		setup := variant.setup(testenv.Pool{Spec: sim.Spec{Name: workers}})
		setup.Autoscaler.Flags = fastScaleDown(0)
		env := testenv.Start(t, setup)
		env.Deploy(onePodPerNode("web", 2))
		env.Deploy(onePodPerNode("kept", 1))
		env.StartAutoscaler()
		awaitSteadyState(env)
		kept := env.Pods("kept")[0]

		env.Undeploy("web")
		env.Await("the idle nodes to go", func() bool { return len(env.Nodes(workers)) == 1 })
		if left := env.Nodes(workers)[0].Name; left != kept.Spec.NodeName {
			t.Errorf("node %s is left, want the busy one, %s", left, kept.Spec.NodeName)
		}
		env.Undeploy("kept")
		env.Await("the pool to empty", func() bool { return env.Cloud.Fleet().Group(workers).Target() == 0 })
		wantAdded(t, variant, env, 3)
		if terminated := env.Cloud.Fleet().Group(workers).TerminatedByCloud; len(terminated) > 0 {
			t.Errorf("the cloud chose to terminate %v, which nobody named", terminated)
		}
	})
}

func TestVolumeRaceDoesNotPostponeScaleDown(t *testing.T) {
	needReleased(t)
	runVariants(t, on(guardedAWS, guardedGCE, unguardedAWS), func(t *testing.T, variant Variant) {
		// The pods' volumes are in zone a, so they leave the node in zone b idle.
		setup := variant.setup(
			testenv.Pool{Spec: sim.Spec{Name: workers, Min: 1, Size: 1}},
			testenv.Pool{Spec: sim.Spec{Name: "idle", Zones: []string{"b"}, Size: 1}})
		setup.Autoscaler.Flags = fastScaleDown(10 * time.Minute)
		env := testenv.Start(t, setup)
		env.Deploy(databases(2)...)
		bindBetweenChecks(env, workers, "db0")
		bindBetweenChecks(env, workers, "db1")
		wantAdded(t, variant, env, 0)

		if variant.guarded() {
			env.Await("the idle node to go", func() bool { return len(env.Nodes("idle")) == 0 })
			return
		}
		env.Elapse(3 * time.Minute)
		if len(env.Nodes("idle")) == 0 {
			t.Error("the idle node went without the guard too: the fault did not show")
		}
	})
}

func TestAnotherClustersGroupIsLeftAlone(t *testing.T) {
	needReleased(t)
	setup := defaultVariant(t).setup(
		testenv.Pool{Spec: sim.Spec{Name: "theirs", Size: 2}, Nodes: notBooted},
		testenv.Pool{Spec: sim.Spec{Name: workers}, Nodes: notBooted})
	setup.Autoscaler.Flags = []string{"--max-node-provision-time=" + testenv.Scaled(time.Minute).String()}
	env := testenv.Start(t, setup)
	env.Increase(workers, 1)
	env.StartAutoscaler()
	env.Await("our own instance that never joined to be deleted", func() bool { return env.Cloud.Fleet().Group(workers).Removed == 1 })
	env.AwaitLoops(2)
	if removed := env.Cloud.Fleet().Group("theirs").Removed; removed > 0 {
		t.Errorf("%d instances of another cluster were terminated", removed)
	}
}

// The last two are measurements that take minutes of real time.

func needRealTime(t *testing.T) {
	t.Helper()
	needReleased(t)
	if !testenv.RealTime() {
		t.Skip("set REAL_TIME=1")
	}
}

// manyPools keep their first nodes, or on a slow machine scale-down would take away a scenario's room.
func manyPools(count, size int) []testenv.Pool {
	pools := make([]testenv.Pool, count)
	for i := range pools {
		pools[i].Spec = sim.Spec{Name: fmt.Sprint("pool-", i), Min: size, Size: size}
	}
	return pools
}

func TestVolumeRaceLeftToChance(t *testing.T) {
	needRealTime(t)
	runVariants(t, on(guardedAWS, unguardedAWS), func(t *testing.T, variant Variant) {
		pools := manyPools(20, 1)
		setup := variant.setup(pools...)
		setup.Autoscaler.ScanInterval = time.Second
		env := testenv.Start(t, setup)
		env.StartAutoscaler()
		env.AwaitLoops(1)

		// Five StatefulSets a second, each bound 5 to 7 seconds after it was made.
		type step struct {
			at  time.Duration
			act func()
		}
		var steps []step
		random := rand.New(rand.NewPCG(3131, 0))
		for i, database := range databases(600) {
			made := time.Duration(i) * time.Second / 5
			bound := made + 5*time.Second + time.Duration(random.Int64N(int64(2*time.Second)))
			steps = append(steps, step{made, func() { env.Create(database) }}, step{bound, func() { env.BindVolume(database.Name, pools[0].Name) }})
		}
		slices.SortFunc(steps, func(a, b step) int { return int(a.at - b.at) })
		start := time.Now()
		for _, step := range steps {
			time.Sleep(step.at - time.Since(start))
			step.act()
		}
		awaitSteadyState(env)
		t.Logf("%d vetoes in %v", env.Verdicts("veto"), time.Since(start).Round(time.Second))
		wantAdded(t, variant, env, 0)
	})
}

func TestIdleCloudCalls(t *testing.T) {
	needRealTime(t)
	env := defaultVariant(t).start(t, manyPools(48, 0)...) // With the two built-in pools, 50.
	env.StartAutoscaler()
	env.Elapse(30 * time.Second)
	before := env.Cloud.Faults().Calls(nil)
	time.Sleep(3 * time.Minute)
	calls := env.Cloud.Faults().Calls(nil) - before
	t.Logf("%d calls to AWS in 3 idle minutes", calls)
	if calls > 3 {
		t.Error("want no more than the 3 of the autoscaler's built-in provider")
	}
}
