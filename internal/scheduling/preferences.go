package scheduling

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A requirement turns one of a pod's preferences into a rule that the filters enforce.
type requirement func(*corev1.PodSpec)

// RequireMetPreferences returns a pod that runs on a node, with each preferred affinity
// and spread over zones that is satisfied there turned into a required one.
func (snap *Snapshot) RequireMetPreferences(pod *Pod, n *Node) *Pod {
	requirements := preferencesOf(&pod.Spec)
	if len(requirements) == 0 || snap.ContextDone() {
		return pod
	}
	strict := pod.DeepCopy()
	snap.Fork(func() {
		for _, other := range snap.RemoveWorkload(n) {
			if other.Namespace != pod.Namespace || other.Name != pod.Name {
				snap.AssumePod(NewPod(other), n)
			}
		}
		for _, require := range requirements {
			// A required rule that has been broken since the pod was placed must not count.
			onlyThisRule := &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, Labels: pod.Labels},
				Spec:       corev1.PodSpec{NodeSelector: pod.Spec.NodeSelector, Tolerations: pod.Spec.Tolerations},
			}
			if affinity := pod.Spec.Affinity; affinity != nil {
				onlyThisRule.Spec.Affinity = &corev1.Affinity{NodeAffinity: affinity.NodeAffinity.DeepCopy()}
			}
			if require(&onlyThisRule.Spec); snap.FindNode(NewPod(onlyThisRule), NewNodeSet(n)) != nil {
				require(&strict.Spec)
			}
		}
	})
	return NewPod(strict)
}

func preferencesOf(spec *corev1.PodSpec) (all []requirement) {
	for _, constraint := range spec.TopologySpreadConstraints {
		// A spread over hosts is met by however many hosts there are. Required, it would keep them all.
		if constraint.WhenUnsatisfiable == corev1.ScheduleAnyway && constraint.TopologyKey != corev1.LabelHostname {
			constraint.WhenUnsatisfiable = corev1.DoNotSchedule
			all = append(all, func(s *corev1.PodSpec) {
				s.TopologySpreadConstraints = append(s.TopologySpreadConstraints, constraint)
			})
		}
	}
	affinity := valueOf(spec.Affinity)
	for _, preferred := range valueOf(affinity.NodeAffinity).PreferredDuringSchedulingIgnoredDuringExecution {
		all = append(all, func(s *corev1.PodSpec) {
			addToEachTerm(ensure(&ensure(&ensure(&s.Affinity).NodeAffinity).RequiredDuringSchedulingIgnoredDuringExecution), preferred.Preference)
		})
	}
	for _, preferred := range valueOf(affinity.PodAffinity).PreferredDuringSchedulingIgnoredDuringExecution {
		all = append(all, func(s *corev1.PodSpec) {
			terms := &ensure(&ensure(&s.Affinity).PodAffinity).RequiredDuringSchedulingIgnoredDuringExecution
			*terms = append(*terms, preferred.PodAffinityTerm)
		})
	}
	for _, preferred := range valueOf(affinity.PodAntiAffinity).PreferredDuringSchedulingIgnoredDuringExecution {
		all = append(all, func(s *corev1.PodSpec) {
			terms := &ensure(&ensure(&s.Affinity).PodAntiAffinity).RequiredDuringSchedulingIgnoredDuringExecution
			*terms = append(*terms, preferred.PodAffinityTerm)
		})
	}
	return all
}

// addToEachTerm requires a term in each of a selector's, since a node needs to match only one of those.
func addToEachTerm(selector *corev1.NodeSelector, term corev1.NodeSelectorTerm) {
	if len(selector.NodeSelectorTerms) == 0 {
		selector.NodeSelectorTerms = make([]corev1.NodeSelectorTerm, 1)
	}
	for i := range selector.NodeSelectorTerms {
		t := &selector.NodeSelectorTerms[i]
		t.MatchExpressions, t.MatchFields = slices.Concat(t.MatchExpressions, term.MatchExpressions), slices.Concat(t.MatchFields, term.MatchFields)
	}
}

func valueOf[T any](pointer *T) T { return *ensure(&pointer) }

func ensure[T any](pointer **T) *T {
	if *pointer == nil {
		*pointer = new(T)
	}
	return *pointer
}
