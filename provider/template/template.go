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
// the pool's OptimisticAssumptions applied. The autoscaler is given this one. The caller may
// change it.
func (s *Store) Template(p *pool.Pool) (*corev1.Node, error) {
	record, _ := s.recordWithAssumptions(p)
	return build(p, record)
}

// TemplateWithoutAssumptions is like Template, but ignores the pool's OptimisticAssumptions, so
// it reflects everything that was learned from real nodes.
func (s *Store) TemplateWithoutAssumptions(p *pool.Pool) (*corev1.Node, error) {
	record, _ := s.record(p)
	return build(p, record)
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
	record, _ := s.record(p)
	return lifecycle.Expectation{Node: node, StartupTaints: record.RemovedTaints, StartupTaintsComplete: record.StartupObserved}
}

// RepresentativeNodeName names a real node that the pool's next one will resemble. It
// prefers a Ready node, and is empty if the pool has no sample node.
func (s *Store) RepresentativeNodeName(p *pool.Pool) string {
	samples := s.lastSampling(p).sampleNodes
	if len(samples) == 0 {
		return ""
	}
	return samples[max(0, slices.IndexFunc(samples, sampleNode.isReady))].Node.Name
}

// StartsSlowly reports whether the pool's last node took longer to start than the
// autoscaler alone would wait. The Store forgets this after a day without nodes.
func (s *Store) StartsSlowly(p *pool.Pool) bool {
	record := s.records()[p.ID]
	return record.Slow && !record.NoRecentNode
}

// HasLearnedSize reports whether the template's size comes from real nodes of the
// pool's current launch configuration. Otherwise the size is an estimate.
func (s *Store) HasLearnedSize(p *pool.Pool) bool {
	record, current := s.record(p)
	return current && !record.Allocatable.Memory().IsZero()
}

// TemplateSource is "learned" if HasLearnedSize is true, and "computed" otherwise.
func (s *Store) TemplateSource(p *pool.Pool) string {
	if s.HasLearnedSize(p) {
		return "learned"
	}
	return "computed"
}

// ApplyLearned changes a template that came from the autoscaler, where it is known to be wrong.
// It leaves alone whatever is uncertain, and the config takes precedence over what was
// learned.
func (s *Store) ApplyLearned(p *pool.Pool, node *corev1.Node) {
	if p.MachineSpec == nil {
		return
	}
	record, current := s.recordWithAssumptions(p)
	// A mixed pool may launch a type that is larger than the one learned.
	if !p.MachineSpec.Mixed && current {
		record.applyAllocatable(node)
	} else if !p.MachineSpec.Mixed {
		growToCurrentType(p.MachineSpec, node)
	}
	if !current {
		return
	}
	restrictions := record.Restrictions
	// Do not add the learned taints to a template that the autoscaler copied from a real node or from
	// nodeweir's learned template. The original had them, so if the copy does not, the operator has
	// called them temporary with a flag such as --startup-taint (cluster-autoscaler,
	// utils/taints/taints.go, SanitizeTaints). The exception is when OrderedSince is set: two orders
	// in a row have then failed with the taints, so they are added whatever the flags say.
	if restrictions.OrderedSince.IsZero() && (node.Spec.ProviderID != "" || node.Annotations[learnedAnnotation] != "") {
		restrictions.Taints = nil
	}
	restrictions.applyTo(node)
	maps.Copy(node.Labels, p.Settings.Template.Labels)
	if !p.MachineSpec.Mixed {
		maps.Copy(node.Status.Allocatable, p.Settings.Template.Allocatable)
	}
}

// growToCurrentType enlarges a copy of a node from before its pool changed instance
// type. The autoscaler keeps such a copy for ten years by default
// (--node-info-cache-expire-time).
func growToCurrentType(m *cloud.MachineSpec, node *corev1.Node) {
	if was, labeled := node.Labels[corev1.LabelInstanceTypeStable]; !labeled || was == m.Type {
		return
	}
	for name, quantity := range m.Allocatable {
		if quantity.Cmp(node.Status.Allocatable[name]) > 0 {
			node.Status.Allocatable[name] = quantity
		}
	}
}
