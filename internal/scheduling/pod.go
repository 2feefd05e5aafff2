package scheduling

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

var seed = maphash.MakeSeed()

// Pod is a pod that is looking for a node.
type Pod struct {
	*corev1.Pod
	info *framework.PodInfo
	// class is equal for pods that the filters cannot tell apart.
	class        uint64
	requests     fwk.Resource
	cpu, memory  int64
	priority     int32
	rules        podRules
	antiAffinity []antiAffinitySelector
}

// NewPod prepares a pod, as cluster.StripPod leaves it. Any node that it is
// bound to is disregarded, so that it can stand for the pod that would be recreated.
func NewPod(pod *corev1.Pod) *Pod {
	class := classOf(pod)
	if pod.Spec.NodeName != "" {
		unbound := *pod
		unbound.Spec.NodeName, unbound.Status = "", corev1.PodStatus{}
		pod = &unbound
	}
	// A term that cannot be parsed fails again in PreFilter, where it means "fits nowhere".
	info, _ := framework.NewPodInfo(pod)
	requests := info.CalculateResource().Resource
	return &Pod{
		Pod: pod, info: info, class: class, requests: requests, cpu: requests.GetMilliCPU(), memory: requests.GetMemory(),
		priority: corev1helpers.PodPriority(pod), rules: rulesOf(pod), antiAffinity: antiAffinitySelectors(pod),
	}
}

func classOf(pod *corev1.Pod) uint64 {
	traits := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Labels: pod.Labels}, Spec: pod.Spec}
	if pod.Spec.NodeName != "" {
		// Binding copies the node's zone and region labels to the pod (the PodTopologyLabels admission
		// plugin), so a recreated pod may get other values.
		traits.Spec.NodeName, traits.Labels = "", maps.Clone(pod.Labels)
		delete(traits.Labels, corev1.LabelTopologyZone)
		delete(traits.Labels, corev1.LabelTopologyRegion)
	}
	if slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Ephemeral != nil }) {
		traits.Name = pod.Name // It names the claim.
	}
	encoded, _ := traits.Marshal() // Sorts its maps, and cannot fail.
	return maphash.Bytes(seed, encoded)
}

// Requests are the pod's CPU, in thousandths, and its memory, in bytes.
func (p *Pod) Requests() (milliCPU, memory int64) { return p.cpu, p.memory }

// Size is the pod's CPU and memory as one number, in thousandths of a CPU.
func (p *Pod) Size() int64 {
	// General-purpose machines have 4 GiB for each CPU.
	const bytesPerMilliCPU = 4 << 30 / 1000
	return p.cpu + p.memory/bytesPerMilliCPU
}

// ResourceNames are the resources that the pod requests, including its place among a node's pods.
func (p *Pod) ResourceNames() []corev1.ResourceName {
	names := []corev1.ResourceName{corev1.ResourcePods, corev1.ResourceCPU, corev1.ResourceMemory}
	if p.requests.GetEphemeralStorage() > 0 {
		names = append(names, corev1.ResourceEphemeralStorage)
	}
	return slices.AppendSeq(names, maps.Keys(p.requests.GetScalarResources()))
}

// Request is how much of a resource the pod takes: CPU in thousandths, and the others in whole units.
func (p *Pod) Request(name corev1.ResourceName) int64 {
	if name == corev1.ResourcePods {
		return 1
	}
	return amountOf(p.requests, name)
}

func amountOf(resources fwk.Resource, name corev1.ResourceName) int64 {
	switch name {
	case corev1.ResourceCPU:
		return resources.GetMilliCPU()
	case corev1.ResourceMemory:
		return resources.GetMemory()
	case corev1.ResourceEphemeralStorage:
		return resources.GetEphemeralStorage()
	default:
		return resources.GetScalarResources()[name]
	}
}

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
	if bySize := cmp.Compare(b.Size(), a.Size()); bySize != 0 {
		return bySize
	}
	if a.class != b.class {
		return cmp.Compare(a.class, b.class)
	}
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
}

// QueueOrder orders pods as the scheduler tries them: by priority, and then in the
// order in which they came (PrioritySort). Creation times are whole seconds, so the
// resource version, which dates from the pod's first failed attempt, breaks ties.
func QueueOrder(a, b *Pod) int {
	return cmp.Or(
		cmp.Compare(b.priority, a.priority),
		a.CreationTimestamp.Compare(b.CreationTimestamp.Time),
		cmp.Compare(len(a.ResourceVersion), len(b.ResourceVersion)),
		cmp.Compare(a.ResourceVersion, b.ResourceVersion),
		cmp.Compare(a.Name, b.Name))
}
