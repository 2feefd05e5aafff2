package scheduling

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A requireFunc adds one of a pod's preferences to a spec, as a rule that the filters enforce.
type requireFunc func(*corev1.PodSpec)

// RequireMetPreferences takes a pod that runs on n. It returns a version in which each preferred
// affinity and spread over zones that is satisfied on n is required.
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

func preferencesOf(spec *corev1.PodSpec) (all []requireFunc) {
	for _, constraint := range spec.TopologySpreadConstraints {
		// A preferred spread over hosts is satisfied with any number of hosts. Requiring it would
		// keep every one of them from being removed.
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

// addToEachTerm adds a term's requirements to every term of the selector, because a node needs to
// match only one of the selector's terms.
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
