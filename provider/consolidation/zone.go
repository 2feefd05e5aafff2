package consolidation

import (
	"maps"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
)

// WithoutUnknownZone removes the zone from the template of a multi-zone pool. A move
// cannot choose it, so no pod that needs a particular zone may count on such a node.
func WithoutUnknownZone(template *corev1.Node, zones []string) *corev1.Node {
	if template == nil || len(zones) < 2 {
		return template
	}
	template = template.DeepCopy()
	maps.DeleteFunc(template.Labels, func(key, _ string) bool { return cluster.IsZoneLabel(key) })
	return template
}
