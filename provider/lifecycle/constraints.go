package lifecycle

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/internal/cluster"
)

// podConstraints is what some workload pods ask of a node.
type podConstraints struct {
	// toleratedTaints holds the taint keys that the pods tolerate by name, and selectedLabels the
	// label keys that they select or spread over.
	toleratedTaints, selectedLabels sets.Set[string]
	// hasClaims is set if a pod has a PersistentVolumeClaim, whose volume may select a zone.
	hasClaims bool
}

func constraintsOf(pods []*corev1.Pod) podConstraints {
	c := podConstraints{toleratedTaints: sets.New[string](), selectedLabels: sets.New[string]()}
	for _, pod := range pods {
		if !cluster.IsWorkloadPod(pod) {
			continue
		}
		for _, toleration := range pod.Spec.Tolerations {
			c.toleratedTaints.Insert(toleration.Key)
		}
		c.selectedLabels.Insert(cluster.SelectedLabelKeys(pod)...)
		for _, spread := range pod.Spec.TopologySpreadConstraints {
			c.selectedLabels.Insert(spread.TopologyKey)
		}
		c.hasClaims = c.hasClaims || len(cluster.ClaimNames(pod)) > 0
	}
	return c
}

func (c podConstraints) selects(key string) bool {
	return c.selectedLabels.Has(key) || c.hasClaims && cluster.IsZoneLabel(key)
}
