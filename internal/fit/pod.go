package fit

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
	class       uint64
	cpu, memory int64
}

// NewPod prepares a pod, as cluster.SlimPod leaves it. Any node that it is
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
	return &Pod{Pod: pod, info: info, class: classOf(pod), cpu: requests.GetMilliCPU(), memory: requests.GetMemory()}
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

// Priority is the pod's scheduling priority.
func (p *Pod) Priority() int32 { return corev1helpers.PodPriority(p.Pod) }

// Topological reports whether the pod spreads, or seeks or shuns other pods.
func (p *Pod) Topological() bool { return rulesOf(p.Pod).topological() }

// LargestFirst orders pods as the autoscaler packs them, and keeps like pods
// together, which is what makes seating many of them quick.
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

// rules are the ways in which a pod's place depends on where other pods are.
type rules struct {
	topologyKeys []string
	selectors    []*metav1.LabelSelector
	// entangled is set if placing one such pod can change the answer for the
	// next on any node at all: it attracts its like, or shares a claim with it.
	entangled bool
}

func rulesOf(pod *corev1.Pod) rules {
	r := rules{entangled: len(pod.Spec.Volumes) > 0}
	for _, constraint := range pod.Spec.TopologySpreadConstraints {
		if constraint.WhenUnsatisfiable == corev1.DoNotSchedule {
			r.add(constraint.TopologyKey, constraint.LabelSelector)
		}
	}
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.PodAffinity != nil {
		for _, term := range affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
			r.add(term.TopologyKey, term.LabelSelector)
			r.entangled = true
		}
	}
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.PodAntiAffinity != nil {
		for _, term := range affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
			r.add(term.TopologyKey, term.LabelSelector)
		}
	}
	return r
}

func (r *rules) add(topologyKey string, selector *metav1.LabelSelector) {
	r.topologyKeys = append(r.topologyKeys, topologyKey)
	r.selectors = append(r.selectors, selector)
}

func (r rules) topological() bool { return len(r.topologyKeys) > 0 }
