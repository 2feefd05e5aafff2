// Package demand gets nodes for the pods that the autoscaler never asks about.
//
// The autoscaler predicts a pool's next node by copying one of its live nodes, and uses
// nodeweir's template only if there is none (cluster-autoscaler,
// processors/nodeinfosprovider/mixed_nodeinfos_processor.go, Process). If that node is
// outdated, has gained a taint or is in another zone, the autoscaler overlooks the pool for a pod that
// a new node would take. This package then raises the pool's minimum until the autoscaler has grown it.
package demand

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/provider/policy"
)

const (
	// SyncEvery is how often Sync should be called.
	SyncEvery = 3 * time.Second
	// planLifetime ends a plan that Sync has not renewed.
	planLifetime = 5 * SyncEvery
	// maxTimeSinceLoop is how long after the autoscaler's last loop with this replica it still
	// raises minimums. Only the leading autoscaler runs loops.
	maxTimeSinceLoop = 2 * time.Minute
)

// Planner knows which pods fit which pools. *guard.Guard is one.
type Planner interface {
	// Enforcing is false while nodeweir is observing, disabled or paused.
	Enforcing() bool
	// PodsOfOverlookedPools returns the unschedulable pods that only an overlooked pool could serve.
	PodsOfOverlookedPools(ctx context.Context) ([]*corev1.Pod, error)
	// PlanOverlookedPools plans nodes for some of those pods, after counting the upcoming nodes.
	PlanOverlookedPools(ctx context.Context, pods sets.Set[types.UID]) ([]Need, error)
}

// Cluster gives the nodes and pods. *cluster.Cluster is one.
type Cluster interface {
	policy.Cluster
	Nodes() []*corev1.Node
	PendingPods() []*corev1.Pod
}

// Config is what a Controller is made from.
type Config struct {
	Planner Planner
	Pools   policy.Pools
	Cluster Cluster
	Storage Storage
	// AutoscalerEvents is where the autoscaler's Events are listed.
	AutoscalerEvents corev1client.EventsGetter
	// MaxNodesTotal is the autoscaler's --max-nodes-total, or zero if none is known.
	MaxNodesTotal func(context.Context) (int, error)
	// LastRefresh is when an autoscaler last began a loop with this replica.
	LastRefresh func() time.Time
	Events      record.EventRecorder
	Log         *slog.Logger
}

// Controller decides which minimums to raise. Only Sync may block, and only one
// goroutine may call it.
type Controller struct {
	config     Config
	noScaleUps noScaleUpEvents

	mu sync.Mutex
	// raises is the stored list, as Sync last left it.
	raises    Raises
	planned   []Need
	plannedAt time.Time
	// inForce, withdrawnAt and zoneWarnings are keyed by pool ID.
	zoneWarnings map[string]condition.Condition
	inForce      map[string]minimum
	withdrawnAt  map[string]time.Time
}

// New returns a Controller.
func New(config Config) *Controller {
	return &Controller{config: config, noScaleUps: noScaleUpEvents{config.AutoscalerEvents, map[string]namespaceEvents{}}, withdrawnAt: map[string]time.Time{}}
}

