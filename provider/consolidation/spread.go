package consolidation

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/scheduling"
)

// ReplicasByZone counts the running pods of each controller in each zone. The scheduler
// spreads replicas over zones even if they do not ask for it, and a move must keep that.
type ReplicasByZone map[types.UID]map[string]int

// spreadOwner is the controller whose zones matter, or empty. Nothing spreads the pods of a Job.
func spreadOwner(pod *corev1.Pod) types.UID {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind != "Job" && owner.Kind != "DaemonSet" {
		return owner.UID
	}
	return ""
}

// ReplicasOutside is for searching one part of a cluster while other parts are searched too. It
// counts the replicas on the other parts' nodes.
//
// If each part relied on the others to keep a workload in a zone, all could leave it. So one
// part is made responsible: the one that has the zone's first replica, by name. It is told of
// no other replicas in that zone.
func ReplicasOutside(objects cluster.Objects, inside func(node string) bool) ReplicasByZone {
	type group struct {
		owner types.UID
		zone  string
	}
	counts, first := ReplicasByZone{}, map[group]*corev1.Pod{}
	for _, pod := range objects.Pods {
		owner, zone := spreadOwner(pod), zoneOfReplica(pod, objects.Nodes[cache.NewObjectName("", pod.Spec.NodeName)])
		if owner == "" || zone == "" {
			continue
		}
		if g := (group{owner, zone}); first[g] == nil || pod.Name < first[g].Name {
			first[g] = pod
		}
		if counts[owner] == nil {
			counts[owner] = map[string]int{}
		}
		if !inside(pod.Spec.NodeName) {
			counts[owner][zone]++
		}
	}
	for g, pod := range first {
		if inside(pod.Spec.NodeName) {
			delete(counts[g.owner], g.zone)
		}
	}
	return counts
}

// zoneOfReplica is empty for a pod that counts in no zone. Its node may be nil.
func zoneOfReplica(pod *corev1.Pod, node *corev1.Node) string {
	if node == nil || pod.DeletionTimestamp != nil {
		return ""
	}
	return node.Labels[corev1.LabelTopologyZone]
}

// replicaTracker follows the zones of controllers through a simulation. It counts only those that it is asked about.
type replicaTracker struct {
	snapshot         *scheduling.Snapshot
	outside, counted ReplicasByZone
}

// zonesOf counts the replicas of a pod's controller. It is nil if their zones do not matter.
func (r replicaTracker) zonesOf(pod *scheduling.Pod) map[string]int {
	owner := spreadOwner(pod.Pod)
	if owner != "" && r.counted[owner] == nil {
		zones := map[string]int{}
		maps.Copy(zones, r.outside[owner])
		for replica := range r.snapshot.BoundPodsOf(owner) {
			if n, exists := r.snapshot.Node(replica.Spec.NodeName); exists {
				addReplicas(zones, zoneOfReplica(replica, n.Node), 1)
			}
		}
		r.counted[owner] = zones
	}
	return r.counted[owner]
}

func addReplicas(zones map[string]int, zone string, count int) {
	if zones == nil || zone == "" {
		return
	}
	if zones[zone] += count; zones[zone] == 0 {
		delete(zones, zone)
	}
}

// apply moves an outcome's pods between the zones' counts. A sign of -1 undoes that.
func (r replicaTracker) apply(o outcome, sign int) {
	for i, pod := range o.pods {
		zones := r.zonesOf(pod)
		addReplicas(zones, o.from[i].zone, -sign)
		addReplicas(zones, o.to[i].zone, sign)
	}
}

// losesZone reports whether a workload that runs in several zones would end up in fewer.
// A new node whose zone is unknown counts for none.
func (r replicaTracker) losesZone(o outcome) bool {
	before := make([]int, len(o.pods))
	for i, pod := range o.pods {
		before[i] = len(r.zonesOf(pod))
	}
	r.apply(o, 1)
	defer r.apply(o, -1)
	for i, pod := range o.pods {
		if before[i] > 1 && len(r.zonesOf(pod)) < before[i] {
			return true
		}
	}
	return false
}

// keepInZone requires pods to stay in their zone if few of their workload's replicas are there,
// so that the search does not propose moves that losesZone rejects. It changes the slice.
func (r replicaTracker) keepInZone(pods []*scheduling.Pod, zone string) []*scheduling.Pod {
	const few = 2
	for i, pod := range pods {
		zones := r.zonesOf(pod)
		if len(zones) < 2 || zones[zone] == 0 || zones[zone] > few || slices.Contains(pod.TopologyKeys(), corev1.LabelTopologyZone) {
			continue
		}
		kept := pod.DeepCopy()
		if kept.Spec.NodeSelector == nil {
			kept.Spec.NodeSelector = map[string]string{}
		}
		kept.Spec.NodeSelector[corev1.LabelTopologyZone] = zone
		pods[i] = scheduling.NewPod(kept)
	}
	return pods
}
