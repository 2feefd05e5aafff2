package cluster

import (
	"maps"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// maxCanonicalPods limits how much is kept for workloads that are long gone. Clearing
// the map costs only one more copy for each workload that remains.
const maxCanonicalPods = 8192

// podInterner makes the pods of a workload share the fields that they have in common.
// Those are most of a stripped pod's memory, and most of the garbage collector's work.
type podInterner struct {
	mu sync.Mutex
	// canonical holds one pod for each encoding of the shared fields. Labels are not part of the key.
	canonical map[string]*corev1.Pod
}

// strip calls StripPod, and then replaces parts of the pod with equal parts of an earlier pod.
func (r *podInterner) strip(pod *corev1.Pod) {
	StripPod(pod)
	var common corev1.Pod
	shareFields(&common, pod)
	encoded, _ := common.Marshal() // Marshal sorts map keys, and cannot fail.

	r.mu.Lock()
	defer r.mu.Unlock()
	shared, known := r.canonical[string(encoded)]
	if !known {
		if r.canonical == nil || len(r.canonical) == maxCanonicalPods {
			r.canonical = map[string]*corev1.Pod{}
		}
		shared = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}}
		shareFields(shared, pod)
		r.canonical[string(encoded)] = shared
	}
	shareFields(pod, shared)
	// Labels differ among the pods of a StatefulSet or an indexed Job.
	if maps.Equal(pod.Labels, shared.Labels) {
		pod.Labels = shared.Labels
	}
}

// shareFields makes one pod use another's fields. It leaves out volumes and affinity, which
// differ between some replicas.
func shareFields(to, from *corev1.Pod) {
	to.Namespace, to.OwnerReferences = from.Namespace, from.OwnerReferences
	to.Spec.InitContainers, to.Spec.Containers = from.Spec.InitContainers, from.Spec.Containers
	to.Spec.NodeSelector, to.Spec.Tolerations = from.Spec.NodeSelector, from.Spec.Tolerations
	to.Spec.TopologySpreadConstraints = from.Spec.TopologySpreadConstraints
}
