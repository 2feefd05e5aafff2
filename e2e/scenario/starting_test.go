package scenario

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
	"github.com/nodeweir/nodeweir/e2e/testenv/kubelet"
	"github.com/nodeweir/nodeweir/internal/app/report"
	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/status"
)

// In these scenarios the nodes that pods wait for are ordered, but not yet usable.

var (
	tainted   = kubelet.Behaviour{Tainted: kubelet.Forever}
	notBooted = kubelet.Behaviour{Boot: kubelet.Forever}
)

func TestStartupTaint(t *testing.T) {
	runVariants(t, on(guardedAWS, guardedGCE, unguardedAWS), func(t *testing.T, variant Variant) {
		env := StartupTaint(t, variant)
		wantAdded(t, variant, env, 3)
		wantReason(variant, env, "FitsWarmingNode")
	})
}

func TestObservingCountsTheNodesBoughtInVain(t *testing.T) {
	variant := defaultVariant(t)
	variant.Guard = config.Observe
	env := StartupTaint(t, variant)
	wantAdded(t, variant, env, 3)
	var saved []status.Saving
	env.Await("the count", func() bool {
		current, err := report.Load(t.Context(), env.Client, metav1.NamespaceSystem)
		saved = current.Saved.Entries
		return err == nil && len(saved) > 0
	})
	if counted, inVain := env.Metric("nodeweir_guard_nodes_avoided_total", "observe"), env.Added()-3; counted != inVain {
		t.Errorf("counted %d nodes, but %d were bought in vain", counted, inVain)
	}
	if len(saved) != 1 || saved[0].Pool != env.ID(workers) || saved[0].Cause != status.Observed || saved[0].Dollars <= 0 {
		t.Errorf("the status has %+v", saved)
	}
}

// The guard never holds these pods, so the autoscaler itself must wait for their nodes.
func TestStartupTaintWithASecondProfile(t *testing.T) {
	runVariants(t, on(guardedAWS, guardedGCE, unguardedAWS), func(t *testing.T, variant Variant) {
		env := variant.start(t, testenv.Pool{Spec: sim.Spec{Name: workers}, Nodes: tainted})
		env.Deploy(withSecondProfile(onePodPerNode("web", 3)))
		startNodesSlowly(env, workers)
		wantAdded(t, variant, env, 3)
	})
}

// Each pod needs a new node, since the only one is being drained. Left to itself, the autoscaler
// would wait for that node instead: up to 1.35 on behalf of the first pod, and in later releases
// on behalf of the second.
func TestADrainingNodeIsNotWaitedFor(t *testing.T) {
	env := defaultVariant(t).start(t, testenv.Pool{Spec: sim.Spec{Name: workers, Size: 1}})
	env.SetNodeBehaviour(workers, notBooted)
	env.StartAutoscaler()
	env.AwaitLoops(1)
	node := env.Nodes(workers)[0]
	taint := fmt.Sprintf(`{"spec": {"taints": [{"key": %q, "value": "%d", "effect": "NoSchedule"}]}}`, cluster.DeletionTaint, time.Now().Unix())
	_, err := env.Client.CoreV1().Nodes().Patch(t.Context(), node.Name, types.MergePatchType, []byte(taint), metav1.PatchOptions{})
	env.Must(err)
	awaitInformers() // Or the scheduler could still put the first pod there.
	for i, name := range []string{"first", "second"} {
		env.Deploy(onePodPerNode(name, 1))
		env.Await("a node for the "+name+" pod", func() bool { return env.Added() > i })
	}
	env.AwaitLoops(2)
	wantAdded(t, guardedAWS.Variant, env, 2)
}

func TestLateDevice(t *testing.T) {
	runVariants(t, on(guardedAWS, guardedGCE, unguardedAWS), func(t *testing.T, variant Variant) {
		device := corev1.ResourceList{kubelet.Device: resource.MustParse("1")}
		env := variant.start(t, testenv.Pool{Spec: sim.Spec{Name: workers, Resources: device}, Nodes: kubelet.Behaviour{DeviceLate: kubelet.Forever}})
		encoders := onePodPerNode("encoder", 3)
		encoders.Adjust = func(pod *corev1.PodSpec) { pod.Containers[0].Resources.Limits = device }
		env.Deploy(encoders)
		startNodesSlowly(env, workers)
		wantAdded(t, variant, env, 3)
		wantReason(variant, env, "FitsWarmingNode")
	})
}

