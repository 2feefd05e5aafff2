package template

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// Node is the truest template that is known for the pool. The caller owns it.
func (s *Store) Node(p *pool.Pool) (*corev1.Node, error) {
	shape, _ := s.shape(p)
	return build(p, shape)
}

// Settled is what a young node of the pool can be counted on to become. Counting
// on too much delays pods, so unlike Node it believes a restriction that has
// lapsed, or that only one node shows.
func (s *Store) Settled(p *pool.Pool) (*corev1.Node, error) {
	node, err := s.Node(p)
	if err != nil {
		return nil, err
	}
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, cluster.Passing)
	shape, _ := s.shape(p)
	shape.Restrictions.applyTo(node)
	if proven := provenOf(s.lastLook(p).witnesses); len(proven) > 0 {
		restrictions(node, proven[0], time.Time{}).upheldBy(proven).applyTo(node)
	}
	return node, nil
}

// Sibling names a real node that the pool's next will resemble, or is empty.
func (s *Store) Sibling(p *pool.Pool) string {
	if all := s.lastLook(p).witnesses; len(all) > 0 {
		return all[0].Name
	}
	return ""
}

// Learned reports whether real nodes have shown the pool's present launch configuration.
func (s *Store) Learned(p *pool.Pool) bool {
	_, known := s.shape(p)
	return known
}

// Source is "learned" or "computed".
func (s *Store) Source(p *pool.Pool) string {
	if s.Learned(p) {
		return "learned"
	}
	return "computed"
}

// Correct changes another's idea of the pool's next node where that is known to be
// wrong. The config stands, and so does all that is not certain.
func (s *Store) Correct(p *pool.Pool, node *corev1.Node) {
	// A mixed pool may launch a type that is larger than the one learned.
	if p.Machine == nil || p.Machine.Mixed {
		return
	}
	shape, known := s.shape(p)
	if !known {
		growToPresentType(p.Machine, node)
		return
	}
	shape.resize(node)
	certain := shape.Restrictions.current()
	// A copy of a real node or of our own template had the taints, so the
	// autoscaler has been told that those it now lacks are temporary.
	if node.Spec.ProviderID != "" || node.Annotations[learnedAnnotation] != "" {
		certain.Taints = nil
	}
	certain.applyTo(node)
	maps.Copy(node.Labels, p.Settings.Template.Labels)
	maps.Copy(node.Status.Allocatable, p.Settings.Template.Allocatable)
}

// growToPresentType mends a copy of a node from before its pool changed type,
// which the autoscaler may keep for years.
func growToPresentType(m *cloud.Machine, node *corev1.Node) {
	if was, says := node.Labels[corev1.LabelInstanceTypeStable]; !says || was == m.Type {
		return
	}
	for name, quantity := range m.Allocatable {
		if quantity.Cmp(node.Status.Allocatable[name]) > 0 {
			node.Status.Allocatable[name] = quantity
		}
	}
}
