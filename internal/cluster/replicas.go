package cluster

import (
	"maps"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// maxModels bounds what is remembered of workloads that are long gone. Starting
// afresh costs each of the others one more copy.
const maxModels = 8192

// replicas lets the pods of a workload share what they have in common, which is
// most of a slim pod's memory and of the garbage collector's work.
type replicas struct {
	mu sync.Mutex
	// models are by their encoding, without the labels.
	models map[string]*corev1.Pod
}

// slim is StripPod, and then replaces parts of the pod with equal ones of an earlier pod.
func (r *replicas) slim(pod *corev1.Pod) {
	StripPod(pod)
	var common corev1.Pod
	share(&common, pod)
	encoded, _ := common.Marshal() // Sorts its maps, and cannot fail.

	r.mu.Lock()
	defer r.mu.Unlock()
	model, known := r.models[string(encoded)]
	if !known {
		if r.models == nil || len(r.models) == maxModels {
			r.models = map[string]*corev1.Pod{}
		}
		model = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}}
		share(model, pod)
		r.models[string(encoded)] = model
	}
	share(pod, model)
	// Those of a StatefulSet or an indexed Job differ.
	if maps.Equal(pod.Labels, model.Labels) {
		pod.Labels = model.Labels
	}
}

// share leaves out volumes and affinity, by which some replicas differ.
func share(to, from *corev1.Pod) {
	to.Namespace, to.OwnerReferences = from.Namespace, from.OwnerReferences
	to.Spec.InitContainers, to.Spec.Containers = from.Spec.InitContainers, from.Spec.Containers
	to.Spec.NodeSelector, to.Spec.Tolerations = from.Spec.NodeSelector, from.Spec.Tolerations
	to.Spec.TopologySpreadConstraints = from.Spec.TopologySpreadConstraints
}
