package cloud

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Smallest stands for a group that may launch any of the machines, of which
// there is at least one. It is the first with the fewest CPUs and then the least
// memory, with its floor lowered wherever another has less.
func Smallest(machines []MachineSpec) MachineSpec {
	smallest := slices.MinFunc(machines, func(a, b MachineSpec) int {
		return cmp.Or(a.Capacity.Cpu().Cmp(*b.Capacity.Cpu()), a.Capacity.Memory().Cmp(*b.Capacity.Memory()))
	})
	smallest.MinAllocatable, smallest.Warnings = smallest.MinAllocatable.DeepCopy(), slices.Clone(smallest.Warnings)
	if smallest.MinAllocatable == nil {
		smallest.MinAllocatable = corev1.ResourceList{}
	}
	for _, other := range machines {
		smallest.Mixed = smallest.Mixed || other.Type != smallest.Type
		if other.Arch != smallest.Arch {
			smallest.WarnTemplate("the group mixes architectures, and its template can only say "+smallest.Arch, "make one group for each architecture")
		}
		for name := range smallest.Allocatable {
			if theirs := other.least(name); theirs.Cmp(smallest.least(name)) < 0 {
				smallest.MinAllocatable[name] = theirs
			}
		}
	}
	return smallest
}

func (m *MachineSpec) least(name corev1.ResourceName) resource.Quantity {
	if floor, estimated := m.MinAllocatable[name]; estimated {
		return floor
	}
	return m.Allocatable[name]
}
