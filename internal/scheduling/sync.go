package scheduling

import (
	"errors"
	"hash/maphash"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/nodeweir/nodeweir/internal/cluster"
)

// apply brings the snapshot up to date, between sessions.
func (snap *Snapshot) apply(changes cluster.Changes) error {
	for name, node := range changes.Nodes {
		snap.applyNode(name.Name, node)
	}
	var errs []error
	for name, pod := range changes.Pods {
		errs = append(errs, snap.applyPod(name, pod))
	}
	for name, set := range changes.DaemonSets {
		if snap.daemonSets[name] = set; set == nil {
			delete(snap.daemonSets, name)
		}
	}
	if snap.unsorted {
		snap.sortNodes()
	}

	core, storage := snap.factory.Core().V1(), snap.factory.Storage().V1()
	return errors.Join(append(errs,
		applyToStore(core.Namespaces().Informer().GetStore(), changes.Namespaces),
		applyToStore(core.PersistentVolumeClaims().Informer().GetStore(), changes.Claims),
		applyToStore(core.PersistentVolumes().Informer().GetStore(), changes.Volumes),
		applyToStore(storage.StorageClasses().Informer().GetStore(), changes.StorageClasses),
		applyToStore(storage.CSINodes().Informer().GetStore(), changes.CSINodes),
		applyToStore(storage.CSIDrivers().Informer().GetStore(), changes.Drivers),
		applyToStore(storage.CSIStorageCapacities().Informer().GetStore(), changes.Capacities),
		applyToStore(storage.VolumeAttachments().Informer().GetStore(), changes.Attachments),
	)...)
}

func applyToStore[T interface {
	comparable
	metav1.Object
}](store cache.Store, changes map[cache.ObjectName]T) error {
	var gone T
	var errs []error
	for name, obj := range changes {
		if obj != gone {
			errs = append(errs, store.Update(obj))
		} else if old, exists, _ := store.GetByKey(name.String()); exists {
			errs = append(errs, store.Delete(old))
		}
	}
	return errors.Join(errs...)
}

func (snap *Snapshot) applyNode(name string, node *corev1.Node) {
	n := snap.nodeEntry(name)
	snap.unsorted = snap.unsorted || (n.Node == nil) != (node == nil)
	snap.byProviderID.Replace(n.Node, node)
	if node == nil {
		n.info.RemoveNode()
	} else {
		n.info.SetNode(node)
	}
	snap.refreshOrDelete(name, n)
}

func (snap *Snapshot) applyPod(name cache.ObjectName, pod *corev1.Pod) error {
	var err error
	if old, was := snap.pending[name]; was {
		delete(snap.pending, name)
		snap.countOwned(old.Pod, -1)
	}
	if old, was := snap.bound[name]; was {
		delete(snap.bound, name)
		n := snap.nodeEntry(old.Spec.NodeName)
		err = n.info.RemovePod(klog.Background(), old)
		snap.indexBoundPod(old, n, -1)
		snap.refreshOrDelete(old.Spec.NodeName, n)
	}
	switch {
	case pod == nil:
	case pod.Spec.NodeName == "":
		snap.pending[name] = NewPod(pod)
		snap.countOwned(pod, 1)
	default:
		snap.bound[name] = pod
		n := snap.nodeEntry(pod.Spec.NodeName)
		n.info.AddPod(pod)
		snap.indexBoundPod(pod, n, 1)
		snap.refreshOrDelete(pod.Spec.NodeName, n)
	}
	return err
}

// nodeEntry finds or makes the entry for a name. Pods may come before their node, and outlast it.
func (snap *Snapshot) nodeEntry(name string) *Node {
	if snap.byName[name] == nil {
		snap.byName[name] = &Node{info: framework.NewNodeInfo()}
	}
	return snap.byName[name]
}

func (snap *Snapshot) refreshOrDelete(name string, n *Node) {
	n.refresh()
	if n.Node == nil && len(n.info.Pods) == 0 {
		delete(snap.byName, name)
	}
}

// indexBoundPod adds a bound pod to the indexes, or takes it out.
func (snap *Snapshot) indexBoundPod(pod *corev1.Pod, n *Node, sign int) {
	snap.countOwned(pod, sign)
	snap.countClaims(pod, sign)
	snap.antiAffinity.count(n, antiAffinitySelectors(pod), sign)
	if owner := cluster.DaemonSetOf(pod); owner != "" {
		snap.byDaemonSet.set(owner, pod, sign > 0)
	}
	snap.indexByOwner(pod, sign > 0)
	for key, index := range snap.byLabel {
		if value, has := pod.Labels[key]; has {
			index.set(value, pod, sign > 0)
		}
	}
}

func (snap *Snapshot) indexByOwner(pod *corev1.Pod, present bool) {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && snap.byOwner != nil {
		snap.byOwner.set(owner.UID, pod, present)
	}
}

func (snap *Snapshot) countOwned(pod *corev1.Pod, sign int) {
	if pod.DeletionTimestamp != nil {
		return
	}
	owner := valueOf(metav1.GetControllerOfNoCopy(pod)).UID
	if snap.podCountByOwner[owner] += sign; snap.podCountByOwner[owner] == 0 {
		delete(snap.podCountByOwner, owner)
	}
}

func (snap *Snapshot) countClaims(pod *corev1.Pod, sign int) {
	for _, claim := range cluster.ClaimNames(pod) {
		key := framework.GetNamespacedName(pod.Namespace, claim)
		if snap.claimRefCounts[key] += sign; snap.claimRefCounts[key] == 0 {
			delete(snap.claimRefCounts, key)
		}
	}
}

// sortNodes lists the nodes in an order that is stable but unrelated to their
// names, so that a search for room meets every zone and pool early.
func (snap *Snapshot) sortNodes() {
	snap.nodes = snap.nodes[:0]
	for name, n := range snap.byName {
		if n.Node != nil {
			n.sortKey = maphash.String(seed, name)
			snap.nodes = append(snap.nodes, n)
		}
	}
	slices.SortFunc(snap.nodes, bySortKey)
	snap.unsorted = false
}

// podIndex holds sets of bound pods.
type podIndex[K comparable] map[K]map[*corev1.Pod]struct{}

func (index podIndex[K]) set(key K, pod *corev1.Pod, present bool) {
	if !present {
		if delete(index[key], pod); len(index[key]) == 0 {
			delete(index, key)
		}
		return
	}
	if index[key] == nil {
		index[key] = map[*corev1.Pod]struct{}{}
	}
	index[key][pod] = struct{}{}
}
