package guard

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/template"
)

// settledForm is a starting node with all that it lacks for now, whatever that is.
func (a *arrivals) settledForm(member *lifecycle.Member, actual *corev1.Node) *corev1.Node {
	expected := scheduling.NodeFromTemplate(a.settled, "")
	template.InZone(expected, a.pool.Machine, cmp.Or(actual.Labels[corev1.LabelTopologyZone], member.Zone))

	node := *actual
	node.Labels = expected.Labels
	node.Labels[corev1.LabelHostname] = actual.Name
	maps.Copy(node.Labels, actual.Labels)
	node.Spec.Taints = slices.Concat(expected.Spec.Taints, member.PermanentTaints())
	node.Status.Conditions = expected.Status.Conditions
	node.Status.Allocatable = corev1.ResourceList{}
	maps.Copy(node.Status.Allocatable, actual.Status.Allocatable)
	for _, name := range cluster.MissingDevices(actual, expected) {
		node.Status.Allocatable[name] = expected.Status.Allocatable[name]
	}
	return &node
}
