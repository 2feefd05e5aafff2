package lifecycle

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/internal/cluster"
)

// demand is what some workloads ask of a node.
type demand struct {
	// tolerated and selected are the taint keys and label keys that they name.
	tolerated, selected sets.Set[string]
	// volumes is set if any has a claim, whose volume may select a zone.
	volumes bool
}

func demandOf(pods []*corev1.Pod) demand {
	d := demand{tolerated: sets.New[string](), selected: sets.New[string]()}
	for _, pod := range pods {
		if !cluster.IsWorkloadPod(pod) {
			continue
		}
		for _, toleration := range pod.Spec.Tolerations {
			d.tolerated.Insert(toleration.Key)
		}
		d.selected.Insert(cluster.SelectedLabels(pod)...)
		for _, spread := range pod.Spec.TopologySpreadConstraints {
			d.selected.Insert(spread.TopologyKey)
		}
		d.volumes = d.volumes || len(cluster.ClaimNames(pod)) > 0
	}
	return d
}

func (d demand) selects(key string) bool {
	return d.selected.Has(key) || d.volumes && cluster.IsZoneLabel(key)
}
