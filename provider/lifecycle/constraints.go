package lifecycle

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/internal/cluster"
)

// podConstraints is what some workload pods ask of a node.
type podConstraints struct {
	// tolerated holds the taint keys that the pods tolerate by name, and selected the
	// label keys that they select or spread over.
	tolerated, selected sets.Set[string]
	// volumes is set if a pod has a PersistentVolumeClaim, whose volume may select a zone.
	volumes bool
}

func constraintsOf(pods []*corev1.Pod) podConstraints {
	c := podConstraints{tolerated: sets.New[string](), selected: sets.New[string]()}
	for _, pod := range pods {
		if !cluster.IsWorkloadPod(pod) {
			continue
		}
		for _, toleration := range pod.Spec.Tolerations {
			c.tolerated.Insert(toleration.Key)
		}
		c.selected.Insert(cluster.SelectedLabels(pod)...)
		for _, spread := range pod.Spec.TopologySpreadConstraints {
			c.selected.Insert(spread.TopologyKey)
		}
		c.volumes = c.volumes || len(cluster.ClaimNames(pod)) > 0
	}
	return c
}

func (c podConstraints) selects(key string) bool {
	return c.selected.Has(key) || c.volumes && cluster.IsZoneLabel(key)
}
