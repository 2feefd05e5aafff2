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
	"github.com/nodeweir/nodeweir/internal/cluster"
)

// In these scenarios the nodes that pods wait for are bought, but not yet usable.

var (
	tainted   = kubelet.Behaviour{Tainted: kubelet.Forever}
	notBooted = kubelet.Behaviour{Boot: kubelet.Forever}
)

func TestStartupTaint(t *testing.T) {
	play(t, on(onAWS, onGCE, offAWS), func(t *testing.T, stage Stage) {
		g := StartupTaint(t, stage)
		wantAdded(t, stage, g, 3)
		wantReason(stage, g, "FitsWarmingNode")
	})
}

// The guard never holds these pods, so the autoscaler itself must wait for their nodes.
func TestStartupTaintWithASecondProfile(t *testing.T) {
	play(t, on(onAWS, onGCE, offAWS), func(t *testing.T, stage Stage) {
		g := stage.start(t, testenv.Pool{Spec: sim.Spec{Name: workers}, Nodes: tainted})
		g.Deploy(unguarded(wholeNodes("web", 3)))
		warmUpSlowly(g, workers)
		wantAdded(t, stage, g, 3)
	})
}

// Up to 1.35 the autoscaler would take the draining node for the first pod's, and
// later releases for the second's.
func TestADrainingNodeIsNotWaitedFor(t *testing.T) {
	g := alone(t).start(t, testenv.Pool{Spec: sim.Spec{Name: workers, Size: 1}})
	g.SetNodeBehaviour(workers, notBooted)
	g.StartAutoscaler()
	g.AwaitLoops(1)
	node := g.Nodes(workers)[0]
	taint := fmt.Sprintf(`{"spec": {"taints": [{"key": %q, "value": "%d", "effect": "NoSchedule"}]}}`, cluster.DeletionTaint, time.Now().Unix())
	_, err := g.Client.CoreV1().Nodes().Patch(t.Context(), node.Name, types.MergePatchType, []byte(taint), metav1.PatchOptions{})
	g.Must(err)
	for i, name := range []string{"first", "second"} {
		g.Deploy(wholeNodes(name, 1))
		g.Await("a node for the "+name+" pod", func() bool { return g.Added() > i })
	}
	g.AwaitLoops(2)
	wantAdded(t, onAWS.Stage, g, 2)
}

func TestLateDevice(t *testing.T) {
	play(t, on(onAWS, onGCE, offAWS), func(t *testing.T, stage Stage) {
		device := corev1.ResourceList{kubelet.Device: resource.MustParse("1")}
		g := stage.start(t, testenv.Pool{Spec: sim.Spec{Name: workers, Resources: device}, Nodes: kubelet.Behaviour{DeviceLate: kubelet.Forever}})
		encoders := wholeNodes("encoder", 3)
		encoders.Adjust = func(pod *corev1.PodSpec) { pod.Containers[0].Resources.Limits = device }
		g.Deploy(encoders)
		warmUpSlowly(g, workers)
		wantAdded(t, stage, g, 3)
		wantReason(stage, g, "FitsWarmingNode")
	})
}

func TestSecondWave(t *testing.T) {
	play(t, on(onAWS, onGCE, offAWS), func(t *testing.T, stage Stage) {
		g := stage.start(t, testenv.Pool{Spec: sim.Spec{Name: workers}, Nodes: tainted})
		g.Deploy(wholeNodes("web", 3))
		g.StartAutoscaler()
		g.Await("the first order", func() bool { return g.Added() > 0 })
		// Not counted in loops: once a node has been Ready for a real minute, the
		// autoscaler copies it, taint and all, and asks its pool for nothing more.
		time.Sleep(testenv.Scaled(32 * time.Second))
		g.Await("the first nodes", func() bool { return len(g.Nodes(workers)) >= 3 })

		g.Deploy(wholeNodes("late", 1))
		spread()
		g.AwaitLoops(1)
		wantAdded(t, stage, g, 4)

		g.Elapse(20 * time.Second)
		g.SetNodeBehaviour(workers, kubelet.Behaviour{})
		settle(g)
		wantAdded(t, stage, g, 4)
	})
}

func TestRestartDuringBoot(t *testing.T) {
	t.Parallel()
	restartAutoscaler := func(g *testenv.Environment) {
		g.StopAutoscaler()
		g.StartAutoscaler()
	}
	for name, c := range map[string]struct {
		restart func(*testenv.Environment)
		stages  []namedStage
	}{
		"autoscaler": {restartAutoscaler, on(onAWS, onGCE, offAWS)},
		"nodeweir":   {(*testenv.Environment).RestartNodeweir, on(onAWS, onGCE)},
		"both": {func(g *testenv.Environment) {
			g.StopAutoscaler()
			g.RestartNodeweir()
			g.StartAutoscaler()
		}, on(onAWS, onGCE)},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, c.stages, func(t *testing.T, stage Stage) {
				g := stage.start(t, testenv.Pool{Spec: sim.Spec{Name: workers}, Nodes: notBooted})
				g.Deploy(wholeNodes("web", 3))
				g.StartAutoscaler()
				g.Await("the first order", func() bool { return g.Added() >= 3 })
				c.restart(g)
				g.Elapse(75 * time.Second)
				g.SetNodeBehaviour(workers, kubelet.Behaviour{})
				settle(g)
				wantAdded(t, stage, g, 3)
			})
		})
	}
}