// Sync plans the minimums for the autoscaler's next loop. After an error it raises none.
func (c *Controller) Sync(ctx context.Context) error {
	began := time.Now()
	result, err := c.plan(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.planned, c.zoneWarnings, c.plannedAt = result.needs, result.zoneWarnings, began
	if err == nil {
		c.raises = result.raises
	}
	return err
}

func (c *Controller) calledByAutoscaler() bool {
	return time.Since(c.config.LastRefresh()) < maxTimeSinceLoop
}

type planResult struct {
	needs        []Need
	raises       Raises
	zoneWarnings map[string]condition.Condition
}

// plan stores each raise before it returns it, so that no restart can repeat one.
func (c *Controller) plan(ctx context.Context) (planResult, error) {
	if !c.calledByAutoscaler() || !c.config.Planner.Enforcing() || !c.config.Cluster.Synced() {
		return planResult{}, nil
	}
	pods, err := c.config.Planner.PodsOfOverlookedPools(ctx)
	if err != nil || len(pods)+len(c.raises) == 0 {
		return planResult{}, err
	}
	// Another replica may have led since the last call.
	stored, err := c.config.Storage.Load(ctx)
	if err != nil {
		return planResult{}, err
	}
	raises := stored.updated(c.config.Pools.Snapshot(), c.pending(), time.Now())
	alreadyOrderedFor := raises.podsWithNodesOrdered(c.nodesWereTaken)
	needs, err := c.planFor(ctx, slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return alreadyOrderedFor.Has(pod.UID) }))
	if err != nil {
		return planResult{}, err
	}
	needs, zoneWarnings := limitWrongZoneNodes(needs, raises)
	// A pool may have grown during the planning. That must be noted before its raise is replaced.
	raises = raises.updated(c.config.Pools.Snapshot(), c.pending(), time.Now()).with(needs)
	// Forget a raise that was withdrawn before the pool grew. If the pool later grew for another reason,
	// the raise would count as met, so its pods would never get their node.
	raises = slices.DeleteFunc(raises, func(r Raise) bool { return !r.met() && c.isWithdrawn(r.Pool) })
	if !raises.equal(stored) {
		if err := c.config.Storage.Save(ctx, raises); err != nil {
			return planResult{}, err
		}
	}
	return planResult{needs, raises, zoneWarnings}, nil
}

// nodesWereTaken reports whether nodes have joined for a raise, and all of them run workload pods.
func (c *Controller) nodesWereTaken(r Raise) bool {
	p, found := c.config.Pools.Snapshot().Get(r.Pool)
	if !found {
		return false
	}
	joined := slices.DeleteFunc(policy.NodesOf(p, c.config.Cluster), func(n *corev1.Node) bool { return !r.isWhileStarting(n.CreationTimestamp.Time, p) })
	return len(joined) > 0 && !slices.ContainsFunc(joined, func(n *corev1.Node) bool {
		return !slices.ContainsFunc(c.config.Cluster.PodsOn(n.Name), cluster.IsWorkloadPod)
	})
}

func (c *Controller) planFor(ctx context.Context, pods []*corev1.Pod) ([]Need, error) {
	givenUpOn, err := c.noScaleUps.podsWithNoPool(ctx, pods)
	if err != nil || len(givenUpOn) == 0 {
		return nil, err
	}
	needs, err := c.config.Planner.PlanOverlookedPools(ctx, givenUpOn)
	needs = slices.DeleteFunc(needs, func(n Need) bool { return c.isWithdrawn(n.Pool.ID) })
	if err != nil || len(needs) == 0 {
		return nil, err
	}
	room, err := c.NodesLeftUnderMaxTotal(ctx)
	if err != nil || room == nil {
		return needs, err
	}
	for i := range needs {
		needs[i].Nodes = needs[i].Nodes[:min(len(needs[i].Nodes), *room)]
		*room -= len(needs[i].Nodes)
	}
	return slices.DeleteFunc(needs, func(n Need) bool { return len(n.Nodes) == 0 }), nil
}

// NodesLeftUnderMaxTotal is how many nodes --max-nodes-total leaves, or nil if there is no limit. When
// the autoscaler grows a pool to its minimum, it compares that limit with the pool's size and
// not the cluster's (cluster-autoscaler, core/scaleup/orchestrator/orchestrator.go,
// ScaleUpToNodeGroupMinSize).
func (c *Controller) NodesLeftUnderMaxTotal(ctx context.Context) (*int, error) {
	limit, err := c.config.MaxNodesTotal(ctx)
	if err != nil || limit <= 0 {
		return nil, err
	}
	room := limit - len(c.config.Cluster.Nodes())
	for _, p := range c.config.Pools.Snapshot().Pools() {
		room -= max(0, p.Target-len(policy.NodesOf(p, c.config.Cluster)))
	}
	return new(max(0, room)), nil
}

func (c *Controller) pending() sets.Set[types.UID] {
	return uidsOf(c.config.Cluster.PendingPods())
}

func uidsOf(pods []*corev1.Pod) sets.Set[types.UID] {
	uids := make(sets.Set[types.UID], len(pods))
	for _, pod := range pods {
		uids.Insert(pod.UID)
	}
	return uids
}
