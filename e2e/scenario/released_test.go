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

// These scenarios need the parts of the autoscaler that the thin loop lacks.

func needReleased(t *testing.T) {
	t.Helper()
	if autoscaler.Released() == "" {
		t.Skip("set CLUSTER_AUTOSCALER to a released binary")
	}
}

// promptScaleDown removes a node once it has been unneeded for a minute, scaled.
func promptScaleDown(delayAfterAdd time.Duration) []string {
	return []string{
		"--scale-down-unneeded-time=" + testenv.Scaled(time.Minute).String(),
		"--scale-down-delay-after-add=" + delayAfterAdd.String(),
		"--unremovable-node-recheck-timeout=1s",
		"--node-delete-delay-after-taint=1s",
	}
}

func TestGrowsFromZeroAndShrinksAgain(t *testing.T) {
	needReleased(t)
	play(t, on(onAWS, onGCE), func(t *testing.T, stage Stage) {
		setup := stage.setup(testenv.Pool{Spec: sim.Spec{Name: workers}})
		setup.Autoscaler.Flags = promptScaleDown(0)
		g := testenv.Start(t, setup)
		g.Deploy(wholeNodes("web", 2))
		g.Deploy(wholeNodes("keeper", 1))
		g.StartAutoscaler()
		settle(g)
		kept := g.Pods("keeper")[0]

		g.Undeploy("web")
		g.Await("the idle nodes to go", func() bool { return len(g.Nodes(workers)) == 1 })
		if left := g.Nodes(workers)[0].Name; left != kept.Spec.NodeName {
			t.Errorf("node %s is left, want the busy one, %s", left, kept.Spec.NodeName)
		}
		g.Undeploy("keeper")
		g.Await("the pool to empty", func() bool { return g.Cloud.Fleet().Group(workers).Target() == 0 })
		wantAdded(t, stage, g, 3)
		if victims := g.Cloud.Fleet().Group(workers).Victims; len(victims) > 0 {
			t.Errorf("the cloud chose to end %v, which nobody named", victims)
		}
	})
}

func TestVolumeRaceDoesNotPostponeScaleDown(t *testing.T) {
	needReleased(t)
	play(t, on(onAWS, onGCE, offAWS), func(t *testing.T, stage Stage) {
		// The pods' volumes are in zone a, so they leave the node in zone b idle.
		setup := stage.setup(
			testenv.Pool{Spec: sim.Spec{Name: workers, Min: 1, Size: 1}},
			testenv.Pool{Spec: sim.Spec{Name: "idle", Zones: []string{"b"}, Size: 1}})
		setup.Autoscaler.Flags = promptScaleDown(10 * time.Minute)
		g := testenv.Start(t, setup)
		g.Deploy(databases(2)...)
		bindBetweenChecks(g, workers, "db0")
		bindBetweenChecks(g, workers, "db1")
		wantAdded(t, stage, g, 0)

		if stage.guarded() {
			g.Await("the idle node to go", func() bool { return len(g.Nodes("idle")) == 0 })
			return
		}
		g.Elapse(3 * time.Minute)
		if len(g.Nodes("idle")) == 0 {
			t.Error("the idle node went without the guard too: the fault did not show")
		}
	})
}

func TestAnotherClustersGroupIsLeftAlone(t *testing.T) {
	needReleased(t)
	setup := alone(t).setup(
		testenv.Pool{Spec: sim.Spec{Name: "theirs", Size: 2}, Nodes: notBooted},
		testenv.Pool{Spec: sim.Spec{Name: workers}, Nodes: notBooted})
	setup.Autoscaler.Flags = []string{"--max-node-provision-time=" + testenv.Scaled(time.Minute).String()}
	g := testenv.Start(t, setup)
	g.Increase(workers, 1)
	g.StartAutoscaler()
	g.Await("our own machine that never joined to be deleted", func() bool { return g.Cloud.Fleet().Group(workers).Removed == 1 })
	g.AwaitLoops(2)
	if removed := g.Cloud.Fleet().Group("theirs").Removed; removed > 0 {
		t.Errorf("%d machines of another cluster were terminated", removed)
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
	play(t, on(onAWS, offAWS), func(t *testing.T, stage Stage) {
		pools := manyPools(20, 1)
		setup := stage.setup(pools...)
		setup.Autoscaler.ScanInterval = time.Second
		g := testenv.Start(t, setup)
		g.StartAutoscaler()
		g.AwaitLoops(1)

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
			steps = append(steps, step{made, func() { g.Create(database) }}, step{bound, func() { g.BindVolume(database.Name, pools[0].Name) }})
		}
		slices.SortFunc(steps, func(a, b step) int { return int(a.at - b.at) })
		start := time.Now()
		for _, step := range steps {
			time.Sleep(step.at - time.Since(start))
			step.act()
		}
		settle(g)
		t.Logf("%d vetoes in %v", g.Verdicts("veto"), time.Since(start).Round(time.Second))
		wantAdded(t, stage, g, 0)
	})
}

func TestIdleCloudCalls(t *testing.T) {
	needRealTime(t)
	g := alone(t).start(t, manyPools(48, 0)...) // With the ground's own two, 50.
	g.StartAutoscaler()
	g.Elapse(30 * time.Second)
	before := g.Cloud.Faults().Calls(nil)
	time.Sleep(3 * time.Minute)
	calls := g.Cloud.Faults().Calls(nil) - before
	t.Logf("%d calls to AWS in 3 idle minutes", calls)
	if calls > 3 {
		t.Error("want no more than the 3 of the autoscaler's built-in provider")
	}
}