func TestRestartWithASecondProfile(t *testing.T) {
	play(t, on(onAWS, offAWS), func(t *testing.T, stage Stage) {
		g := stage.start(t, testenv.Pool{Spec: sim.Spec{Name: workers}, Nodes: notBooted})
		g.Deploy(unguarded(wholeNodes("web", 3)))
		g.StartAutoscaler()
		g.Await("the first order", func() bool { return g.Added() >= 3 })
		g.StopAutoscaler()
		g.StartAutoscaler()
		g.AwaitLoops(3)
		wantAdded(t, stage, g, 3)
	})
}

func unguarded(w testenv.Workload) testenv.Workload {
	w.Adjust = func(pod *corev1.PodSpec) { pod.SchedulerName = controlplane.SecondProfile }
	return w
}

func TestPriorityChain(t *testing.T) {
	play(t, on(onAWS, offAWS), func(t *testing.T, stage Stage) {
		g := startPreferring(t, stage,
			testenv.Pool{Spec: sim.Spec{Name: "spot", Spot: true, Max: 4}, Nodes: tainted},
			testenv.Pool{Spec: sim.Spec{Name: "on-demand"}})
		g.Deploy(wholeNodes("web", 3))
		warmUpSlowly(g, "spot")
		wantAdded(t, stage, g, 3, "spot")
		wantAdded(t, stage, g, 0, "on-demand")
	})
}

func TestNeverSettles(t *testing.T) {
	t.Parallel()
	t.Run("keeps its taint", func(t *testing.T) {
		play(t, on(onAWS), func(t *testing.T, stage Stage) {
			neverSettles(t, stage, tainted, func(*testenv.Environment) {})
		})
	})
	t.Run("never joins and is replaced", func(t *testing.T) {
		play(t, on(onAWS, onGCE), func(t *testing.T, stage Stage) {
			neverSettles(t, stage, notBooted, func(g *testenv.Environment) {
				g.Cloud.Fleet().Update("broken", func(group *sim.Group) { group.Replace(group.Instances[0].Name) })
			})
		})
	})
}

// neverSettles fills the preferred pool with nodes that stay useless, and calls
// meanwhile every other second until the autoscaler turns to the other pool.
func neverSettles(t *testing.T, stage Stage, broken kubelet.Behaviour, meanwhile func(*testenv.Environment)) {
	t.Helper()
	const warmUp = 20 * time.Second
	g := startPreferring(t, stage,
		testenv.Pool{Spec: sim.Spec{Name: "broken", Max: 2}, Nodes: broken, Rule: "warmUp: " + warmUp.String()},
		testenv.Pool{Spec: sim.Spec{Name: "sound"}})
	g.Deploy(wholeNodes("web", 2))
	beforeOrder := time.Now()
	g.StartAutoscaler()
	g.Await("the first order", func() bool { return g.Added("broken") == 2 })
	// Left alone, the autoscaler itself would wait a quarter of an hour for machines that never join.
	g.StopAutoscaler()
	g.StartAutoscaler()
	g.Await("an order from the other pool", func() bool {
		meanwhile(g)
		time.Sleep(2 * time.Second)
		return g.Added("sound") > 0
	})
	if waited := g.Cloud.Fleet().Group("sound").Launches[0].At.Sub(beforeOrder); waited < warmUp {
		t.Errorf("the other pool grew after %v, before the warm-up of %v was over", waited, warmUp)
	}
	settle(g)
	wantAdded(t, stage, g, 2, "sound")
	wantCountedOnOnceMended(t, g)
}

func wantCountedOnOnceMended(t *testing.T, g *testenv.Environment) {
	t.Helper()
	g.SetNodeBehaviour("broken", kubelet.Behaviour{})
	g.Await("the mended nodes", func() bool {
		nodes := g.Nodes("broken")
		return len(nodes) == 2 && !slices.ContainsFunc(slices.Concat(nodes[0].Spec.Taints, nodes[1].Spec.Taints),
			func(taint corev1.Taint) bool { return taint.Key == kubelet.StartupTaint })
	})
	g.Deploy(wholeNodes("proof", 1))
	settle(g)
	for _, node := range g.Nodes("broken") {
		if node.Name != g.Pods("proof")[0].Spec.NodeName {
			g.DeleteNode("broken", node)
		}
	}
	// By direct calls, which fit into the short warm-up however slow the loops are.
	g.StopAutoscaler()
	g.SetNodeBehaviour("broken", notBooted)
	g.Deploy(wholeNodes("later", 1))
	later := g.Pods("later")[0]
	if !g.Propose("broken", 1, later) {
		t.Fatal("the mended pool was refused a node that is needed")
	}
	g.Increase("broken", 1)
	if g.Propose("sound", 1, later) {
		t.Error("the other pool was allowed a node for a pod whose node is coming")
	}
}

// startPreferring puts the priority expander after the guard, with the first pool on top.
func startPreferring(t *testing.T, stage Stage, preferred, other testenv.Pool) *testenv.Environment {
	t.Helper()
	setup := stage.setup(preferred, other)
	setup.Autoscaler.Expanders = "grpc,priority"
	g := testenv.Start(t, setup)
	_, err := g.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "cluster-autoscaler-priority-expander"},
		Data:       map[string]string{"priorities": "{20: ['" + preferred.Name + "$'], 10: ['.*']}"},
	}, metav1.CreateOptions{})
	g.Must(err)
	return g
}
