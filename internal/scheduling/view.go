package scheduling

import (
	"context"
	"iter"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/nodeweir/nodeweir/internal/cluster"
)

// Snapshot is the cluster at one moment, plus whatever has been tried out in it.
// It is valid only inside the call to Scheduler.View, and so are its nodes.
type Snapshot struct {
	factory  informers.SharedInformerFactory
	csiNodes storagelisters.CSINodeLister
	// filters are all of the scheduler's; shapeFilters only those for
	// resources, taints and labels.
	filters, shapeFilters framework.Framework

	nodes      []*Node
	reorder    bool
	byName     map[string]*Node
	machines   cluster.NodesByProviderID
	bound      map[cache.ObjectName]*corev1.Pod
	pending    map[cache.ObjectName]*Pod
	claimUsers map[string]int
	daemonSets map[cache.ObjectName]*appsv1.DaemonSet
	daemons    podIndex[types.UID]
	// labelled indexes bound pods by the label keys that selectors have asked for.
	labelled  map[string]podIndex[string]
	repellers repellers

	use
}

// use is what lasts for one call to Scheduler.View.
type use struct {
	ctx context.Context

	// trial numbers the stretches between the starts and ends of trials.
	trial  int
	seated []seating
	// undo restores real nodes, last first.
	undo []func()

	search    *search
	shown     excerpt
	groupings map[string]*grouping
	// By class: shapeChecks for the shape filters, and loners for all the filters
	// if no other pod has a bearing on it.
	shapeChecks, loners map[uint64]prepared
	// daemonPods caches the pod that each DaemonSet would start.
	daemonPods map[types.UID]*Pod
}

func newView(factory informers.SharedInformerFactory) *Snapshot {
	return &Snapshot{
		factory: factory, csiNodes: factory.Storage().V1().CSINodes().Lister(),
		daemonSets: map[cache.ObjectName]*appsv1.DaemonSet{}, repellers: repellers{},
		byName: map[string]*Node{}, machines: cluster.NodesByProviderID{},
		bound: map[cache.ObjectName]*corev1.Pod{}, pending: map[cache.ObjectName]*Pod{},
		claimUsers: map[string]int{}, daemons: podIndex[types.UID]{}, labelled: map[string]podIndex[string]{},
	}
}

// Nodes are all nodes, in no order that means anything.
func (v *Snapshot) Nodes() iter.Seq[*Node] { return slices.Values(v.nodes) }

// Node finds a node by name.
func (v *Snapshot) Node(name string) (*Node, bool) {
	n := v.byName[name]
	return n, n != nil && n.Node != nil
}

// NodeOf finds a real node by its provider ID.
func (v *Snapshot) NodeOf(providerID string) (*Node, bool) {
	node, found := v.machines.Node(providerID)
	if !found {
		return nil, false
	}
	return v.Node(node.Name)
}

// Pending are the pods that have no node, in no order.
func (v *Snapshot) Pending() iter.Seq[*Pod] { return maps.Values(v.pending) }

// PendingPod finds a pod that has no node.
func (v *Snapshot) PendingPod(namespace, name string) (*Pod, bool) {
	pod, found := v.pending[cache.NewObjectName(namespace, name)]
	return pod, found
}

// BoundPod finds an unfinished pod that has a node.
func (v *Snapshot) BoundPod(namespace, name string) (*corev1.Pod, bool) {
	pod, found := v.bound[cache.NewObjectName(namespace, name)]
	return pod, found
}

// Expired reports that nothing more is worth working out: Scheduler.View will fail.
func (v *Snapshot) Expired() bool { return v.ctx.Err() != nil }

// begin readies the view for one use, and returns what ends it.
func (v *Snapshot) begin(ctx context.Context) (end func()) {
	v.use = use{ctx: ctx, trial: 1, shapeChecks: map[uint64]prepared{}, loners: map[uint64]prepared{}, daemonPods: map[types.UID]*Pod{}}
	start := v.mark()
	return func() {
		v.revert(start)
		v.use = use{}
	}
}
