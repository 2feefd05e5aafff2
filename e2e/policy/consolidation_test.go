package policy

import (
	"encoding/json"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/status"
)

const consolidating = "consolidateAfter: 3s"

// The prices are far apart, because a saving that is seconds old must pay for a node's start.
var (
	oversizedPool = testenv.Pool{Spec: sim.Spec{Size: 1, CPUs: 8}, Rule: "hourlyPrice: 2"}
	smallPool     = testenv.Pool{Spec: sim.Spec{Name: "small", Max: 1}, Rule: "hourlyPrice: 0.1, " + consolidating}
)

// noteUnschedulable remembers a pod that the scheduler finds no node for, however briefly.
func (f fixture) noteUnschedulable() *atomic.Pointer[corev1.Pod] {
	var found atomic.Pointer[corev1.Pod]
	f.OnPodChange(func(pod *corev1.Pod, _ bool) {
		if _, scheduled := podutil.GetPodCondition(&pod.Status, corev1.PodScheduled); scheduled != nil && scheduled.Reason == corev1.PodReasonUnschedulable {
			found.Store(pod)
		}
	})
	return &found
}

func TestAnOversizedNodeIsReplacedWithinItsBudget(t *testing.T) {
	onBothClouds(t, oversizedPool, func(t *testing.T, f fixture) {
		f.Must(f.ControlPlane.Run(t.Context(), controlplane.DisruptionBudgets))
		unschedulable := f.noteUnschedulable()
		web := testenv.Workload{Name: "web", Replicas: 3, CPU: "500m"}
		f.Deploy(web)
		f.AwaitRunning()
		f.restrictPermissions()
		old := f.Nodes(poolName)[0]
		move := "replacing node " + old.Name + " by 1 node of small, which moves 3 pods and saves $1.900 an hour"
		wantUntouched := func() {
			t.Helper()
			if nodes := f.Nodes(poolName); f.Added() > 0 || len(nodes) != 1 || nodes[0].ResourceVersion != old.ResourceVersion || f.podsOn(old.Name, web) != 3 {
				t.Fatalf("%d nodes were added, or the old one was changed:\n%s", f.Added(), f.pools())
			}
		}

		t.Log("a pool without the setting is left alone, and a preview changes nothing")
		f.StartAutoscaler()
		var previewed status.Status
		f.Must(json.Unmarshal([]byte(f.preview(consolidating, "-o", "json")), &previewed))
		if previewed.Consolidation == nil || !strings.HasPrefix(previewed.Consolidation.Next, move+", at ") {
			t.Errorf("previewed %+v, want %s", previewed.Consolidation, move)
		}
		f.AwaitLoops(10) // The move is due well within these.
		wantUntouched()

		t.Log("a budget that allows nothing blocks the move before it costs a node")
		f.setBudget(web, 3)
		restarted := time.Now()
		f.restartWith(consolidating)
		t.Log("\n" + f.awaitShown("next move: none, because node "+old.Name+" cannot be drained", restarted))
		if shown := f.pools("-o", "json"); !strings.Contains(shown, string(condition.ConsolidationBlocked)) {
			t.Errorf("no condition names the node:\n%s", shown)
		}
		wantUntouched()

		t.Log("with a budget of one, the second pod stays until the first is ready again")
		bind := f.SchedulerAPI.Stall(testenv.Bindings)
		f.setBudget(web, 2)
		shown := f.awaitShown("would violate the pod's disruption budget", restarted)
		t.Log("\n" + shown)
		if !strings.Contains(shown, "move in progress: "+move) || len(f.Nodes(smallPool.Name)) != 1 || f.podsOn(old.Name, web) != 2 {
			t.Fatal("want the move shown, a small node, and two pods left on the old one")
		}
		bind()

		f.awaitEvent("ConsolidationStarted", move)
		f.awaitEvent("Consolidated", "")
		f.Await("the old node to go", func() bool { return len(f.Nodes(poolName)) == 0 })
		f.AwaitRunning()
		shown = f.awaitShown("next move: none, because no cheaper nodes", restarted)
		f.AwaitLoops(3)
		nodes := f.Nodes(smallPool.Name)
		if f.Added() != 1 || len(nodes) != 1 || slices.ContainsFunc(nodes, cluster.IsCordonedOrBeingRemoved) || f.podsOn(nodes[0].Name, web) != 3 {
			t.Errorf("added %d nodes, want one with all three pods:\n%s", f.Added(), shown)
		}
		if done, all := f.Metric("nodeweir_consolidations_total", "done"), f.Metric("nodeweir_consolidations_total"); done != 1 || all != 1 {
			t.Errorf("%d of %d moves were done, want the only one", done, all)
		}
		if pod := unschedulable.Load(); pod != nil {
			t.Errorf("pod %s was unschedulable: %+v", pod.Name, pod.Status.Conditions)
		}
	}, smallPool)
}

func TestADrainDoesNotCountOnRoomThatAStalledWatchShows(t *testing.T) {
	onBothClouds(t, oversizedPool, func(t *testing.T, f fixture) {
		f.Must(f.ControlPlane.Run(t.Context(), controlplane.DisruptionBudgets))
		unschedulable := f.noteUnschedulable()
		web := testenv.Workload{Name: "web", Replicas: 3, CPU: "500m"}
		f.Deploy(web)
		f.AwaitRunning()
		old := f.Nodes(poolName)[0].Name

		t.Log("the budget stops the drain after one pod")
		f.setBudget(web, 2)
		bind := f.SchedulerAPI.Stall(testenv.Bindings)
		restarted := time.Now()
		f.restartWith(consolidating)
		f.StartAutoscaler()
		f.Await("an eviction", func() bool { return f.podsOn(old, web) == 2 })
		f.setBudget(web, 3)
		bind()
		f.AwaitRunning()
		f.awaitShown("would violate the pod's disruption budget", restarted)

		t.Log("another pod takes the room while nodeweir cannot see it")
		resume := f.NodeweirAPI.Stall(testenv.Watches)
		f.Deploy(testenv.Workload{Name: "filler", CPU: "1200m"})
		f.AwaitRunning()
		f.setBudget(web, 2)
		f.Await("the next round", func() bool {
			return unschedulable.Load() != nil || strings.Contains(f.pools(), "watch has yet to show")
		})
		resume()
		if pod := unschedulable.Load(); pod != nil {
			t.Fatalf("pod %s was unschedulable: %+v", pod.Name, pod.Status.Conditions)
		}
		f.awaitEvent("ConsolidationUndone", "fits no node")
		if left := f.podsOn(old, web); left != 2 {
			t.Errorf("%d pods are left on the old node, want 2", left)
		}
	}, smallPool)
}
