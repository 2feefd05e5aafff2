package savings

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/app/doctor"
	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/phrase"
)

// risks finds what makes the autoscaler add too many nodes. Those cost money only until
// they are removed, and any that are there now have been counted as empty or underused.
func (a *analysis) risks() []Risk {
	spread, taints := map[string]bool{}, map[string]bool{}
	for _, pod := range a.Objects.Pods {
		if spreadsOverNodesAndZones(pod) {
			spread[doctor.Workload(pod)] = true
		}
	}
	for _, n := range a.Objects.Nodes {
		for _, taint := range n.Spec.Taints {
			if a.isStartupTaint(taint) && !a.Excess.IsDeclaredStartupTaint(taint) && !cluster.IsTransientTaint(taint) {
				taints[taint.Key] = true
			}
		}
	}

	risks := []Risk{}
	if len(spread) > 0 {
		risks = append(risks, Risk{
			Reason:  SpreadRules,
			Problem: "when a workload that must spread over both zones and nodes grows, the autoscaler may add a node for each pod: " + phrase.List(slices.Sorted(maps.Keys(spread))),
			Fix:     "run nodeweir's guard, which trims such a scale-up; or make the rule about nodes ScheduleAnyway",
		})
	}
	for _, key := range slices.Sorted(maps.Keys(taints)) {
		risks = append(risks, Risk{
			Reason:  StartupTaints,
			Problem: "while new nodes have the taint " + key + ", the autoscaler may add more for the same pods",
			Fix:     "run nodeweir's guard, or give the autoscaler --startup-taint=" + key,
		})
	}
	return risks
}

func spreadsOverNodesAndZones(pod *corev1.Pod) bool {
	must := func(key string) bool {
		return slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
			return c.TopologyKey == key && c.WhenUnsatisfiable == corev1.DoNotSchedule
		})
	}
	return must(corev1.LabelHostname) && must(corev1.LabelTopologyZone)
}
