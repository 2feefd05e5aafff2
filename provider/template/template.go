package template

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// Template returns the Node that the pool's next instance is expected to be, with
// the pool's Overrides applied. The autoscaler is given this one. The caller may
// change it.
func (s *Store) Template(p *pool.Pool) (*corev1.Node, error) {
	shape, _ := s.recordWithOverrides(p)
	return build(p, shape)
}

// TemplateWithoutOverrides is like Template, but ignores the pool's Overrides, so
// it reflects everything that was learned from real nodes.
func (s *Store) TemplateWithoutOverrides(p *pool.Pool) (*corev1.Node, error) {
	shape, _ := s.shape(p)
	return build(p, shape)
}

// TemplateWhenReady is like Template, but without the transient taints that a node
// loses as it starts.
func (s *Store) TemplateWhenReady(p *pool.Pool) (*corev1.Node, error) {
	node, err := s.Template(p)
	if err != nil {
		return nil, err
	}
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, cluster.IsTransientTaint)
	return node, nil
}

func (s *Store) expectation(p *pool.Pool) lifecycle.Expectation {
	node, err := s.TemplateWhenReady(p)
	if err != nil {
		node = &corev1.Node{}
	}
	shape, _ := s.shape(p)
	return lifecycle.Expectation{Node: node, StartupTaints: shape.LiftedTaints, Complete: shape.StartSeen}
}

// SampleNodeName names a real node that the pool's next one will resemble. It
// prefers a Ready node, and is empty if the pool has no sample node.
func (s *Store) SampleNodeName(p *pool.Pool) string {
	all := s.lastLook(p).witnesses
	if len(all) == 0 {
		return ""
	}
	return all[max(0, slices.IndexFunc(all, func(w witness) bool { return w.Phase == lifecycle.Ready }))].Node.Name
}

// StartsSlowly reports whether the pool's last node took longer to start than the
// autoscaler alone would wait. The Store forgets this after a day without nodes.
func (s *Store) StartsSlowly(p *pool.Pool) bool {
	shape := s.shapes()[p.ID]
	return shape.Slow && !shape.Lapsed
}

// HasLearnedSize reports whether the template's size comes from real nodes of the
// pool's current launch configuration. Otherwise the size is an estimate.
func (s *Store) HasLearnedSize(p *pool.Pool) bool {
	shape, known := s.shape(p)
	return known && !shape.Allocatable.Memory().IsZero()
}

// TemplateSource is "learned" if HasLearnedSize is true, and "computed" otherwise.
func (s *Store) TemplateSource(p *pool.Pool) string {
	if s.HasLearnedSize(p) {
		return "learned"
	}
	return "computed"
}

// Correct changes another's idea of the pool's next node where that is known to be
// wrong. The config stands, and so does all that is not certain.
func (s *Store) Correct(p *pool.Pool, node *corev1.Node) {
	if p.Machine == nil {
		return
	}
	shape, known := s.recordWithOverrides(p)
	// A mixed pool may launch a type that is larger than the one learned.
	if !p.Machine.Mixed && known {
		shape.resize(node)
	} else if !p.Machine.Mixed {
		growToPresentType(p.Machine, node)
	}
	if !known {
		return
	}
	certain := shape.Restrictions
	// A copy of a real node or of our own template had the taints, so the autoscaler
	// has been told that those it now lacks are temporary. That is no excuse for
	// taints that two orders in a row have kept.
	if certain.Since.IsZero() && (node.Spec.ProviderID != "" || node.Annotations[learnedAnnotation] != "") {
		certain.Taints = nil
	}
	certain.applyTo(node)
	maps.Copy(node.Labels, p.Settings.Template.Labels)
	if !p.Machine.Mixed {
		maps.Copy(node.Status.Allocatable, p.Settings.Template.Allocatable)
	}
}

// growToPresentType mends a copy of a node from before its pool changed type,
// which the autoscaler may keep for years.
func growToPresentType(m *cloud.MachineSpec, node *corev1.Node) {
	if was, says := node.Labels[corev1.LabelInstanceTypeStable]; !says || was == m.Type {
		return
	}
	for name, quantity := range m.Allocatable {
		if quantity.Cmp(node.Status.Allocatable[name]) > 0 {
			node.Status.Allocatable[name] = quantity
		}
	}
}
