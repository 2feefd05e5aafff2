package cloud

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Smallest returns the spec for a group that may launch any of the given ones, of which
// there is at least one. It is the first with the fewest CPUs and then the least memory. Its
// MinAllocatable is lowered wherever another spec has less.
func Smallest(specs []MachineSpec) MachineSpec {
	smallest := slices.MinFunc(specs, func(a, b MachineSpec) int {
		return cmp.Or(a.Capacity.Cpu().Cmp(*b.Capacity.Cpu()), a.Capacity.Memory().Cmp(*b.Capacity.Memory()))
	})
	smallest.MinAllocatable, smallest.Warnings = smallest.MinAllocatable.DeepCopy(), slices.Clone(smallest.Warnings)
	if smallest.MinAllocatable == nil {
		smallest.MinAllocatable = corev1.ResourceList{}
	}
	for _, other := range specs {
		smallest.Mixed = smallest.Mixed || other.Type != smallest.Type
		if other.Arch != smallest.Arch {
			smallest.WarnTemplate("the group mixes architectures, and its template can only say "+smallest.Arch, "make one group for each architecture")
		}
		for name := range smallest.Allocatable {
			if theirs := other.minAllocatable(name); theirs.Cmp(smallest.minAllocatable(name)) < 0 {
				smallest.MinAllocatable[name] = theirs
			}
		}
	}
	return smallest
}

func (spec *MachineSpec) minAllocatable(name corev1.ResourceName) resource.Quantity {
	if minimum, estimated := spec.MinAllocatable[name]; estimated {
		return minimum
	}
	return spec.Allocatable[name]
}
