// Package scenario runs cases in which Cluster Autoscaler adds nodes that no pod needs, and cases
// in which the guard could wrongly stop it. Most are tests. The four in this file are shared with
// the demo.
package scenario

import (
	"fmt"
	"slices"
	"strings"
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

// Variant is the cloud and the guard mode that a scenario runs with.
type Variant struct {
	Cloud func() sim.Cloud
	Guard config.Mode
	// ControlPlanes may be nil.
	ControlPlanes *controlplane.Cache
}

func (v Variant) guarded() bool { return v.Guard == config.Enforce }

func (v Variant) setup(pools ...testenv.Pool) testenv.Setup {
	return testenv.Setup{Cloud: v.Cloud, Guard: config.Guard{Mode: v.Guard}, Pools: pools, ControlPlanes: v.ControlPlanes}
}

func (v Variant) start(t testenv.T, pools ...testenv.Pool) *testenv.Environment {
	t.Helper()
	return testenv.Start(t, v.setup(pools...))
}

const workers = "workers"

// onePodPerNode is a workload whose pods each need a node of the default size.
func onePodPerNode(name string, replicas int) testenv.Workload {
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

// awaitSteadyState waits until every pod runs, and the autoscaler has had time to add more nodes.
func awaitSteadyState(env *testenv.Environment) {
	env.AwaitRunning()
	env.AwaitLoops(2)
}

// VolumeRace binds one pod's claim between the autoscaler's two checks, over and
// over, in a cluster with room for them all. No node is needed.
//
// A trial counts only if the autoscaler then asked for a node for the pod. In every second trial
// the scheduler is stalled, so that the guard sees the pod both before and after it is bound.
func VolumeRace(t testenv.T, variant Variant, trials int) *testenv.Environment {
	setup := variant.setup(testenv.Pool{Spec: sim.Spec{Name: workers, Size: 2, Max: 2 + trials}})
	setup.Autoscaler.ScanInterval = 100 * time.Millisecond
	env := testenv.Start(t, setup)

	// Each binding makes the scheduler retry every waiting pod, so few wait at a time.
	raced := 0
	for batch := range slices.Chunk(databases(2*trials+10), 10) {
		env.Deploy(batch...)
		for _, database := range batch {
			if race(env, database.Name, raced%2 == 0) {
				raced++
			}
			if raced == trials {
				return env
			}
		}
	}
	t.Fatalf("only %d bindings landed between the autoscaler's checks, want %d", raced, trials)
	return nil
}

// race reports whether the autoscaler wanted a node for the workload.
func race(env *testenv.Environment, workload string, stallScheduler bool) bool {
	requests := func() int { return env.Verdicts() + env.Increases() }
	before := requests()
	defer env.AwaitRunning(workload)
	if stallScheduler {
		defer env.SchedulerAPI.Stall(testenv.Bindings)()
	}
	env.BetweenChecks(func() { env.BindVolume(workload, workers) })
	return requests() > before
}

// StartupTaint gives an empty pool three pods that need a node each. For a
// minute, its new nodes are Ready but carry a taint that nothing declares.
func StartupTaint(t testenv.T, variant Variant) *testenv.Environment {
	env := variant.start(t, testenv.Pool{Spec: sim.Spec{Name: workers}, Nodes: kubelet.Behaviour{Tainted: kubelet.Forever}})
	env.Deploy(onePodPerNode("web", 3))
	startNodesSlowly(env, workers)
	return env
}

// startNodesSlowly starts the autoscaler, and keeps the pool's new nodes unusable for a minute.
func startNodesSlowly(env *testenv.Environment, pool string) {
	env.StartAutoscaler()
	env.Await("a new node", func() bool { return len(env.Nodes(pool)) > 0 })
	env.Elapse(time.Minute)
	env.SetNodeBehaviour(pool, kubelet.Behaviour{})
	awaitSteadyState(env)
}

// RealNeed puts three pods of 200m on a node of 1000m, of which DaemonSets take 450m. The pods
// would fit without the DaemonSets, but with them one more node is needed.
func RealNeed(t testenv.T, variant Variant) *testenv.Environment {
	small := kubelet.Behaviour{Allocatable: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1000m")}}
	env := variant.start(t, testenv.Pool{Spec: sim.Spec{Name: workers, Size: 1}, Nodes: small})
	env.DeployDaemonSet(testenv.Workload{Name: "agent", CPU: "450m"})
	env.Deploy(testenv.Workload{Name: "web", Replicas: 3, CPU: "200m"})
	env.StartAutoscaler()
	awaitSteadyState(env)
	return env
}

// zonalPools are the pools of GrowingSpread.
var zonalPools = []string{"zone-a", "zone-b", "zone-c"}

// GrowingSpread grows a workload from 3 replicas to 90, with a skew of 1 over both zones and
// hosts. Each of three zones has a node that holds ten replicas, and so needs two more.
func GrowingSpread(t testenv.T, variant Variant, balance bool) *testenv.Environment {
	var pools []testenv.Pool
	for _, name := range zonalPools {
		pools = append(pools, testenv.Pool{
			Spec: sim.Spec{Name: name, Zones: []string{strings.TrimPrefix(name, "zone-")}, CPUs: 8, Size: 1, Max: 40},
			// As in a real cloud, the group lists an instance well before its node joins.
			Nodes: kubelet.Behaviour{Boot: testenv.Scaled(time.Minute)},
		})
	}
	setup := variant.setup(pools...)
	setup.Autoscaler.Balance = balance
	env := testenv.Start(t, setup)

	const replicas = 90
	env.Deploy(spreadOver(testenv.Workload{Name: "web", Replicas: 3, CPU: "750m"}, corev1.LabelTopologyZone, corev1.LabelHostname))
	env.AwaitRunning()
	env.StartAutoscaler()
	env.Scale("web", replicas)
	env.Await("the new pods", func() bool { return len(env.Pods("web")) == replicas })
	awaitSteadyState(env)
	return env
}

// spreadOver gives a workload a skew of 1 over each topology key.
func spreadOver(w testenv.Workload, keys ...string) testenv.Workload {
	w.Adjust = func(pod *corev1.PodSpec) {
		for _, key := range keys {
			pod.TopologySpreadConstraints = append(pod.TopologySpreadConstraints, corev1.TopologySpreadConstraint{
				MaxSkew: 1, TopologyKey: key, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: w.Selector(),
				// Otherwise the tainted system node would count as an empty host.
				NodeTaintsPolicy: new(corev1.NodeInclusionPolicyHonor),
			})
		}
	}
	return w
}
