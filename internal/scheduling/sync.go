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

// apply brings the view up to date, between uses.
func (v *Snapshot) apply(changes cluster.Changes) error {
	for name, node := range changes.Nodes {
		v.applyNode(name.Name, node)
	}
	var faults []error
	for name, pod := range changes.Pods {
		faults = append(faults, v.applyPod(name, pod))
	}
	for name, set := range changes.DaemonSets {
		if v.daemonSets[name] = set; set == nil {
			delete(v.daemonSets, name)
		}
	}
	if v.reorder {
		v.order()
	}

	core, storage := v.factory.Core().V1(), v.factory.Storage().V1()
	return errors.Join(append(faults,
		mirror(core.Namespaces().Informer().GetStore(), changes.Namespaces),
		mirror(core.PersistentVolumeClaims().Informer().GetStore(), changes.Claims),
		mirror(core.PersistentVolumes().Informer().GetStore(), changes.Volumes),
		mirror(storage.StorageClasses().Informer().GetStore(), changes.Classes),
		mirror(storage.CSINodes().Informer().GetStore(), changes.CSINodes),
		mirror(storage.CSIDrivers().Informer().GetStore(), changes.Drivers),
		mirror(storage.CSIStorageCapacities().Informer().GetStore(), changes.Capacities),
		mirror(storage.VolumeAttachments().Informer().GetStore(), changes.Attachments),
	)...)
}

func mirror[T interface {
	comparable
	metav1.Object
}](store cache.Store, changes map[cache.ObjectName]T) error {
	var gone T
	var faults []error
	for name, obj := range changes {
		if obj != gone {
			faults = append(faults, store.Update(obj))
		} else if old, exists, _ := store.GetByKey(name.String()); exists {
			faults = append(faults, store.Delete(old))
		}
	}
	return errors.Join(faults...)
}

func (v *Snapshot) applyNode(name string, node *corev1.Node) {
	n := v.slot(name)
	v.reorder = v.reorder || (n.Node == nil) != (node == nil)
	v.machines.Replace(n.Node, node)
	if node == nil {
		n.info.RemoveNode()
	} else {
		n.info.SetNode(node)
	}
	v.settle(name, n)
}

func (v *Snapshot) applyPod(name cache.ObjectName, pod *corev1.Pod) error {
	var fault error
	delete(v.pending, name)
	if old, was := v.bound[name]; was {
		delete(v.bound, name)
		n := v.slot(old.Spec.NodeName)
		fault = n.info.RemovePod(klog.Background(), old)
		v.count(old, n, -1)
		v.settle(old.Spec.NodeName, n)
	}
	switch {
	case pod == nil:
	case pod.Spec.NodeName == "":
		v.pending[name] = NewPod(pod)
	default:
		v.bound[name] = pod
		n := v.slot(pod.Spec.NodeName)
		n.info.AddPod(pod)
		v.count(pod, n, 1)
		v.settle(pod.Spec.NodeName, n)
	}
	return fault
}

// slot finds or makes the entry for a name. Pods may come before their node, and outlast it.
func (v *Snapshot) slot(name string) *Node {
	if v.byName[name] == nil {
		v.byName[name] = &Node{info: framework.NewNodeInfo()}
	}
	return v.byName[name]
}

func (v *Snapshot) settle(name string, n *Node) {
	n.refresh()
	if n.Node == nil && len(n.info.Pods) == 0 {
		delete(v.byName, name)
	}
}

// count adds a bound pod to the indexes, or takes it out.
func (v *Snapshot) count(pod *corev1.Pod, n *Node, sign int) {
	v.useClaims(pod, sign)
	v.repellers.count(n, shunnedBy(pod), sign)
	if owner := cluster.DaemonSetOf(pod); owner != "" {
		v.daemons.mark(owner, pod, sign > 0)
	}
	for key, index := range v.labelled {
		if value, has := pod.Labels[key]; has {
			index.mark(value, pod, sign > 0)
		}
	}
}

func (v *Snapshot) useClaims(pod *corev1.Pod, sign int) {
	for _, claim := range cluster.ClaimNames(pod) {
		key := framework.GetNamespacedName(pod.Namespace, claim)
		if v.claimUsers[key] += sign; v.claimUsers[key] == 0 {
			delete(v.claimUsers, key)
		}
	}
}

// order lists the nodes in an order that is stable but unrelated to their
// names, so that a search for room meets every zone and pool early.
func (v *Snapshot) order() {
	v.nodes = v.nodes[:0]
	for name, n := range v.byName {
		if n.Node != nil {
			n.rank = maphash.String(seed, name)
			v.nodes = append(v.nodes, n)
		}
	}
	slices.SortFunc(v.nodes, byRank)
	v.reorder = false
}

// podIndex holds sets of bound pods.
type podIndex[K comparable] map[K]map[*corev1.Pod]struct{}

func (index podIndex[K]) mark(key K, pod *corev1.Pod, present bool) {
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
