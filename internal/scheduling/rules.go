package scheduling

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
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
