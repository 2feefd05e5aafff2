package scheduling

import (
	"cmp"
	"hash/maphash"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

var seed = maphash.MakeSeed()

// Pod is a pod that is looking for a node.
type Pod struct {
	*corev1.Pod
	info *framework.PodInfo
	// class is equal for pods that the filters cannot tell apart.
	class        uint64
	cpu, memory  int64
	priority     int32
	rules        podRules
	antiAffinity []antiAffinitySelector
}

// NewPod prepares a pod, as cluster.StripPod leaves it. Any node that it is
// bound to is disregarded, so that it can stand for its own replacement.
func NewPod(pod *corev1.Pod) *Pod {
	if pod.Spec.NodeName != "" {
		unbound := *pod
		unbound.Spec.NodeName, unbound.Status = "", corev1.PodStatus{}
		pod = &unbound
	}
	// A term that cannot be parsed fails again in PreFilter, where it means "fits nowhere".
	info, _ := framework.NewPodInfo(pod)
	requests := info.CalculateResource().Resource
	return &Pod{
		Pod: pod, info: info, class: classOf(pod), cpu: requests.GetMilliCPU(), memory: requests.GetMemory(),
		priority: corev1helpers.PodPriority(pod), rules: rulesOf(pod), antiAffinity: antiAffinitySelectors(pod),
	}
}

func classOf(pod *corev1.Pod) uint64 {
	traits := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Labels: pod.Labels}, Spec: pod.Spec}
	if slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Ephemeral != nil }) {
		traits.Name = pod.Name // It names the claim.
	}
	encoded, _ := traits.Marshal() // Sorts its maps, and cannot fail.
	return maphash.Bytes(seed, encoded)
}

// Requests are the pod's CPU, in thousandths, and its memory, in bytes.
func (p *Pod) Requests() (milliCPU, memory int64) { return p.cpu, p.memory }

// Class is equal for pods that the filters cannot tell apart.
func (p *Pod) Class() uint64 { return p.class }

// Priority is the pod's scheduling priority.
func (p *Pod) Priority() int32 { return p.priority }

// HasTopologyRules reports whether the pod has a required spread, affinity or anti-affinity.
func (p *Pod) HasTopologyRules() bool { return p.rules.hasTopology() }

// InSchedulingQueue reports whether the scheduler is trying to place a pending pod.
func (p *Pod) InSchedulingQueue() bool {
	return p.DeletionTimestamp == nil && len(p.Spec.SchedulingGates) == 0
}

// LargestFirst orders pods as the autoscaler packs them. It keeps each class together, which
// makes Schedule quick.
func LargestFirst(a, b *Pod) int {
	// General-purpose machines have 4 GiB for each CPU.
	const bytesPerMilliCPU = 4 << 30 / 1000
	if bySize := cmp.Compare(b.cpu+b.memory/bytesPerMilliCPU, a.cpu+a.memory/bytesPerMilliCPU); bySize != 0 {
		return bySize
	}
	if a.class != b.class {
		return cmp.Compare(a.class, b.class)
	}
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
}
