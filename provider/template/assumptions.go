package template

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// OptimisticAssumptions make the templates of some pools more optimistic than what was learned.
// The autoscaler never orders a node that it thinks no pod fits, so the guard sets
// these while a pending pod has no other pool to go to.
type OptimisticAssumptions struct {
	// UsesOptimisticTemplate holds the IDs of the pools whose template is their OptimisticTemplate.
	// Only a new node, the trial node, can prove that what was learned is out of date.
	UsesOptimisticTemplate sets.Set[string]
	// DaemonSetRequests holds, by pool ID, the argument of TemplateWithDaemonSetRoom
	// for each pool whose template is enlarged in that way.
	DaemonSetRequests map[string]corev1.ResourceList
}

// SetOptimisticAssumptions replaces the assumptions of all pools. The caller must not change them afterwards.
func (s *Store) SetOptimisticAssumptions(assumptions OptimisticAssumptions) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.assumptions = assumptions
}

func (s *Store) currentAssumptions() OptimisticAssumptions {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.assumptions
}

// OptimisticTemplate returns the pool's template without whatever a trial node is due to check:
// learned values that are old enough, and unverified taints. It returns nil and false if no
// trial is due.
func (s *Store) OptimisticTemplate(p *pool.Pool) (node *corev1.Node, trialDue bool) {
	record, _ := s.record(p)
	if !record.anyTrialDue() {
		return nil, false
	}
	node, err := build(p, record.forTrial(p.MachineSpec))
	return node, err == nil
}

// UsesOptimisticTemplate reports whether a trial is due and OptimisticAssumptions.UsesOptimisticTemplate names the pool.
func (s *Store) UsesOptimisticTemplate(p *pool.Pool) bool {
	record, _ := s.record(p)
	return record.anyTrialDue() && s.currentAssumptions().UsesOptimisticTemplate.Has(p.ID)
}

// TemplateWithDaemonSetRoom returns the pool's template, enlarged by the amount by
// which the given DaemonSet requests exceed those on the pool's last Ready node. It
// returns nil if they do not exceed them.
//
// The autoscaler subtracts the pod of every DaemonSet from a provider's template,
// but a copy of a real node keeps the pods that run on it, and gains the missing
// ones only with --force-ds (cluster-autoscaler, simulator/node_info_utils.go,
// SanitizedTemplateNodeInfoFromNodeInfo). So after a DaemonSet is added, the
// autoscaler alone still orders a node for a large pod, and that pod often gets there
// first because it is already pending. Enlarging the template keeps this working.
func (s *Store) TemplateWithDaemonSetRoom(p *pool.Pool, requests corev1.ResourceList) *corev1.Node {
	record, _ := s.record(p)
	record, enlarged := record.withDaemonSetRoom(p.MachineSpec, requests)
	if !enlarged {
		return nil
	}
	node, _ := build(p, record) // A pool with a record has a machine spec.
	return node
}

// recordWithAssumptions returns the pool's record with its assumptions applied.
func (s *Store) recordWithAssumptions(p *pool.Pool) (_ Record, current bool) {
	record, current := s.record(p)
	if s.UsesOptimisticTemplate(p) {
		record = record.forTrial(p.MachineSpec)
	}
	record, _ = record.withDaemonSetRoom(p.MachineSpec, s.currentAssumptions().DaemonSetRequests[p.ID])
	return record, current
}

func (rec Record) anyTrialDue() bool {
	return rec.NoRecentNode || rec.Restrictions.TrialDue || len(rec.UnverifiedSpecTaints) > 0
}

func (rec Record) withDaemonSetRoom(m *cloud.MachineSpec, requests corev1.ResourceList) (_ Record, enlarged bool) {
	if rec.DaemonSetRequests == nil || len(requests) == 0 {
		return rec, false
	}
	learned := rec.Allocatable
	rec.Allocatable = corev1.ResourceList{}
	maps.Copy(rec.Allocatable, m.Allocatable)
	maps.Copy(rec.Allocatable, learned)
	for name, size := range rec.Allocatable {
		size = size.DeepCopy()
		more := requests[name].DeepCopy()
		if more.Sub((*rec.DaemonSetRequests)[name]); more.Sign() > 0 {
			size.Add(more)
			rec.Allocatable[name], enlarged = size, true
		}
	}
	return rec, enlarged
}
