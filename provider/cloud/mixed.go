package cloud

import (
	"cmp"
	"maps"
	"slices"
)

// Smallest returns the first of the specs with the fewest CPUs and then the least memory.
func Smallest(specs []MachineSpec) MachineSpec {
	return slices.MinFunc(specs, func(a, b MachineSpec) int {
		return cmp.Or(a.Capacity.Cpu().Cmp(*b.Capacity.Cpu()), a.Capacity.Memory().Cmp(*b.Capacity.Memory()))
	})
}

// Mix returns the spec for a group that may launch any of specs. The result is a copy of
// expected, with each resource lowered to the least that any of specs has.
func Mix(expected MachineSpec, specs []MachineSpec) MachineSpec {
	mix := expected
	mix.Capacity, mix.Allocatable, mix.MinAllocatable = mix.Capacity.DeepCopy(), mix.Allocatable.DeepCopy(), mix.MinAllocatable.DeepCopy()
	mix.Sources, mix.Warnings = maps.Clone(mix.Sources), slices.Clone(mix.Warnings)
	for _, other := range specs {
		mix.Mixed = mix.Mixed || other.Type != mix.Type
		if other.Arch != mix.Arch {
			mix.WarnTemplate("the group mixes architectures, and its template can only say "+mix.Arch, "make one group for each architecture")
		}
		for _, name := range slices.Sorted(maps.Keys(mix.Allocatable)) {
			theirs, has := other.Allocatable[name]
			source := mix.Sources[ResourceField(name)]
			if theirs.Cmp(mix.Allocatable[name]) < 0 {
				source = other.Sources[ResourceField(name)] + ", for " + other.Type
				if other.Type != mix.Type && !slices.Contains(mix.LimitedByOtherTypes, name) {
					mix.LimitedByOtherTypes = append(mix.LimitedByOtherTypes, name)
				}
			}
			mix.SetResource(source, name, smaller(mix.Capacity[name], other.Capacity[name]),
				smaller(mix.LeastAllocatable(name), other.LeastAllocatable(name)), smaller(mix.Allocatable[name], theirs))
			if !has {
				delete(mix.Capacity, name)
				delete(mix.Allocatable, name)
				mix.WarnTemplate("not all of the group's instance types have "+string(name)+", so its template has none", "make a separate group for the types that have it")
			}
		}
	}
	return mix
}
