package disruption_test

import (
	"context"
	"errors"
	"maps"
	"path"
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
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/policy"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/price"
	"github.com/nodeweir/nodeweir/provider/template"
)

// replica is one nodeweir process.
type replica struct {
	record.EventRecorder
	fixture    *fixture
	pools      *pool.Store
	templates  *template.Store
	policy     *policy.Controller
	controller *disruption.Controller
	provider   *provider.Server
	stop       context.CancelFunc

	// The fixture's lock guards these. Calls leaves out those for the Lease.
	crashed bool
	calls   []string
	// crashesAt is the number of the call that takes effect but is never answered.
	crashesAt int
}

func (f *fixture) startReplica() *replica {
	ctx, stop := context.WithCancel(f.t.Context())
	r := &replica{fixture: f, stop: stop}
	client := &fake.Clientset{}
	client.AddReactor("*", "*", func(action clienttesting.Action) (_ bool, reply runtime.Object, err error) {
		if crashed := r.call(action.GetVerb()+" "+action.GetResource().Resource, func() { reply, err = f.serve(action) }); crashed != nil {
			return true, nil, crashed
		}
		return true, reply, err
	})

	r.pools = pool.New(pool.Config{Clouds: []cloud.Cloud{f.cloud}, Rules: f.rules})
	if err := r.pools.Load(ctx); err != nil {
		f.t.Fatal(err)
	}
	r.policy = policy.New(policy.Config{Pools: r.pools, Cluster: f, Storage: r})
	r.provider = provider.NewServer(provider.Config{Pools: r.pools, Minimums: r.policy})
	r.templates = template.New(template.Config{Pools: r.pools, Cluster: f})
	r.templates.PoolsAndNodes(time.Now())
	r.controller = disruption.New(disruption.Config{
		Pools: r.pools, Policy: r.policy, Cluster: f, Templates: hookedTemplates{r.templates, f}, Price: price.Of, Scheduler: f.scheduler, Client: client, Events: r,
		Namespace: "nodeweir", Replica: "host", LastRefresh: r.provider.LastRefresh,
		Paused: func() (on, known bool) {
			f.locked(func() { on = f.api.paused })
			return on, true
		},
	})
	r.policy.Update()

	var running sync.WaitGroup
	f.t.Cleanup(running.Wait)
	running.Go(func() { r.pools.Run(ctx) })
	running.Go(func() { r.policy.Run(ctx) })
	running.Go(func() { r.controller.Run(ctx) })
	running.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) { _ = r.policy.Save(ctx) }, time.Second)
	})
	synctest.Wait()
	return r
}

// hookedTemplates calls the fixture's beforePoolsAndNodes.
type hookedTemplates struct {
	*template.Store
	fixture *fixture
}

func (h hookedTemplates) PoolsAndNodes(now time.Time) *lifecycle.Snapshot {
	var hook func()
	h.fixture.locked(func() { hook = h.fixture.beforePoolsAndNodes })
	if hook != nil {
		hook()
	}
	return h.Store.PoolsAndNodes(now)
}

func (r *replica) call(name string, effect func()) (err error) {
	r.fixture.locked(func() {
		if !r.crashed {
			if effect(); !strings.HasSuffix(name, "leases") {
				r.calls = append(r.calls, name)
			}
			r.crashed = r.crashesAt > 0 && len(r.calls) == r.crashesAt
		}
		if r.crashed {
			r.stop()
			err = errors.New("the process has ended")
		}
	})
	return err
}

// crash ends a replica with no chance to release or save anything.
func (r *replica) crash() {
	r.fixture.locked(func() { r.crashed = true })
	r.stop()
}

func (f *fixture) restart(after time.Duration) {
	f.main.crash()
	f.advance(after)
	next := f.startReplica()
	f.locked(func() { f.main = next })
}

func (r *replica) pool() *pool.Pool { return r.pools.Snapshot().Pools()[0] }

func (r *replica) warnings() string {
	return slices.Concat(r.policy.Report(r.pool()).Warnings, r.controller.Report(r.pool()).Warnings).String()
}

