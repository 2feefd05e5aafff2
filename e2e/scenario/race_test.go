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
	play(t, on(onAWS, onGCE, offAWS, offGCE), func(t *testing.T, stage Stage) {
		trials := 3
		if stage.guarded() {
			trials = 100
		}
		g := VolumeRace(t, stage, trials)
		wantAdded(t, stage, g, 0)
		wantReason(stage, g, "FitsExistingNode")
		if stage.guarded() && g.Increases() > 0 {
			t.Errorf("the autoscaler went on to ask for nodes %d times, and each postpones scale-down", g.Increases())
		}
	})
}

func TestStalePods(t *testing.T) {
	play(t, on(onAWS, offAWS), func(t *testing.T, stage Stage) {
		g := stage.start(t, testenv.Pool{Spec: sim.Spec{Name: workers, Size: 1}})
		g.Deploy(wholeNodes("leaving", 1))
		g.Deploy(wholeNodes("bound", 1), wholeNodes("deleted", 1))
		g.BetweenChecks(func() {
			g.Undeploy("deleted")
			g.Undeploy("leaving")
			g.AwaitRunning("bound")
		})
		settle(g)
		wantAdded(t, stage, g, 0)
		if stage.guarded() && g.Verdicts("veto") == 0 {
			t.Error("no veto: the autoscaler never asked about the stale pods")
		}
	})
}

func TestOneSlot(t *testing.T) {
	play(t, on(onAWS, offAWS), func(t *testing.T, stage Stage) {
		g := stage.start(t, testenv.Pool{Spec: sim.Spec{Name: workers, Size: 1, Max: 20}})
		g.Deploy(wholeNodes("leaving", 1))
		g.Deploy(wholeNodes("web", 10))
		resume := g.SchedulerAPI.Stall(testenv.Bindings)
		g.BetweenChecks(func() {
			g.Undeploy("leaving")
			spread()
		})
		wantAdded(t, stage, g, 9)
		resume()
		settle(g)
		wantAdded(t, stage, g, 9)
	})
}

func TestMixed(t *testing.T) {
	g := alone(t).start(t, testenv.Pool{Spec: sim.Spec{Name: workers, Size: 1}})
	g.Deploy(append(databases(3), wholeNodes("web", 2))...)
	bindBetweenChecks(g, workers, "db0", "db1", "db2")
	wantOneAtOnce(t, g)
	settle(g)
	wantAdded(t, onAWS.Stage, g, 1)
}

func TestWrongZone(t *testing.T) {
	play(t, on(onAWS, onGCE), func(t *testing.T, stage Stage) {
		g := stage.start(t,
			testenv.Pool{Spec: sim.Spec{Name: "zone-a", Zones: []string{"a"}, Size: 1}},
			testenv.Pool{Spec: sim.Spec{Name: "zone-b", Zones: []string{"b"}}})
		g.Deploy(databases(1)...)
		bindBetweenChecks(g, "zone-b", "db0")
		settle(g)
		wantOneAtOnce(t, g, "zone-b")
		wantAdded(t, stage, g, 0, "zone-a")
	})
}

func TestAttachLimit(t *testing.T) {
	g := alone(t).start(t, testenv.Pool{Spec: sim.Spec{Name: workers, Size: 1}, Nodes: kubelet.Behaviour{AttachLimit: 1}})
	g.Deploy(databases(2)...)
	g.BindVolume("db0", workers)
	g.AwaitRunning("db0")
	bindBetweenChecks(g, workers, "db1")
	settle(g)
	wantOneAtOnce(t, g)
}

func bindBetweenChecks(g *testenv.Environment, pool string, workloads ...string) {
	g.BetweenChecks(func() {
		for _, workload := range workloads {
			g.BindVolume(workload, pool)
		}
		spread()
	})
}

// spread gives a change time to reach the watches of the autoscaler and of
// nodeweir, neither of which says when it has.
func spread() { time.Sleep(2 * time.Second) }
