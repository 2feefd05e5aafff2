package scheduling

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
)

// rules are the ways in which a pod's place depends on where other pods are.
type rules struct {
	topologyKeys []string
	selectors    []*metav1.LabelSelector

	spreads, seeksOthers, mounts bool
}

func rulesOf(pod *corev1.Pod) rules {
	r := rules{mounts: len(pod.Spec.Volumes) > 0}
	for _, constraint := range pod.Spec.TopologySpreadConstraints {
		if constraint.WhenUnsatisfiable == corev1.DoNotSchedule {
			r.add(constraint.TopologyKey, constraint.LabelSelector)
			r.spreads = true
		}
	}
	for _, term := range fwk.GetPodAffinityTerms(pod.Spec.Affinity) {
		r.add(term.TopologyKey, term.LabelSelector)
		r.seeksOthers = true
	}
	for _, term := range fwk.GetPodAntiAffinityTerms(pod.Spec.Affinity) {
		r.add(term.TopologyKey, term.LabelSelector)
	}
	return r
}

func (r *rules) add(topologyKey string, selector *metav1.LabelSelector) {
	r.topologyKeys = append(r.topologyKeys, topologyKey)
	r.selectors = append(r.selectors, selector)
}

func (r rules) topological() bool { return len(r.topologyKeys) > 0 }

// entangled reports whether placing one such pod can change the answer for the
// next on any node at all: it attracts its like, or shares a claim with it.
func (r rules) entangled() bool { return r.seeksOthers || r.mounts }

// mayLift reports whether placing more pods can make a node that was refused fit.
func (r rules) mayLift(refusal *fwk.Status) bool {
	return refusal.Plugin() == names.PodTopologySpread || refusal.Plugin() == names.InterPodAffinity && r.seeksOthers
}
