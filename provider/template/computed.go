// Package template predicts the Node that a new instance of a pool will be. A template
// is computed from the cloud's machine spec, corrected by what the pool's real nodes
// show, and finally overridden by the config.
package template

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// templateNodeName is the same for every template, because the autoscaler renames each copy that it makes.
const templateNodeName = "template"

// build starts from the cloud's machine spec, then applies what was learned, then the config.
func build(p *pool.Pool, learned Record) (*corev1.Node, error) {
	if p.MachineSpec == nil {
		return nil, fmt.Errorf("pool %q has no template, because its instance type and launch configuration are not known: %s", p.Name, strings.Join(p.Faults.Strings(), "; "))
	}
	node := fromMachine(p.MachineSpec)
	learned.applyTo(node)

	declared := p.Settings.Template
	maps.Copy(node.Labels, declared.Labels)
	addTaints(node, declared.Taints)
	// Huge pages in the config are subtracted from the memory, as those in a tag are, but only
	// while the memory is an estimate.
	_, estimated := p.MachineSpec.MinAllocatable[corev1.ResourceMemory]
	_, configured := declared.Allocatable[corev1.ResourceMemory]
	for resource, quantity := range declared.Allocatable {
		if cloud.IsHugePages(resource) && estimated && !configured && learned.Allocatable.Memory().IsZero() {
			before := p.MachineSpec.LeastAllocatable(resource)
			node.Status.Allocatable[corev1.ResourceMemory] = cloud.Bytes(node.Status.Allocatable.Memory().Value() + before.Value() - quantity.Value())
		}
		node.Status.Allocatable[resource] = quantity
		if quantity.Cmp(node.Status.Capacity[resource]) > 0 {
			node.Status.Capacity[resource] = quantity
		}
	}
	return node, nil
}

func fromMachine(m *cloud.MachineSpec) *corev1.Node {
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: templateNodeName, Labels: map[string]string{
			corev1.LabelHostname:           templateNodeName,
			corev1.LabelArchStable:         m.Arch,
			corev1.LabelOSStable:           m.OS,
			corev1.LabelInstanceTypeStable: m.Type,
			corev1.LabelTopologyRegion:     m.Region,
		}},
		Status: corev1.NodeStatus{
			Capacity: corev1.ResourceList{}, Allocatable: corev1.ResourceList{},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
	for _, key := range zoneLabels(m) {
		node.Labels[key] = m.Zones[0]
	}
	maps.Copy(node.Labels, m.Labels)
	maps.Copy(node.Status.Capacity, m.Capacity)
	maps.Copy(node.Status.Allocatable, m.Allocatable)
	addTaints(node, m.Taints)
	return node
}

func zoneLabels(m *cloud.MachineSpec) []string {
	return append([]string{corev1.LabelTopologyZone}, m.ZoneLabels...)
}

// InZone sets a template's zone labels to the zone of an instance. If the zone is empty
// and the pool has several, it removes them, so that no pod relies on one zone.
func InZone(node *corev1.Node, m *cloud.MachineSpec, zone string) {
	if len(m.Zones) == 1 && (zone == "" || zone == m.Zones[0]) {
		return
	}
	maps.DeleteFunc(node.Labels, func(key, _ string) bool { return cluster.IsZoneLabel(key) })
	if zone != "" {
		for _, key := range zoneLabels(m) {
			node.Labels[key] = zone
		}
	}
}

// addTaints adds the taints. Each replaces any taint with the same key and effect.
func addTaints(node *corev1.Node, taints []corev1.Taint) {
	for _, taint := range taints {
		others := slices.DeleteFunc(node.Spec.Taints, func(old corev1.Taint) bool { return old.MatchTaint(&taint) })
		node.Spec.Taints = slices.Concat(others, []corev1.Taint{taint})
	}
}