func TestSecondWave(t *testing.T) {
	runVariants(t, on(guardedAWS, guardedGCE, unguardedAWS), func(t *testing.T, variant Variant) {
		env := variant.start(t, testenv.Pool{Spec: sim.Spec{Name: workers}, Nodes: tainted})
		env.Deploy(onePodPerNode("web", 3))
		env.StartAutoscaler()
		env.Await("the first order", func() bool { return env.Added() > 0 })
		// This waits in real time rather than in loops. Once a node has been Ready for a real
		// minute, the autoscaler copies it as the template, taint included, and stops growing its
		// pool.
		time.Sleep(testenv.Scaled(32 * time.Second))
		env.Await("the first nodes", func() bool { return len(env.Nodes(workers)) >= 3 })

		env.Deploy(onePodPerNode("late", 1))
		awaitInformers()
		env.AwaitLoops(1)
		wantAdded(t, variant, env, 4)

		env.Elapse(20 * time.Second)
		env.SetNodeBehaviour(workers, kubelet.Behaviour{})
		awaitSteadyState(env)
		wantAdded(t, variant, env, 4)
	})
}

func TestRestartDuringBoot(t *testing.T) {
	t.Parallel()
	restartAutoscaler := func(env *testenv.Environment) {
		env.StopAutoscaler()
		env.StartAutoscaler()
	}
	for name, c := range map[string]struct {
		restart  func(*testenv.Environment)
		variants []namedVariant
	}{
		"autoscaler": {restartAutoscaler, on(guardedAWS, guardedGCE, unguardedAWS)},
		"nodeweir":   {(*testenv.Environment).RestartNodeweir, on(guardedAWS, guardedGCE)},
		"both": {func(env *testenv.Environment) {
			env.StopAutoscaler()
			env.RestartNodeweir()
			env.StartAutoscaler()
		}, on(guardedAWS, guardedGCE)},
	} {
		t.Run(name, func(t *testing.T) {
			runVariants(t, c.variants, func(t *testing.T, variant Variant) {
				if !variant.guarded() {
					skipUnlessOrdersAreForgotten(t)
				}
				env := variant.start(t, testenv.Pool{Spec: sim.Spec{Name: workers}, Nodes: notBooted})
				env.Deploy(onePodPerNode("web", 3))
				env.StartAutoscaler()
				env.Await("the first order", func() bool { return env.Added() >= 3 })
				c.restart(env)
				env.Elapse(75 * time.Second)
				env.SetNodeBehaviour(workers, kubelet.Behaviour{})
				awaitSteadyState(env)
				wantAdded(t, variant, env, 3)
			})
		})
	}
}

func TestRestartWithASecondProfile(t *testing.T) {
	runVariants(t, on(guardedAWS, unguardedAWS), func(t *testing.T, variant Variant) {
		if !variant.guarded() {
			skipUnlessOrdersAreForgotten(t)
		}
		env := variant.start(t, testenv.Pool{Spec: sim.Spec{Name: workers}, Nodes: notBooted})
		env.Deploy(withSecondProfile(onePodPerNode("web", 3)))
		env.StartAutoscaler()
		env.Await("the first order", func() bool { return env.Added() >= 3 })
		env.StopAutoscaler()
		env.StartAutoscaler()
		env.AwaitLoops(3)
		wantAdded(t, variant, env, 3)
	})
}

func withSecondProfile(w testenv.Workload) testenv.Workload {
	w.Adjust = func(pod *corev1.PodSpec) { pod.SchedulerName = controlplane.SecondProfile }
	return w
}

func TestPriorityChain(t *testing.T) {
	runVariants(t, on(guardedAWS, unguardedAWS), func(t *testing.T, variant Variant) {
		env := startPreferring(t, variant,
			testenv.Pool{Spec: sim.Spec{Name: "spot", Spot: true, Max: 4}, Nodes: tainted},
			testenv.Pool{Spec: sim.Spec{Name: "on-demand"}})
		env.Deploy(onePodPerNode("web", 3))
		startNodesSlowly(env, "spot")
		wantAdded(t, variant, env, 3, "spot")
		wantAdded(t, variant, env, 0, "on-demand")
	})
}

