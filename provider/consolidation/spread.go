package consolidation

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeweir/nodeweir/internal/scheduling"
)

// replicasByZone counts the running pods of each controller in each zone. The scheduler
// spreads replicas over zones even if they do not ask for it, and a move must keep that.
type replicasByZone map[types.UID]map[string]int

// spreadOwner is the controller whose zones matter, or empty. Nothing spreads the pods of a Job.
func spreadOwner(pod *corev1.Pod) types.UID {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind != "Job" && owner.Kind != "DaemonSet" {
		return owner.UID
	}
	return ""
}

func countReplicas(snapshot *scheduling.Snapshot) replicasByZone {
	counts := replicasByZone{}
	for n := range snapshot.Nodes() {
		if zone := n.Labels[corev1.LabelTopologyZone]; !snapshot.Expired() {
			for pod := range n.Pods() {
				if pod.Spec.NodeName != "" && pod.DeletionTimestamp == nil {
					counts.add(spreadOwner(pod), zone, 1)
				}
			}
		}
	}
	return counts
}

func (r replicasByZone) add(owner types.UID, zone string, count int) {
	if owner == "" || zone == "" {
		return
	}
	if r[owner] == nil {
		r[owner] = map[string]int{}
	}
	if r[owner][zone] += count; r[owner][zone] == 0 {
		delete(r[owner], zone)
	}
}

// move records an outcome, or takes it back if sign is -1.
func (r replicasByZone) move(o outcome, sign int) {
	for i, pod := range o.pods {
		if owner := spreadOwner(pod.Pod); r[owner] != nil {
			r.add(owner, o.from[i].zone, -sign)
			r.add(owner, o.to[i].zone, sign)
		}
	}
}

// losesZone reports whether a workload that runs in several zones would end up in fewer.
// A new node whose zone is unknown counts for none.
func (r replicasByZone) losesZone(o outcome) bool {
	before := make([]int, len(o.pods))
	for i, pod := range o.pods {
		before[i] = len(r[spreadOwner(pod.Pod)])
	}
	r.move(o, 1)
	defer r.move(o, -1)
	for i, pod := range o.pods {
		if before[i] > 1 && len(r[spreadOwner(pod.Pod)]) < before[i] {
			return true
		}
	}
	return false
}

// keepInZone requires a pod to stay in its zone if few of its workload's replicas are there,
// so that the search does not propose moves that losesZone rejects.
func (r replicasByZone) keepInZone(pod *scheduling.Pod, zone string) *scheduling.Pod {
	const few = 2
	zones := r[spreadOwner(pod.Pod)]
	if len(zones) < 2 || zones[zone] == 0 || zones[zone] > few || slices.Contains(pod.TopologyKeys(), corev1.LabelTopologyZone) {
		return pod
	}
	kept := pod.DeepCopy()
	if kept.Spec.NodeSelector == nil {
		kept.Spec.NodeSelector = map[string]string{}
	}
	kept.Spec.NodeSelector[corev1.LabelTopologyZone] = zone
	return scheduling.NewPod(kept)
}
