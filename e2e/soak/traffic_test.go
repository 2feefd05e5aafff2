package soak

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
)

const (
	workloadInterval = 1500 * time.Millisecond
	requestInterval  = 400 * time.Millisecond
	churnInterval    = 100 * time.Millisecond
	// callTimeout is the autoscaler's default.
	callTimeout = 5 * time.Second
)

// workloads has one for each pool, named after it, whose pods take a node each.
func workloads() []testenv.Workload {
	var all []testenv.Workload
	for _, spec := range pools {
		all = append(all, testenv.Workload{Name: spec.Name, CPU: "1200m", Adjust: selecting(spec.Name)})
	}
	return all
}

func selecting(pool string) func(*corev1.PodSpec) {
	return func(pod *corev1.PodSpec) { pod.NodeSelector = map[string]string{poolLabel: pool} }
}

// maxIterations bounds a loop, with room to outlast faults that a slow machine prolongs.
func maxIterations(rounds int, interval time.Duration) int { return 2 * rounds * int(round/interval) }

func (r *run) changeWorkloads(ctx context.Context, rounds int) {
	rng := r.rng("workloads")
	for range maxIterations(rounds, workloadInterval) {
		if !pause(ctx, workloadInterval) {
			return
		}
		// Some pods find their pool full.
		spec := pick(rng, pools...)
		r.scale(spec.Name, rng.IntN(spec.Max+2))
	}
}

func (r *run) scale(workload string, replicas int) {
	patch := fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, replicas)
	if _, err := r.Client.AppsV1().ReplicaSets(testenv.Namespace).Patch(r.ctx, workload, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		r.fail(err)
	}
}

// call asks nodeweir to change a pool. It returns nothing, because the checker observes the
// result.
type call func(context.Context)

func (c call) within(ctx context.Context, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	c(ctx)
}

// resizeAtRandom makes the calls that the embedded autoscaler never does, and ignores the bounds.
func (r *run) resizeAtRandom(ctx context.Context, pool string, rounds int) {
	rng := r.rng(pool)
	var calls sync.WaitGroup
	defer calls.Wait()
	for range maxIterations(rounds, requestInterval) {
		if !pause(ctx, between(rng, 0, 2*requestInterval)) {
			return
		}
		n := pick(rng, 1, 1, 2, 3)
		increase, remove := r.increase(pool, n), r.remove(pool, min(n, 2), rng.Int())
		next := pick(rng, increase, increase, remove, remove, r.decrease(pool, n))
		timeout := pick(rng, slowWrite/2, callTimeout, callTimeout, callTimeout)
		calls.Go(func() { next.within(ctx, timeout) })
	}
}

// churn has a pool grow and shrink for a while, each call straight after the
// last. It waits for each answer, as a call that is abandoned could cover a repeat.
func (r *run) churn(ctx context.Context, pool string, length time.Duration, stream uint64) {
	rng := r.rng(fmt.Sprint(pool, stream))
	for end := time.Now().Add(length); time.Now().Before(end) && pause(ctx, churnInterval); {
		pick(rng, r.increase(pool, pick(rng, 1, 2)), r.remove(pool, 1, rng.Int())).within(ctx, callTimeout)
	}
}

func (r *run) increase(pool string, n int) call {
	return func(ctx context.Context) {
		_, _ = r.Provider().NodeGroupIncreaseSize(ctx, &externalgrpc.NodeGroupIncreaseSizeRequest{Id: r.ID(pool), Delta: int32(n)})
	}
}

func (r *run) decrease(pool string, n int) call {
	return func(ctx context.Context) {
		_, _ = r.Provider().NodeGroupDecreaseTargetSize(ctx, &externalgrpc.NodeGroupDecreaseTargetSizeRequest{Id: r.ID(pool), Delta: -int32(n)})
	}
}

// remove deletes n of a pool's instances, whether they are running, ordered or already
// terminating.
func (r *run) remove(pool string, n, offset int) call {
	return func(ctx context.Context) {
		listed, _ := r.Provider().NodeGroupNodes(ctx, &externalgrpc.NodeGroupNodesRequest{Id: r.ID(pool)})
		instances := listed.GetInstances()
		if len(instances) == 0 {
			return
		}
		var ids []string
		for _, instance := range slices.Concat(instances[offset%len(instances):], instances)[:n] {
			ids = append(ids, instance.GetId())
		}
		_ = r.deleteInstances(ctx, pool, ids...)
	}
}

func (r *run) deleteInstances(ctx context.Context, pool string, ids ...string) error {
	request := &externalgrpc.NodeGroupDeleteNodesRequest{Id: r.ID(pool)}
	for _, id := range ids {
		request.Nodes = append(request.Nodes, &externalgrpc.ExternalGrpcNode{ProviderID: id})
	}
	_, err := r.Provider().NodeGroupDeleteNodes(ctx, request)
	return err
}
