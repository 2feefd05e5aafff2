package scheduling

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	schedutil "k8s.io/kubernetes/pkg/scheduler/util"
)

// podRules are the ways in which a pod's placement depends on other pods.
type podRules struct {
	topologyKeys []string
	selectors    []*metav1.LabelSelector

	hasSpread, hasAffinity, hasVolumes bool
}

func rulesOf(pod *corev1.Pod) podRules {
	r := podRules{hasVolumes: len(pod.Spec.Volumes) > 0}
	for _, constraint := range pod.Spec.TopologySpreadConstraints {
		if constraint.WhenUnsatisfiable == corev1.DoNotSchedule {
			r.add(constraint.TopologyKey, constraint.LabelSelector)
			r.hasSpread = true
		}
	}
	for _, term := range fwk.GetPodAffinityTerms(pod.Spec.Affinity) {
		r.add(term.TopologyKey, term.LabelSelector)
		r.hasAffinity = true
	}
	for _, term := range fwk.GetPodAntiAffinityTerms(pod.Spec.Affinity) {
		r.add(term.TopologyKey, term.LabelSelector)
	}
	return r
}

func (r *podRules) add(topologyKey string, selector *metav1.LabelSelector) {
	r.topologyKeys = append(r.topologyKeys, topologyKey)
	r.selectors = append(r.selectors, selector)
}

func (r podRules) hasTopology() bool { return len(r.topologyKeys) > 0 }

// affectsAllNodes reports whether placing one such pod can change the answer for the next on
// any node, through pod affinity or a shared claim.
func (r podRules) affectsAllNodes() bool { return r.hasAffinity || r.hasVolumes }

// mayResolve reports whether placing more pods can make a rejected node fit.
func (r podRules) mayResolve(rejection *fwk.Status) bool {
	return rejection.Plugin() == names.PodTopologySpread || rejection.Plugin() == names.InterPodAffinity && r.hasAffinity
}

// TopologyKeys are the node labels that the pod's required spread, affinity and
// anti-affinity go by. A key may repeat.
func (p *Pod) TopologyKeys() []string { return p.rules.topologyKeys }

// HasHostPorts reports whether the pod needs a port of its node.
func (p *Pod) HasHostPorts() bool { return len(schedutil.GetHostPorts(p.Pod)) > 0 }

// WithRules returns the pod with only those of its topology rules whose key is kept.
// Host ports count as a rule on the hostname.
func (p *Pod) WithRules(keep func(topologyKey string) bool) *Pod {
	drop := func(key string) bool { return !keep(key) }
	dropPorts := drop(corev1.LabelHostname) && p.HasHostPorts()
	if !dropPorts && !slices.ContainsFunc(p.rules.topologyKeys, drop) {
		return p
	}
	pod := p.DeepCopy()
	spec := &pod.Spec
	spec.TopologySpreadConstraints = slices.DeleteFunc(spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool { return drop(c.TopologyKey) })
	dropTerms := func(terms *[]corev1.PodAffinityTerm) {
		*terms = slices.DeleteFunc(*terms, func(term corev1.PodAffinityTerm) bool { return drop(term.TopologyKey) })
	}
	if a := spec.Affinity; a != nil && a.PodAffinity != nil {
		dropTerms(&a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	if a := spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		dropTerms(&a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			if dropPorts {
				containers[i].Ports = nil
			}
		}
	}
	return NewPod(pod)
}
