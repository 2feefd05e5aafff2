package fit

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
)

// View is the cluster at one moment, plus whatever has been tried out in it.
// It is valid only inside the call to Scheduler.View, and so are its nodes.
type View struct {
	factory  informers.SharedInformerFactory
	csiNodes storagelisters.CSINodeLister
	// filters are all of the scheduler's; shapeFilters only those for
	// resources, taints and labels.
	filters, shapeFilters framework.Framework

	nodes        []*Node
	reorder      bool
	byName       map[string]*Node
	byProviderID map[string]*Node
	bound        map[cache.ObjectName]*corev1.Pod
	pending      map[cache.ObjectName]*Pod
	claimUsers   map[string]int
	daemonSets   map[cache.ObjectName]*appsv1.DaemonSet
	daemons      podIndex[types.UID]
	// labelled indexes bound pods by the label keys that selectors have asked for.
	labelled map[string]podIndex[string]

	ctx context.Context
	// undo reverts each trial, last first. Trials change copies of NodeInfos.
	undo   []func()
	seated []seating
	search *search
	// shapeChecks are by class.
	shapeChecks map[uint64]shapeCheck
	// listAll makes PreFilter see every pod, rather than a search's peers.
	listAll bool
	// daemonPods caches the pod that each DaemonSet would start.
	daemonPods map[types.UID]*Pod
}

type seating struct {
	pod  *Pod
	node *Node
}

func newView(factory informers.SharedInformerFactory) *View {
	return &View{
		factory: factory, csiNodes: factory.Storage().V1().CSINodes().Lister(),
		shapeChecks: map[uint64]shapeCheck{}, daemonPods: map[types.UID]*Pod{},
		daemonSets: map[cache.ObjectName]*appsv1.DaemonSet{},
		byName:     map[string]*Node{}, byProviderID: map[string]*Node{},
		bound: map[cache.ObjectName]*corev1.Pod{}, pending: map[cache.ObjectName]*Pod{},
		claimUsers: map[string]int{}, daemons: podIndex[types.UID]{}, labelled: map[string]podIndex[string]{},
	}
}

// Nodes are all nodes, in no order that means anything.
func (v *View) Nodes() iter.Seq[*Node] { return slices.Values(v.nodes) }

// Node finds a node by name.
func (v *View) Node(name string) (*Node, bool) {
	n := v.byName[name]
	return n, n != nil && n.Node != nil
}

// NodeOf finds a real node by its provider ID.
func (v *View) NodeOf(providerID string) (*Node, bool) {
	n, found := v.byProviderID[providerID]
	return n, found
}

// Pending are the pods that have no node, in no order.
func (v *View) Pending() iter.Seq[*Pod] { return maps.Values(v.pending) }

// PendingPod finds a pod that has no node.
func (v *View) PendingPod(namespace, name string) (*Pod, bool) {
	pod, found := v.pending[cache.NewObjectName(namespace, name)]
	return pod, found
}

// BoundPod finds an unfinished pod that has a node.
func (v *View) BoundPod(namespace, name string) (*corev1.Pod, bool) {
	pod, found := v.bound[cache.NewObjectName(namespace, name)]
	return pod, found
}

// Suppose adds a node that does not exist, with the pods that it would start
// with. It is taken to have the CSI drivers of the named real node, if any.
func (v *View) Suppose(node *corev1.Node, pods []*Pod, storageLike string) *Node {
	n := &Node{info: framework.NewNodeInfo(), position: len(v.nodes)}
	v.nodes = append(v.nodes, n)
	shadowed, shadows := v.byName[node.Name]
	v.byName[node.Name] = n
	v.undo = append(v.undo, func() {
		v.nodes = v.nodes[:n.position]
		if delete(v.byName, node.Name); shadows {
			v.byName[node.Name] = shadowed
		}
	})
	kept := v.search
	v.Recast(n, node, pods, storageLike)
	// An empty node changes nothing for pods that care only about their own.
	if kept != nil && !kept.rules.topological() && !n.repels {
		v.search = kept
	}
	return n
}

// Recast supposes that a node had become another of the same name, with more
// pods, and with the CSI drivers of the named node if that has more.
func (v *View) Recast(n *Node, node *corev1.Node, pods []*Pod, storageLike string) {
	v.edit(n, pods, func(info *framework.NodeInfo) { info.SetNode(node) })
	n.storageLike = storageLike
	v.search = nil
}

// Force puts a pod on a node, whether or not it fits.
func (v *View) Force(pod *Pod, n *Node) {
	v.edit(n, []*Pod{pod}, nil)
	v.search = nil
}

func (v *View) edit(n *Node, pods []*Pod, change func(*framework.NodeInfo)) {
	before, seated := *n, len(v.seated)
	v.undo = append(v.undo, func() {
		for _, pod := range pods {
			v.useClaims(pod.Pod, -1)
		}
		*n, v.seated = before, v.seated[:seated]
	})
	info := n.info.SnapshotConcrete()
	if change != nil {
		change(info)
	}
	for _, pod := range pods {
		info.AddPodInfo(pod.info)
		v.useClaims(pod.Pod, 1)
		v.seated = append(v.seated, seating{pod, n})
	}
	n.set(info)
}

// Try runs a trial and then takes back all that it did.
func (v *View) Try(trial func()) {
	defer v.revert(len(v.undo))
	trial()
}

func (v *View) revert(mark int) {
	for _, undo := range slices.Backward(v.undo[mark:]) {
		undo()
	}
	v.undo, v.search = v.undo[:mark], nil
}

func (v *View) reset() {
	v.revert(0)
	v.undo, v.seated, v.ctx = nil, nil, nil
	v.shapeChecks, v.daemonPods = map[uint64]shapeCheck{}, map[types.UID]*Pod{}
}
