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

// Snapshot is the cluster at one moment, plus the nodes and pods that the caller has added. It
// and its nodes are valid only inside the call to Scheduler.WithSnapshot.
type Snapshot struct {
	factory  informers.SharedInformerFactory
	csiNodes storagelisters.CSINodeLister
	// filters are all of the scheduler's. nodeFilters are those that look only at a node's
	// resources, taints and labels. scorers rank the nodes that the filters accept.
	filters, nodeFilters, scorers framework.Framework

	nodes        []*Node
	unsorted     bool
	byName       map[string]*Node
	byProviderID cluster.NodesByProviderID
	bound        map[cache.ObjectName]*corev1.Pod
	pending      map[cache.ObjectName]*Pod
	// podCountByOwner counts the unfinished pods of each controller that are not being deleted. Pods
	// without a controller are under the empty UID.
	podCountByOwner map[types.UID]int
	claimRefCounts  map[string]int
	daemonSets      map[cache.ObjectName]*appsv1.DaemonSet
	byDaemonSet     podIndex[types.UID]
	// byOwner indexes bound pods by their controller. It is nil until BoundPodsOf is called.
	byOwner podIndex[types.UID]
	// byLabel indexes bound pods by the label keys that selectors have asked for.
	byLabel      map[string]podIndex[string]
	antiAffinity antiAffinityIndex

	session
}

// session is the state that lasts for one call to Scheduler.WithSnapshot.
type session struct {
	ctx context.Context

	// forkID changes whenever a Fork starts or ends. A node that was last copied under another
	// value must be copied before it is changed.
	forkID  int
	assumed []assumedPod
	// undo holds the functions that restore changed nodes and claim counts. They run last first.
	undo []func()

	search         *search
	preFilterInput preFilterInput
	groupsByFields map[string]*signatureGroups
	// These cache PreFilter results by pod class: emptyNodeStates for nodeFilters, and
	// independentStates for all filters where no other pod affects the result.
	emptyNodeStates, independentStates map[uint64]preFilterResult
	// daemonPods caches the pod that each DaemonSet would start.
	daemonPods map[types.UID]*Pod
	// These are the settings of ScheduleByScore.
	tieBreaker  TieBreaker
	skipsScores bool
}

func newSnapshot(factory informers.SharedInformerFactory) *Snapshot {
	return &Snapshot{
		factory: factory, csiNodes: factory.Storage().V1().CSINodes().Lister(),
		daemonSets: map[cache.ObjectName]*appsv1.DaemonSet{}, antiAffinity: antiAffinityIndex{},
		byName: map[string]*Node{}, byProviderID: cluster.NodesByProviderID{},
		bound: map[cache.ObjectName]*corev1.Pod{}, pending: map[cache.ObjectName]*Pod{},
		podCountByOwner: map[types.UID]int{}, claimRefCounts: map[string]int{}, byDaemonSet: podIndex[types.UID]{}, byLabel: map[string]podIndex[string]{},
	}
}

// Nodes are all nodes, in no order that means anything.
func (snap *Snapshot) Nodes() iter.Seq[*Node] { return slices.Values(snap.nodes) }

// Node finds a node by name.
func (snap *Snapshot) Node(name string) (*Node, bool) {
	n := snap.byName[name]
	return n, n != nil && n.Node != nil
}

// NodeByProviderID finds a real node by its provider ID.
func (snap *Snapshot) NodeByProviderID(providerID string) (*Node, bool) {
	node, found := snap.byProviderID.Node(providerID)
	if !found {
		return nil, false
	}
	return snap.Node(node.Name)
}

// Pending are the pods that have no node, in no order.
func (snap *Snapshot) Pending() iter.Seq[*Pod] { return maps.Values(snap.pending) }

// PendingPod finds a pod that has no node.
func (snap *Snapshot) PendingPod(namespace, name string) (*Pod, bool) {
	pod, found := snap.pending[cache.NewObjectName(namespace, name)]
	return pod, found
}

// BoundPod finds an unfinished pod that has a node.
func (snap *Snapshot) BoundPod(namespace, name string) (*corev1.Pod, bool) {
	pod, found := snap.bound[cache.NewObjectName(namespace, name)]
	return pod, found
}

// CountPodsOwnedBy counts the pending and running pods of a controller that are not being deleted.
func (snap *Snapshot) CountPodsOwnedBy(controller types.UID) int {
	return snap.podCountByOwner[controller]
}

// WorkloadSizes returns CountPodsOwnedBy for each controller, except those of DaemonSet and static
// pods, which come and go with nodes.
// Pods without a controller count as one workload.
func (snap *Snapshot) WorkloadSizes() map[types.UID]int {
	sizes := maps.Clone(snap.podCountByOwner)
	for _, set := range snap.daemonSets {
		delete(sizes, set.UID)
	}
	// A static pod's controller is its Node.
	for _, n := range snap.nodes {
		if n.UID != "" {
			delete(sizes, n.UID)
		}
	}
	return sizes
}

// BoundPodsOf returns a controller's pods that are bound in the real cluster. It ignores the
// caller's changes to the snapshot.
func (snap *Snapshot) BoundPodsOf(controller types.UID) iter.Seq[*corev1.Pod] {
	if snap.byOwner == nil {
		snap.byOwner = podIndex[types.UID]{}
		for _, pod := range snap.bound {
			snap.indexByOwner(pod, true)
		}
	}
	return maps.Keys(snap.byOwner[controller])
}

// ContextDone reports that the context has ended. Further work is wasted, since
// Scheduler.WithSnapshot will return an error.
func (snap *Snapshot) ContextDone() bool { return snap.ctx.Err() != nil }

// begin starts a session, and returns the function that ends it.
func (snap *Snapshot) begin(ctx context.Context) (end func()) {
	snap.session = session{ctx: ctx, forkID: 1, emptyNodeStates: map[uint64]preFilterResult{}, independentStates: map[uint64]preFilterResult{}, daemonPods: map[types.UID]*Pod{}}
	start := snap.checkpoint()
	return func() {
		snap.revert(start)
		snap.session = session{}
	}
}
