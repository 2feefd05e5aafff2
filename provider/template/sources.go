package template

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
)

const (
	fromConfig = "nodeweir's config"
	fromNodes  = "the pool's nodes"
	fromCloud  = "the group"
)

// Sources says where each resource, label and taint of the pool's template came from.
func (s *Store) Sources(p *pool.Pool, template *corev1.Node) []status.TemplateValue {
	record, _ := s.recordWithAssumptions(p)
	declared := p.Settings.Template
	var values []status.TemplateValue
	add := func(field cloud.Field, configured, learned bool) *status.TemplateValue {
		value := status.TemplateValue{Field: string(field), Source: cmp.Or(p.MachineSpec.Sources[field], fromCloud)}
		if configured {
			value.Source = fromConfig
		} else if learned {
			value.Source = fromNodes
		}
		values = append(values, value)
		return &values[len(values)-1]
	}

	for _, name := range slices.Sorted(maps.Keys(template.Status.Allocatable)) {
		_, configured := declared.Allocatable[name]
		_, learned := record.Allocatable[name]
		value, most := add(cloud.ResourceField(name), configured, learned), template.Status.Allocatable[name]
		value.Amount = most.String()
		if least := p.MachineSpec.LeastAllocatable(name); !configured && !learned && least.Cmp(most) < 0 {
			value.Least = least.String()
		}
	}
	for _, key := range slices.Sorted(maps.Keys(template.Labels)) {
		_, configured := declared.Labels[key]
		_, learned := record.Labels[key]
		if key != corev1.LabelHostname {
			add(cloud.LabelField(key), configured, learned)
		}
	}
	for _, taint := range template.Spec.Taints {
		add(cloud.TaintField(taint), cluster.HasTaint(declared.Taints, taint), cluster.HasTaint(record.Restrictions.Taints, taint))
	}
	return values
}
