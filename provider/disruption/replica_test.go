package disruption_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/record"

	"github.com/nodeweir/nodeweir/internal/cluster"
	wire "github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/provider"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/disruption"
	"github.com/nodeweir/nodeweir/provider/policy"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/template"
)

// replica is one nodeweir process.
type replica struct {
	record.EventRecorder
	world    *world
	pools    *pool.Store
	keeper   *policy.Controller
	rotator  *disruption.Controller
	provider *provider.Server
	stop     context.CancelFunc

	// The world's lock guards these. Calls leaves out those for the Lease.
	dead  bool
	calls []string
	// diesAt is the number of the call that takes effect but is never answered.
	diesAt int
}

func (w *world) startReplica() *replica {
	ctx, stop := context.WithCancel(w.t.Context())
	r := &replica{world: w, stop: stop}
	client := &fake.Clientset{}
	client.AddReactor("*", "*", func(action clienttesting.Action) (_ bool, reply runtime.Object, err error) {
		if dead := r.call(action.GetVerb()+" "+action.GetResource().Resource, func() { reply, err = w.serve(action) }); dead != nil {
			return true, nil, dead
		}
		return true, reply, err
	})

	r.pools = pool.New(pool.Config{Clouds: []cloud.Cloud{w.cloud}, Rules: w.rules})
	if err := r.pools.Load(ctx); err != nil {
		w.t.Fatal(err)
	}
	r.keeper = policy.New(policy.Config{Pools: r.pools, Cluster: w, Storage: r})
	r.provider = provider.NewServer(provider.Config{Pools: r.pools, Minimums: r.keeper})
	templates := template.New(template.Config{Pools: r.pools, Cluster: w})
	templates.Observe(time.Now())
	r.rotator = disruption.New(disruption.Config{
		Pools: r.pools, Policy: r.keeper, Cluster: w, Lifecycle: templates, Scheduler: w.scheduler, Client: client, Events: r,
		Namespace: "nodeweir", Replica: "host", LastRefresh: r.provider.LastRefresh,
		Paused: func() (on, known bool) {
			w.locked(func() { on = w.api.paused })
			return on, true
		},
	})
	r.keeper.Update()

	var running sync.WaitGroup
	w.t.Cleanup(running.Wait)
	running.Go(func() { r.pools.Run(ctx) })
	running.Go(func() { r.keeper.Run(ctx) })
	running.Go(func() { r.rotator.Run(ctx) })
	running.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) { _ = r.keeper.Save(ctx) }, time.Second)
	})
	synctest.Wait()
	return r
}

func (r *replica) call(name string, effect func()) (err error) {
	r.world.locked(func() {
		if !r.dead {
			if effect(); !strings.HasSuffix(name, "leases") {
				r.calls = append(r.calls, name)
			}
			r.dead = r.diesAt > 0 && len(r.calls) == r.diesAt
		}
		if r.dead {
			r.stop()
			err = errors.New("the process has ended")
		}
	})
	return err
}

// crash ends a replica with no chance to release or save anything.
func (r *replica) crash() {
	r.world.locked(func() { r.dead = true })
	r.stop()
}

func (w *world) restart(after time.Duration) {
	w.main.crash()
	w.pass(after)
	next := w.startReplica()
	w.locked(func() { w.main = next })
}

func (r *replica) pool() *pool.Pool { return r.pools.Snapshot().Pools()[0] }

func (r *replica) warnings() string {
	return slices.Concat(r.keeper.Report(r.pool()).Warnings, r.rotator.Report(r.pool()).Warnings).String()
}

// autoscaler is a model of how Cluster Autoscaler reads the two minimums: once,
// as a loop begins, against a target that it reads afresh when it acts.
type autoscaler struct {
	stopped bool
	// lax lacks --enforce-node-group-min-size, and heedless ignores the floors.
	lax, heedless bool
	// unneededFor is how long a node must be empty before it is removed.
	unneededFor time.Duration
	unneeded    map[string]time.Time
	bought      int
}

func (w *world) autoscale(ctx context.Context) {
	var r *replica
	var settings autoscaler
	w.locked(func() {
		if settings = w.autoscaler; !w.main.dead && !settings.stopped {
			r = w.main
		}
	})
	if r == nil {
		return
	}
	_, _ = r.provider.Refresh(ctx, &wire.RefreshRequest{})
	groups, _ := r.provider.NodeGroups(ctx, &wire.NodeGroupsRequest{})
	floors := map[string]int{}
	for _, node := range w.Nodes() {
		reply, _ := r.provider.NodeGroupForNode(ctx, &wire.NodeGroupForNodeRequest{Node: &wire.ExternalGrpcNode{ProviderID: node.Name}})
		if reply.GetNodeGroup() == nil {
			continue // Its machine has not been listed yet, and a node of no pool is left alone.
		}
		if floors[node.Name] = int(reply.GetNodeGroup().GetMinSize()); settings.heedless {
			floors[node.Name] = 0
		}
	}
	select {
	case <-time.After(3500 * time.Millisecond):
	case <-ctx.Done():
		return
	}

	var doomed []*wire.ExternalGrpcNode
	short := 0
	w.locked(func() {
		if r.dead {
			return
		}
		size, _ := r.provider.NodeGroupTargetSize(ctx, &wire.NodeGroupTargetSizeRequest{Id: poolID})
		target := int(size.GetTargetSize())
		doomed = w.scaleDown(target, floors)
		if !settings.lax {
			short = max(0, int(groups.GetNodeGroups()[0].GetMinSize())-target)
		}
		w.autoscaler.bought += short
	})
	if short > 0 {
		_, _ = r.provider.NodeGroupIncreaseSize(ctx, &wire.NodeGroupIncreaseSizeRequest{Id: poolID, Delta: int32(short)})
	}
	if len(doomed) > 0 {
		_, _ = r.provider.NodeGroupDeleteNodes(ctx, &wire.NodeGroupDeleteNodesRequest{Id: poolID, Nodes: doomed})
	}
}

// scaleDown taints the empty nodes that the floors let go, and returns those
// that an earlier loop tainted.
func (w *world) scaleDown(target int, floors map[string]int) (doomed []*wire.ExternalGrpcNode) {
	a := &w.autoscaler
	for name, node := range w.nodes {
		if cluster.IsScalingDown(node) {
			doomed = append(doomed, &wire.ExternalGrpcNode{ProviderID: name})
		}
	}
	size := target - len(doomed)
	for _, name := range slices.Sorted(maps.Keys(floors)) {
		node := w.nodes[name]
		switch {
		case node == nil || cluster.IsOutOfService(node) || len(w.PodsOn(name)) > 0 || target <= floors[name]:
			delete(a.unneeded, name)
		case a.unneeded[name].IsZero() && a.unneededFor > 0:
			a.unneeded[name] = time.Now()
		case time.Since(a.unneeded[name]) >= a.unneededFor && size > floors[name]:
			size--
			w.api.mark(name)
			w.changeNode(name, func(node *corev1.Node) {
				node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: cluster.DeletionTaint, Effect: corev1.TaintEffectNoSchedule})
			})
		}
	}
	return doomed
}
