package template

import (
	"maps"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// The autoscaler takes every DaemonSet's pod off a provider's template, but off its
// copy of a real node only those that ran there. So alone it still buys a node for
// a large pod after a DaemonSet is added, and the pod, which is waiting already,
// often gets there first. For such a pod, a template is given that room back.

// WithRoomFor is the pool's next node, enlarged by as much as its DaemonSet pods
// would take more than those on the last one did. It is nil if they would not.
func (s *Store) WithRoomFor(p *pool.Pool, daemons corev1.ResourceList) *corev1.Node {
	shape, _ := s.shape(p)
	shape, enlarged := shape.makingRoomFor(p.Machine, daemons)
	if !enlarged {
		return nil
	}
	node, _ := build(p, shape) // A pool with a shape has a machine.
	return node
}

// SetDaemons has Node enlarge the templates of some pools, by ID, as WithRoomFor does.
func (s *Store) SetDaemons(daemons map[string]corev1.ResourceList) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.daemons = daemons
}

func (s *Store) daemonsOf(p *pool.Pool) corev1.ResourceList {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.daemons[p.ID]
}

func (s Record) makingRoomFor(m *cloud.MachineSpec, daemons corev1.ResourceList) (_ Record, enlarged bool) {
	if s.Daemons == nil || len(daemons) == 0 {
		return s, false
	}
	learned := s.Allocatable
	s.Allocatable = corev1.ResourceList{}
	maps.Copy(s.Allocatable, m.Allocatable)
	maps.Copy(s.Allocatable, learned)
	for name, size := range s.Allocatable {
		size = size.DeepCopy()
		more := daemons[name].DeepCopy()
		if more.Sub((*s.Daemons)[name]); more.Sign() > 0 {
			size.Add(more)
			s.Allocatable[name], enlarged = size, true
		}
	}
	return s, enlarged
}
