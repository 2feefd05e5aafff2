package template

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// WorstCase returns the smallest or most restricted node that the pool may launch in place of the
// expected one. It returns nil unless one real node would settle the question, which is so in two
// cases: the size is only an estimate, or the pool is using its OptimisticTemplate for a trial.
func (s *Store) WorstCase(p *pool.Pool, expected *corev1.Node) *corev1.Node {
	if s.UsesOptimisticTemplate(p) {
		known, _ := s.TemplateWithoutAssumptions(p) // A pool in trial has a template.
		return known
	}
	// Nothing is learned from an instance whose launch configuration is unknown.
	unknownConfig := func(instance cloud.Instance) bool {
		return instance.State == cloud.Running && instance.LaunchConfig == ""
	}
	if p.MachineSpec == nil || p.MachineSpec.Mixed || s.HasLearnedSize(p) || slices.ContainsFunc(p.Instances, unknownConfig) {
		return nil
	}
	smallest := expected.DeepCopy()
	for name, least := range p.MachineSpec.MinAllocatable {
		if _, declared := p.Settings.Template.Allocatable[name]; !declared && least.Cmp(expected.Status.Allocatable[name]) < 0 {
			smallest.Status.Allocatable[name] = least
		}
	}
	return smallest
}
