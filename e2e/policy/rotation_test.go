package policy

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
	"github.com/nodeweir/nodeweir/internal/cluster"
)

func (f fixture) setBudget(w testenv.Workload, minAvailable int32) {
	f.t.Helper()
	budgets := f.Client.PolicyV1().PodDisruptionBudgets(testenv.Namespace)
	_, err := budgets.Create(f.t.Context(), &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: w.Name},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: w.Selector(), MinAvailable: new(intstr.FromInt32(minAvailable))},
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		_, err = budgets.Patch(f.t.Context(), w.Name, types.MergePatchType, fmt.Appendf(nil, `{"spec":{"minAvailable":%d}}`, minAvailable), metav1.PatchOptions{})
	}
	f.Must(err)
	f.Await("the disruption controller", func() bool {
		budget, err := budgets.Get(f.t.Context(), w.Name, metav1.GetOptions{})
		return err == nil && budget.Status.ObservedGeneration == budget.Generation && budget.Status.DesiredHealthy == minAvailable
	})
}

// podsOn counts a workload's pods that are on a node and have not been evicted. It asks the API
// server, because the status may tell of an eviction before a cache shows it.
func (f fixture) podsOn(node string, w testenv.Workload) int {
	f.t.Helper()
	pods, err := f.Client.CoreV1().Pods(testenv.Namespace).List(f.t.Context(), metav1.ListOptions{
		FieldSelector: "spec.nodeName=" + node, LabelSelector: metav1.FormatLabelSelector(w.Selector()),
	})
	f.Must(err)
	return len(slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil }))
}

func TestAnOldNodeIsReplacedWithinItsBudgetAcrossACrash(t *testing.T) {
	const policy = "maxNodeAge: 1h, removals: {minInterval: 30m}"
	onBothClouds(t, testenv.Pool{Spec: sim.Spec{Size: 2}}, func(t *testing.T, f fixture) {
		f.Must(f.ControlPlane.Run(t.Context(), controlplane.DisruptionBudgets))
		f.DeployDaemonSet(testenv.Workload{Name: "agent", CPU: "100m"})
		web := testenv.Workload{Name: "web", Replicas: 4, CPU: "800m"}
		f.Deploy(web)
		f.AwaitRunning()
		f.restrictPermissions()

		t.Log("a budget that allows nothing blocks the rotation before it costs a node")
		f.setBudget(web, 4)
		f.restartWith(policy)
		f.StartAutoscaler()
		f.awaitEvent("RotationBlocked", "allows no eviction of pod")
		if f.Added() > 0 || slices.ContainsFunc(f.Nodes(), cluster.IsCordonedOrBeingRemoved) {
			t.Fatalf("%d nodes were added, or one was cordoned", f.Added())
		}

		t.Log("with a budget of one, the second pod stays until the first is ready again")
		f.setBudget(web, 3)
		bind := f.SchedulerAPI.Stall(testenv.Bindings)
		restarted := time.Now()
		f.restartWith(policy)
		f.awaitShown("would violate the pod's disruption budget", restarted)
		nodes := f.Nodes(poolName)
		old := slices.IndexFunc(nodes, cluster.IsDraining)
		if old < 0 || len(nodes) != 3 || f.podsOn(nodes[old].Name, web) != 1 {
			t.Fatalf("want a replacement, and one pod left on a cordoned node:\n%s", f.pools())
		}

		t.Log("the next process finishes the drain, and the one after that still knows of it")
		f.RestartNodeweir()
		bind()
		f.awaitEvent("Rotated", "")
		f.Await("the old node to go", func() bool { return len(f.Nodes(poolName)) == 2 })
		f.AwaitRunning()
		restarted = time.Now()
		f.RestartNodeweir()
		f.awaitShown("minInterval runs until", restarted)
		// Another controller reports the expiries, and may start later.
		shown := f.awaitShown("maxNodeAge cannot be kept", restarted)
		t.Log("\n" + shown)
		f.AwaitLoops(3)

		nodes = f.Nodes(poolName)
		if f.Added() != 1 || len(nodes) != 2 || slices.ContainsFunc(nodes, cluster.IsCordonedOrBeingRemoved) || len(f.Pods(web.Name)) != 4 {
			t.Errorf("added %d nodes, want 1, and two open nodes with four pods:\n%s", f.Added(), shown)
		}
		if !strings.Contains(shown, "("+nodes[0].Name+")") {
			t.Errorf("want %s next to expire:\n%s", nodes[0].Name, shown)
		}
	})
}
