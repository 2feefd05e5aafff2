package scenario

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/kubelet"
)

// In these scenarios a pod fits what the autoscaler expects of a pool, but not its real nodes.

var (
	tooLarge = testenv.Workload{Name: "large", Replicas: 3, Memory: "7500Mi"}
	xlarge   = testenv.Pool{Spec: sim.Spec{Name: "xlarge", CPUs: 4}}
)

func TestNeverFits(t *testing.T) {
	play(t, on(onAWS, onGCE, offAWS), func(t *testing.T, stage Stage) {
		g := stage.start(t, testenv.Pool{Spec: sim.Spec{Name: workers}})
		g.Deploy(tooLarge)
		g.StartAutoscaler()
		g.Await("a probe", func() bool { return len(g.Nodes(workers)) > 0 })
		g.Elapse(time.Minute)
		wantAdded(t, stage, g, 1)
		if !stage.guarded() {
			return
		}

		// The lesson outlives the node that taught it, and both processes.
		g.Await("the lesson to be saved", func() bool {
			_, err := g.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(t.Context(), "nodeweir-templates", metav1.GetOptions{})
			return err == nil
		})
		g.DeleteNode(workers, g.Nodes(workers)[0])
		g.StopAutoscaler()
		g.Must(g.Nodeweir.Stop())
		g.Must(g.Nodeweir.Start(t.Context()))
		g.StartAutoscaler()
		g.Elapse(30 * time.Second)
		wantAdded(t, stage, g, 1)
	})
}

func TestNeverFitsOnEKS(t *testing.T) {
	g := alone(t).start(t, testenv.Pool{Spec: sim.Spec{Name: workers, Managed: true}})
	g.Deploy(tooLarge)
	g.StartAutoscaler()
	g.Elapse(time.Minute)
	wantAdded(t, onAWS.Stage, g, 0)

	// It was the size that kept the pool from growing, and nothing else.
	g.Deploy(testenv.Workload{Name: "smaller", Memory: "6500Mi"})
	g.AwaitRunning("smaller")
	wantAdded(t, onAWS.Stage, g, 1)
}

func TestNeverFitsBesideALargerPool(t *testing.T) {
	play(t, on(onAWS, onGCE), func(t *testing.T, stage Stage) {
		g := stage.start(t, testenv.Pool{Spec: sim.Spec{Name: workers}}, xlarge)
		g.Deploy(tooLarge)
		g.StartAutoscaler()
		settle(g)
		if probes := g.Added(workers); probes > 1 {
			t.Errorf("added %d nodes to the pool that no pod fits, want at most 1", probes)
		}
		wantAllUsed(t, g, xlarge.Name)
	})
}

func TestGrownDaemonSet(t *testing.T) {
	play(t, on(onAWS, offAWS), func(t *testing.T, stage Stage) {
		g := startWithGrownDaemonSet(t, stage, 10, xlarge)
		g.Deploy(testenv.Workload{Name: "large", Memory: missesBy50Mi})
		g.StartAutoscaler()
		if stage.guarded() {
			settle(g)
			wantOneAtOnce(t, g, xlarge.Name)
		} else {
			g.Await("the first order", func() bool { return g.Added() > 0 })
		}
		wantAdded(t, stage, g, 0, workers)
	})
}

func TestCrowdedOut(t *testing.T) {
	play(t, on(onAWS, offAWS), func(t *testing.T, stage Stage) {
		g := startWithGrownDaemonSet(t, stage, 3)
		g.Deploy(testenv.Workload{Name: "large", Replicas: 3, Memory: missesBy50Mi}, testenv.Workload{Name: "small", Memory: "500Mi"})
		// A large pod would fit a new node if it got there before the DaemonSet's.
		g.SetNodeBehaviour(workers, kubelet.Behaviour{Allocatable: memory(nodeMemory), Tainted: kubelet.Forever})
		g.StartAutoscaler()
		g.Await("the DaemonSet's pods", func() bool { return g.Added() > 0 && len(g.Pods("agent")) == 1+g.Added() })
		g.AwaitRunning("agent")
		g.SetNodeBehaviour(workers, kubelet.Behaviour{Allocatable: memory(nodeMemory)})
		g.AwaitRunning("small")
		g.AwaitLoops(3)
		wantAdded(t, stage, g, 1)
	})
}

// Of a node's 6950Mi, the DaemonSet seems to leave 6750Mi, and does leave 6650Mi.
const nodeMemory, missesBy50Mi = "6950Mi", "6700Mi"

func memory(quantity string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(quantity)}
}

// startWithGrownDaemonSet makes an empty pool whose size is known exactly, and a
// DaemonSet that declares 200Mi, to which a LimitRange adds 100Mi.
func startWithGrownDaemonSet(t *testing.T, stage Stage, maximum int, others ...testenv.Pool) *testenv.Environment {
	t.Helper()
	g := stage.start(t, append(others, testenv.Pool{
		Spec:  sim.Spec{Name: workers, Max: maximum},
		Nodes: kubelet.Behaviour{Allocatable: memory(nodeMemory)},
		Rule:  "template: {allocatable: {memory: " + nodeMemory + "}}",
	})...)
	_, err := g.Client.CoreV1().LimitRanges(metav1.NamespaceSystem).Create(t.Context(), &corev1.LimitRange{
		ObjectMeta: metav1.ObjectMeta{Name: "defaults"},
		Spec:       corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{{Type: corev1.LimitTypeContainer, DefaultRequest: memory("100Mi")}}},
	}, metav1.CreateOptions{})
	g.Must(err)
	g.DeployDaemonSet(testenv.Workload{Name: "agent", Memory: "200Mi", Adjust: func(pod *corev1.PodSpec) {
		pod.Containers = append(pod.Containers, corev1.Container{Name: "sidecar", Image: "none"})
	}})
	return g
}
