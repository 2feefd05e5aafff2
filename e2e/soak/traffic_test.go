package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeweir/nodeweir/e2e/ground"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
)

const (
	workloadInterval = 1500 * time.Millisecond
	requestInterval  = 400 * time.Millisecond
)

// workloads has one for each pool, named after it, whose pods take a node each.
func workloads() []ground.Workload {
	var all []ground.Workload
	for _, spec := range pools {
		all = append(all, ground.Workload{Name: spec.Name, CPU: "1200m", Adjust: func(pod *corev1.PodSpec) {
			pod.NodeSelector = map[string]string{poolLabel: spec.Name}
		}})
	}
	return all
}

// turns bounds a loop, with room to outlast faults that a slow machine draws out.
func turns(rounds int, interval time.Duration) int { return 2 * rounds * int(round/interval) }

func (r *run) changeWorkloads(ctx context.Context, rounds int) {
	dice := r.dice("workloads")
	for range turns(rounds, workloadInterval) {
		if !pause(ctx, workloadInterval) {
			return
		}
		// Some pods find their pool full.
		spec := pick(dice, pools...)
		r.scale(spec.Name, dice.IntN(spec.Max+2))
	}
}

func (r *run) scale(workload string, replicas int) {
	patch := fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, replicas)
	if _, err := r.Client.AppsV1().ReplicaSets(ground.Namespace).Patch(r.ctx, workload, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		r.fail(err)
	}
}

// resizeAtRandom makes the calls that the thin autoscaler never does, and does
// not keep to the bounds. Whether each succeeds is for the audit to make sense of.
func (r *run) resizeAtRandom(ctx context.Context, pool string, rounds int) {
	dice := r.dice(pool)
	var calls sync.WaitGroup
	defer calls.Wait()
	for range turns(rounds, requestInterval) {
		if !pause(ctx, between(dice, 0, 2*requestInterval)) {
			return
		}
		call := r.randomCall(pool, dice)
		// Five seconds is the autoscaler's default.
		patience := pick(dice, slowWrite/2, 5*time.Second, 5*time.Second, 5*time.Second)
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, patience)
			defer cancel()
			call(ctx)
		})
	}
}

func (r *run) randomCall(pool string, dice *rand.Rand) func(context.Context) {
	id, n, first := r.ID(pool), pick(dice, 1, 1, 2, 3), dice.IntN(1000)
	increase := func(ctx context.Context) {
		_, _ = r.Provider().NodeGroupIncreaseSize(ctx, &externalgrpc.NodeGroupIncreaseSizeRequest{Id: id, Delta: int32(n)})
	}
	decrease := func(ctx context.Context) {
		_, _ = r.Provider().NodeGroupDecreaseTargetSize(ctx, &externalgrpc.NodeGroupDecreaseTargetSizeRequest{Id: id, Delta: -int32(n)})
	}
	// Machines, orders and instances that are already going are all named.
	remove := func(ctx context.Context) {
		listed, _ := r.Provider().NodeGroupNodes(ctx, &externalgrpc.NodeGroupNodesRequest{Id: id})
		instances := listed.GetInstances()
		if len(instances) == 0 {
			return
		}
		var ids []string
		for _, instance := range slices.Concat(instances[first%len(instances):], instances)[:min(n, 2)] {
			ids = append(ids, instance.GetId())
		}
		_ = r.deleteInstances(ctx, pool, ids...)
	}
	return pick(dice, increase, increase, remove, remove, decrease)
}

func (r *run) deleteInstances(ctx context.Context, pool string, ids ...string) error {
	request := &externalgrpc.NodeGroupDeleteNodesRequest{Id: r.ID(pool)}
	for _, id := range ids {
		request.Nodes = append(request.Nodes, &externalgrpc.ExternalGrpcNode{ProviderID: id})
	}
	_, err := r.Provider().NodeGroupDeleteNodes(ctx, request)
	return err
}
