package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
	"github.com/nodeweir/nodeweir/internal/app/report"
)

const (
	// movable is the poolLabel of the movePools.
	movable       = "movable"
	burstInterval = 5 * time.Second
	maxBurst      = 6
	minAvailable  = 2
)

// movePools share two workloads, and take turns at being the cheaper one. The test never
// deletes their instances, so a pod that stops running there is nodeweir's doing.
var movePools = []sim.Spec{
	{Name: "small", Max: 4, CPUs: 2, Labels: map[string]string{poolLabel: movable}},
	{Name: "large", Max: 3, Size: 1, CPUs: 4, Labels: map[string]string{poolLabel: movable}},
}

// steady has a disruption budget, and fits on one small node. burst competes with it for room.
var (
	steady = testenv.Workload{Name: "steady", Replicas: minAvailable + 1, CPU: "600m", Adjust: selecting(movable)}
	burst  = testenv.Workload{Name: "burst", CPU: "600m", Adjust: selecting(movable)}
)

// consolidationRules also turn consolidation on in the first of the other pools, so that
// nodeweir's own deletions meet those that it is asked for. The prices are far apart,
// because a saving that is seconds old must pay for a node's start.
func consolidationRules(cheap int) string {
	const rule = "- {match: %s, consolidateAfter: 2s, hourlyPrice: %g}\n"
	return fmt.Sprintf(rule+rule+rule, pools[0].Name, 0.1, movePools[cheap].Name, 0.01, movePools[1-cheap].Name, 1.0)
}

// startMoves turns consolidation on, once the pods that the budget protects all run.
func (r *run) startMoves() {
	r.Must(r.ControlPlane.Run(r.ctx, controlplane.DisruptionBudgets))
	_, err := r.Client.PolicyV1().PodDisruptionBudgets(testenv.Namespace).Create(r.ctx, &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: steady.Name},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: steady.Selector(), MinAvailable: new(intstr.FromInt32(minAvailable))},
	}, metav1.CreateOptions{})
	r.Must(err)
	r.OnPodChange(r.drains.onPod)
	r.NodeweirAPI.SetObserver(r.drains.onRequest)
	r.Create(steady, burst)
	r.AwaitRunning(steady.Name)

	r.baseConfig, r.cheap = r.Nodeweir.Config, 1
	r.swapPrices(nil)
}

// swapPrices makes every node that the pods have moved to worth replacing.
func (r *run) swapPrices(*rand.Rand) func() {
	r.configuring.Lock()
	defer r.configuring.Unlock()
	r.cheap = 1 - r.cheap
	r.Nodeweir.Config = r.baseConfig + consolidationRules(r.cheap)
	if err := r.Nodeweir.WriteConfig(); err != nil {
		r.fail(err)
	}
	return nil
}

// stallDuringDrain waits a while for an eviction, and then has pods take the room that
// nodeweir still sees.
func (r *run) stallDuringDrain(*rand.Rand) (resume func()) {
	before := r.drains.evictions()
	if wait.PollUntilContextTimeout(r.ctx, 20*time.Millisecond, round/4, false, func(context.Context) (bool, error) { return r.drains.evictions() > before, nil }) != nil {
		return nil
	}
	resume = r.NodeweirAPI.Stall(testenv.Watches)
	r.scale(burst.Name, 2*maxBurst)
	return resume
}

func (r *run) changeBurst(ctx context.Context, rounds int) {
	rng := r.rng(burst.Name)
	for range maxIterations(rounds, burstInterval) {
		if !pause(ctx, between(rng, 0, 2*burstInterval)) {
			return
		}
		r.scale(burst.Name, rng.IntN(maxBurst+1))
	}
}

// checkAtRest requires the cheapest set of nodes, from which no move leads on.
func (r *run) checkAtRest() error {
	cheap, dear := movePools[r.cheap].Name, movePools[1-r.cheap].Name
	if inCheap, inDear := r.Cloud.Fleet().Group(cheap).Target(), r.Cloud.Fleet().Group(dear).Target(); inCheap != 1 || inDear != 0 {
		return fmt.Errorf("pool %s has %d nodes and pool %s has %d, want 1 and 0; %s", cheap, inCheap, dear, inDear, r.describeMoves())
	}
	return nil
}

// describeMoves is nodeweir's own account, which can name a backoff that its log no longer shows.
func (r *run) describeMoves() string {
	current, err := report.Load(r.ctx, r.Client, metav1.NamespaceSystem)
	if err != nil {
		return fmt.Sprintf("the status cannot be read: %v", err)
	}
	return fmt.Sprintf("the status has the moves %+v and the warnings %v", current.Consolidation, current.Warnings)
}

// wantMovesToRecover requires that the moves come to rest, and then that a new one works.
func (r *run) wantMovesToRecover() {
	r.t.Logf("pods evicted during the faults: %d", r.drains.evictions())
	r.scale(burst.Name, 0)
	r.eventually("consolidation comes to rest", r.checkAtRest)
	r.swapPrices(nil)
	r.eventually("consolidation follows a change of prices", r.checkAtRest)
	r.eventually("a move has completed", func() error { return r.drains.checkMoved(r.Metric("nodeweir_consolidations_total", "done")) })
	r.eventually("no node is cordoned or tainted", r.drains.checkNodesOpen)
}

// readCluster asks the API server, since a cache may lag behind what nodeweir has seen.
func (r *run) readCluster() clusterState {
	// The test's context is used, so that a violation causes no second error.
	pods, err := r.Client.CoreV1().Pods(testenv.Namespace).List(r.t.Context(), metav1.ListOptions{})
	var nodes *corev1.NodeList
	if err == nil {
		nodes, err = r.Client.CoreV1().Nodes().List(r.t.Context(), metav1.ListOptions{})
	}
	if err != nil {
		r.fail(err)
		return clusterState{}
	}
	return clusterState{nodes.Items, pods.Items}
}
