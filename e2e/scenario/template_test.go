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
	runVariants(t, on(guardedAWS, guardedGCE, unguardedAWS), func(t *testing.T, variant Variant) {
		env := variant.start(t, testenv.Pool{Spec: sim.Spec{Name: workers}})
		env.Deploy(tooLarge)
		env.StartAutoscaler()
		env.Await("a trial node", func() bool { return len(env.Nodes(workers)) > 0 })
		env.Elapse(time.Minute)
		wantAdded(t, variant, env, 1)
		if !variant.guarded() {
			return
		}

		// The learned template must outlive the trial node, and a restart of both processes.
		env.AwaitSavedTemplate(workers)
		env.DeleteNode(workers, env.Nodes(workers)[0])
		env.StopAutoscaler()
		env.Must(env.Nodeweir.Stop())
		env.Must(env.Nodeweir.Start(t.Context()))
		env.StartAutoscaler()
		env.Elapse(30 * time.Second)
		wantAdded(t, variant, env, 1)
	})
}

func TestNeverFitsOnEKS(t *testing.T) {
	env := defaultVariant(t).start(t, testenv.Pool{Spec: sim.Spec{Name: workers, Managed: true}})
	env.Deploy(tooLarge)
	env.StartAutoscaler()
	env.Elapse(time.Minute)
	wantAdded(t, guardedAWS.Variant, env, 0)

	// It was the size that kept the pool from growing, and nothing else.
	env.Deploy(testenv.Workload{Name: "smaller", Memory: "6500Mi"})
	env.AwaitRunning("smaller")
	wantAdded(t, guardedAWS.Variant, env, 1)
}

func TestNeverFitsBesideALargerPool(t *testing.T) {
	runVariants(t, on(guardedAWS, guardedGCE), func(t *testing.T, variant Variant) {
		env := variant.start(t, testenv.Pool{Spec: sim.Spec{Name: workers}}, xlarge)
		env.Deploy(tooLarge)
		env.StartAutoscaler()
		awaitSteadyState(env)
		if trials := env.Added(workers); trials > 1 {
			t.Errorf("added %d nodes to the pool that no pod fits, want at most 1", trials)
		}
		wantAllUsed(t, env, xlarge.Name)
	})
}

func TestGrownDaemonSet(t *testing.T) {
	runVariants(t, on(guardedAWS, unguardedAWS), func(t *testing.T, variant Variant) {
		env := startWithGrownDaemonSet(t, variant, 10, xlarge)
		env.Deploy(testenv.Workload{Name: "large", Memory: missesBy50Mi})
		env.StartAutoscaler()
		if variant.guarded() {
			awaitSteadyState(env)
			wantOneWithoutVeto(t, env, xlarge.Name)
		} else {
			env.Await("the first order", func() bool { return env.Added() > 0 })
		}
		wantAdded(t, variant, env, 0, workers)
	})
}

func TestCrowdedOut(t *testing.T) {
	runVariants(t, on(guardedAWS, unguardedAWS), func(t *testing.T, variant Variant) {
		env := startWithGrownDaemonSet(t, variant, 3)
		env.Deploy(testenv.Workload{Name: "large", Replicas: 3, Memory: missesBy50Mi}, testenv.Workload{Name: "small", Memory: "500Mi"})
		// A large pod would fit a new node if it got there before the DaemonSet's.
		env.SetNodeBehaviour(workers, kubelet.Behaviour{Allocatable: memory(nodeMemory), Tainted: kubelet.Forever})
		env.StartAutoscaler()
		env.Await("the DaemonSet's pods", func() bool { return env.Added() > 0 && len(env.Pods("agent")) == 1+env.Added() })
		env.AwaitRunning("agent")
		env.SetNodeBehaviour(workers, kubelet.Behaviour{Allocatable: memory(nodeMemory)})
		env.AwaitRunning("small")
		env.AwaitLoops(3)
		wantAdded(t, variant, env, 1)
	})
}

// Of a node's 6950Mi, the DaemonSet seems to leave 6750Mi, and does leave 6650Mi.
const nodeMemory, missesBy50Mi = "6950Mi", "6700Mi"

func memory(quantity string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(quantity)}
}

// startWithGrownDaemonSet makes an empty pool whose size is known exactly, and a
// DaemonSet that declares 200Mi, to which a LimitRange adds 100Mi.
func startWithGrownDaemonSet(t *testing.T, variant Variant, maximum int, others ...testenv.Pool) *testenv.Environment {
	t.Helper()
	env := variant.start(t, append(others, testenv.Pool{
		Spec:  sim.Spec{Name: workers, Max: maximum},
		Nodes: kubelet.Behaviour{Allocatable: memory(nodeMemory)},
		Rule:  "template: {allocatable: {memory: " + nodeMemory + "}}",
	})...)
	_, err := env.Client.CoreV1().LimitRanges(metav1.NamespaceSystem).Create(t.Context(), &corev1.LimitRange{
		ObjectMeta: metav1.ObjectMeta{Name: "defaults"},
		Spec:       corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{{Type: corev1.LimitTypeContainer, DefaultRequest: memory("100Mi")}}},
	}, metav1.CreateOptions{})
	env.Must(err)
	env.DeployDaemonSet(testenv.Workload{Name: "agent", Memory: "200Mi", Adjust: func(pod *corev1.PodSpec) {
		pod.Containers = append(pod.Containers, corev1.Container{Name: "sidecar", Image: "none"})
	}})
	return env
}