func TestNodesNeverReady(t *testing.T) {
	t.Parallel()
	t.Run("keeps its taint", func(t *testing.T) {
		runVariants(t, on(guardedAWS), func(t *testing.T, variant Variant) {
			testNodesNeverReady(t, variant, tainted, func(*testenv.Environment) {})
		})
	})
	t.Run("never joins and is replaced", func(t *testing.T) {
		skipUnlessOrdersAreForgotten(t)
		runVariants(t, on(guardedAWS, guardedGCE), func(t *testing.T, variant Variant) {
			testNodesNeverReady(t, variant, notBooted, func(env *testenv.Environment) {
				env.Cloud.Fleet().Update("broken", func(group *sim.Group) { group.Replace(group.Instances[0].Name) })
			})
		})
	})
}

// testNodesNeverReady fills the preferred pool with nodes that stay useless, and calls
// meanwhile every other second until the autoscaler turns to the other pool.
func testNodesNeverReady(t *testing.T, variant Variant, broken kubelet.Behaviour, meanwhile func(*testenv.Environment)) {
	t.Helper()
	const warmUp = 20 * time.Second
	env := startPreferring(t, variant,
		testenv.Pool{Spec: sim.Spec{Name: "broken", Max: 2}, Nodes: broken, Rule: "warmUp: " + warmUp.String()},
		testenv.Pool{Spec: sim.Spec{Name: "healthy"}})
	env.Deploy(onePodPerNode("web", 2))
	// The warm-up may count from a Node's creationTimestamp, which is rounded down to a second.
	beforeOrder := time.Now().Truncate(time.Second)
	env.StartAutoscaler()
	env.Await("the first order", func() bool { return env.Added("broken") == 2 })
	// Left alone, the autoscaler itself would wait a quarter of an hour for instances that never join.
	env.StopAutoscaler()
	env.StartAutoscaler()
	env.Await("an order from the other pool", func() bool {
		meanwhile(env)
		time.Sleep(2 * time.Second)
		return env.Added("healthy") > 0
	})
	if waited := env.Cloud.Fleet().Group("healthy").Launches[0].At.Sub(beforeOrder); waited < warmUp {
		t.Errorf("the other pool grew after %v, before the warm-up of %v was over", waited, warmUp)
	}
	awaitSteadyState(env)
	wantAdded(t, variant, env, 2, "healthy")
	wantUpcomingCountedAfterFix(t, env)
}

func wantUpcomingCountedAfterFix(t *testing.T, env *testenv.Environment) {
	t.Helper()
	env.SetNodeBehaviour("broken", kubelet.Behaviour{})
	env.Await("the fixed nodes", func() bool {
		nodes := env.Nodes("broken")
		return len(nodes) == 2 && !slices.ContainsFunc(slices.Concat(nodes[0].Spec.Taints, nodes[1].Spec.Taints),
			func(taint corev1.Taint) bool { return taint.Key == kubelet.StartupTaint })
	})
	env.Deploy(onePodPerNode("proof", 1))
	awaitSteadyState(env)
	for _, node := range env.Nodes("broken") {
		if node.Name != env.Pods("proof")[0].Spec.NodeName {
			env.DeleteNode("broken", node)
		}
	}
	// Direct calls fit into the short warmUp, however slow the autoscaler's loops are.
	env.StopAutoscaler()
	env.SetNodeBehaviour("broken", notBooted)
	env.Deploy(onePodPerNode("later", 1))
	later := env.Pods("later")[0]
	if !env.Propose("broken", 1, later) {
		t.Fatal("the fixed pool was refused a node that is needed")
	}
	env.Increase("broken", 1)
	if env.Propose("healthy", 1, later) {
		t.Error("the other pool was allowed a node for a pod whose node is coming")
	}
}

// startPreferring puts the priority expander after the guard, with the first pool on top.
func startPreferring(t *testing.T, variant Variant, preferred, other testenv.Pool) *testenv.Environment {
	t.Helper()
	setup := variant.setup(preferred, other)
	setup.Autoscaler.Expanders, setup.Guard.Prefer = "grpc,priority", config.PreferNone
	env := testenv.Start(t, setup)
	_, err := env.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "cluster-autoscaler-priority-expander"},
		Data:       map[string]string{"priorities": "{20: ['" + preferred.Name + "$'], 10: ['.*']}"},
	}, metav1.CreateOptions{})
	env.Must(err)
	return env
}
