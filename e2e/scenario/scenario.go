// Package scenario plays cases in which Cluster Autoscaler buys nodes that
// nobody needs, and cases in which a guard could wrongly stop it. Most are
// tests; the three in this file are shared with the demo.
package scenario

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
	"github.com/nodeweir/nodeweir/e2e/testenv/kubelet"
	"github.com/nodeweir/nodeweir/e2e/testenv/volumes"
	"github.com/nodeweir/nodeweir/internal/config"
)

// AWS makes a simulated AWS.
func AWS() sim.Cloud { return awssim.New() }

// Stage is the cloud and the guard mode that a scenario is played with.
type Stage struct {
	Cloud func() sim.Cloud
	Guard config.Mode
	// ControlPlanes may be nil.
	ControlPlanes *controlplane.Cache
}

func (s Stage) guarded() bool { return s.Guard == config.Enforce }

func (s Stage) setup(pools ...testenv.Pool) testenv.Setup {
	return testenv.Setup{Cloud: s.Cloud, Guard: config.Guard{Mode: s.Guard}, Pools: pools, ControlPlanes: s.ControlPlanes}
}

func (s Stage) start(t testenv.T, pools ...testenv.Pool) *testenv.Environment {
	t.Helper()
	return testenv.Start(t, s.setup(pools...))
}

const workers = "workers"

// wholeNodes is a workload whose pods each need a node of the default size.
func wholeNodes(name string, replicas int) testenv.Workload {
	return testenv.Workload{Name: name, Replicas: replicas, CPU: "1500m"}
}

// databases are one-replica StatefulSets with no requests and a new Immediate claim each.
func databases(count int) []testenv.Workload {
	workloads := make([]testenv.Workload, count)
	for i := range workloads {
		workloads[i] = testenv.Workload{Name: fmt.Sprint("db", i), StorageClass: volumes.Immediate}
	}
	return workloads
}

// settle waits until every pod runs, and the autoscaler has had time to buy more if it wants to.
func settle(g *testenv.Environment) {
	g.AwaitRunning()
	g.AwaitLoops(2)
}

// VolumeRace binds one pod's claim between the autoscaler's two checks, over and
// over, in a cluster with room for them all. No node is needed.
//
// A trial counts only if the autoscaler went on to want a node for the pod. In
// every other one the scheduler is held back, so that the guard meets the pod
// both before and after it is placed.
func VolumeRace(t testenv.T, stage Stage, trials int) *testenv.Environment {
	setup := stage.setup(testenv.Pool{Spec: sim.Spec{Name: workers, Size: 2, Max: 2 + trials}})
	setup.Autoscaler.ScanInterval = 100 * time.Millisecond
	g := testenv.Start(t, setup)

	// Each binding makes the scheduler retry every waiting pod, so few wait at a time.
	raced := 0
	for batch := range slices.Chunk(databases(2*trials+10), 10) {
		g.Deploy(batch...)
		for _, database := range batch {
			if race(g, database.Name, raced%2 == 0) {
				raced++
			}
			if raced == trials {
				return g
			}
		}
	}
	t.Fatalf("only %d bindings landed between the autoscaler's checks, want %d", raced, trials)
	return nil
}

// race reports whether the autoscaler wanted a node for the workload.
func race(g *testenv.Environment, workload string, holdScheduler bool) bool {
	wishes := func() int { return g.Verdicts() + g.Increases() }
	before := wishes()
	defer g.AwaitRunning(workload)
	if holdScheduler {
		defer g.SchedulerAPI.Stall(testenv.Bindings)()
	}
	g.BetweenChecks(func() { g.BindVolume(workload, workers) })
	return wishes() > before
}

// StartupTaint gives an empty pool three pods that need a node each. For a
// minute, its new nodes are Ready but carry a taint that nothing declares.
func StartupTaint(t testenv.T, stage Stage) *testenv.Environment {
	g := stage.start(t, testenv.Pool{Spec: sim.Spec{Name: workers}, Nodes: kubelet.Behaviour{Tainted: kubelet.Forever}})
	g.Deploy(wholeNodes("web", 3))
	warmUpSlowly(g, workers)
	return g
}

// warmUpSlowly starts the autoscaler, and leaves the pool's new nodes unfinished for a minute.
func warmUpSlowly(g *testenv.Environment, pool string) {
	g.StartAutoscaler()
	g.Await("a new node", func() bool { return len(g.Nodes(pool)) > 0 })
	g.Elapse(time.Minute)
	g.SetNodeBehaviour(pool, kubelet.Behaviour{})
	settle(g)
}

// RealNeed puts three pods of 200m on a node of 1000m, of which DaemonSets take
// 450m. The sums suggest room that is not there: one more node is needed.
func RealNeed(t testenv.T, stage Stage) *testenv.Environment {
	small := kubelet.Behaviour{Allocatable: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1000m")}}
	g := stage.start(t, testenv.Pool{Spec: sim.Spec{Name: workers, Size: 1}, Nodes: small})
	g.DeployDaemonSet(testenv.Workload{Name: "agent", CPU: "450m"})
	g.Deploy(testenv.Workload{Name: "web", Replicas: 3, CPU: "200m"})
	g.StartAutoscaler()
	settle(g)
	return g
}