// autoscaler imitates how Cluster Autoscaler reads the two minimums: once,
// as a loop begins, against a target that it reads again when it acts.
type autoscaler struct {
	stopped bool
	// noMinSize lacks --enforce-node-group-min-size, and ignoresMinimums ignores the scale-down minimums.
	noMinSize, ignoresMinimums bool
	// unneededFor is how long a node must be empty before it is removed.
	unneededFor time.Duration
	unneeded    map[string]time.Time
	added       int
}

func (f *fixture) autoscale(ctx context.Context) {
	var r *replica
	var settings autoscaler
	f.locked(func() {
		if settings = f.autoscaler; !f.main.crashed && !settings.stopped {
			r = f.main
		}
	})
	if r == nil {
		return
	}
	_, _ = r.provider.Refresh(ctx, &wire.RefreshRequest{})
	groups, _ := r.provider.NodeGroups(ctx, &wire.NodeGroupsRequest{})
	minimums := map[string]int{}
	for _, node := range f.Nodes() {
		reply, _ := r.provider.NodeGroupForNode(ctx, &wire.NodeGroupForNodeRequest{Node: &wire.ExternalGrpcNode{ProviderID: node.Name}})
		if reply.GetNodeGroup() == nil {
			continue // Its instance has not been listed yet, and a node of no pool is left alone.
		}
		if minimums[node.Name] = int(reply.GetNodeGroup().GetMinSize()); settings.ignoresMinimums {
			minimums[node.Name] = 0
		}
	}
	select {
	case <-time.After(3500 * time.Millisecond):
	case <-ctx.Done():
		return
	}

	for _, g := range groups.GetNodeGroups() {
		f.resize(ctx, r, g, minimums)
	}
}

func (f *fixture) resize(ctx context.Context, r *replica, g *wire.NodeGroup, minimums map[string]int) {
	var toDelete []*wire.ExternalGrpcNode
	short := 0
	f.locked(func() {
		if r.crashed {
			return
		}
		size, _ := r.provider.NodeGroupTargetSize(ctx, &wire.NodeGroupTargetSizeRequest{Id: g.GetId()})
		target := int(size.GetTargetSize())
		toDelete = f.scaleDown(g.GetId(), target, minimums)
		if !f.autoscaler.noMinSize {
			short = max(0, int(g.GetMinSize())-target)
		}
		f.autoscaler.added += short
	})
	if short > 0 {
		_, _ = r.provider.NodeGroupIncreaseSize(ctx, &wire.NodeGroupIncreaseSizeRequest{Id: g.GetId(), Delta: int32(short)})
	}
	if len(toDelete) > 0 {
		_, _ = r.provider.NodeGroupDeleteNodes(ctx, &wire.NodeGroupDeleteNodesRequest{Id: g.GetId(), Nodes: toDelete})
	}
}

// scaleDown taints the empty nodes that the scale-down minimums let go, and returns those
// that an earlier loop tainted.
func (f *fixture) scaleDown(id string, target int, minimums map[string]int) (toDelete []*wire.ExternalGrpcNode) {
	a := &f.autoscaler
	for name, node := range f.nodes {
		if cluster.IsScalingDown(node) && path.Dir(name) == id {
			toDelete = append(toDelete, &wire.ExternalGrpcNode{ProviderID: name})
		}
	}
	size := target - len(toDelete)
	for _, name := range slices.Sorted(maps.Keys(minimums)) {
		node := f.nodes[name]
		switch {
		case path.Dir(name) != id:
		case node == nil || cluster.IsCordonedOrBeingRemoved(node) || len(f.PodsOn(name)) > 0 || target <= minimums[name]:
			delete(a.unneeded, name)
		case a.unneeded[name].IsZero() && a.unneededFor > 0:
			a.unneeded[name] = time.Now()
		case time.Since(a.unneeded[name]) >= a.unneededFor && size > minimums[name]:
			size--
			f.api.mark(name)
			f.changeNode(name, func(node *corev1.Node) {
				node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: cluster.DeletionTaint, Effect: corev1.TaintEffectNoSchedule})
			})
		}
	}
	return toDelete
}
