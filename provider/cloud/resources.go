package cloud

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// NvidiaGPU is the resource of NVIDIA's device plugin.
const NvidiaGPU corev1.ResourceName = "nvidia.com/gpu"

// SetResource records a resource whose allocatable amount lies between least and most.
func (spec *MachineSpec) SetResource(source string, name corev1.ResourceName, capacity, least, most resource.Quantity) {
	put(&spec.Capacity, name, capacity)
	put(&spec.Allocatable, name, most)
	delete(spec.MinAllocatable, name)
	if least.Cmp(most) < 0 {
		put(&spec.MinAllocatable, name, least)
	}
	put(&spec.Sources, ResourceField(name), source)
}

// LeastAllocatable is the least that the allocatable amount of a resource may turn out to be.
func (spec *MachineSpec) LeastAllocatable(name corev1.ResourceName) resource.Quantity {
	if least, estimated := spec.MinAllocatable[name]; estimated {
		return least
	}
	return spec.Allocatable[name]
}

// Widen extends the range of each resource to include its range in other. It is for an
// instance that may turn out to match either spec.
func (spec *MachineSpec) Widen(other MachineSpec) {
	for name := range spec.Allocatable {
		if _, has := other.Allocatable[name]; !has {
			put(&spec.MinAllocatable, name, resource.Quantity{})
		}
	}
	for name, most := range other.Allocatable {
		source := spec.Sources[ResourceField(name)]
		if most.Cmp(spec.Allocatable[name]) > 0 || source == "" {
			source = other.Sources[ResourceField(name)]
		}
		spec.SetResource(source, name, larger(spec.Capacity[name], other.Capacity[name]),
			smaller(spec.LeastAllocatable(name), other.LeastAllocatable(name)), larger(spec.Allocatable[name], most))
	}
}

// mostGPUShares is the most devices that one GPU is assumed to become when it is shared in an unknown
// way. Multi-Instance GPU splits a GPU into up to 7, and time-slicing is usually set to 2, 4 or 8.
const mostGPUShares = 8

// AllowForSharedGPUs widens the number of NVIDIA GPUs, since the device plugin may offer each several times.
func (spec *MachineSpec) AllowForSharedGPUs(source string) {
	if gpus, has := spec.Allocatable[NvidiaGPU]; has && gpus.Equal(spec.LeastAllocatable(NvidiaGPU)) {
		most := Count(gpus.Value() * mostGPUShares)
		spec.SetResource(source, NvidiaGPU, most, gpus, most)
	}
}

// ApplyGPUSharingLabels calls AllowForSharedGPUs if a label selects a configuration of NVIDIA's
// device plugin or MIG manager. That configuration is in a ConfigMap, which a Cloud cannot read.
func (spec *MachineSpec) ApplyGPUSharingLabels() {
	for _, key := range []string{"nvidia.com/device-plugin.config", "nvidia.com/mig.config"} {
		if value := spec.Labels[key]; value != "" && value != "all-disabled" {
			spec.AllowForSharedGPUs(fmt.Sprintf("label %s, which may share GPUs", key))
		}
	}
}

// IsHugePages reports whether a resource is huge pages of some size.
func IsHugePages(name corev1.ResourceName) bool {
	return strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
}

// Subtract returns what is left of each resource in list, which is never negative.
func Subtract(list corev1.ResourceList, taken ...corev1.ResourceList) corev1.ResourceList {
	left := list.DeepCopy()
	for name, quantity := range left {
		for _, amounts := range taken {
			quantity.Sub(amounts[name])
		}
		if quantity.Sign() < 0 {
			quantity.Set(0)
		}
		left[name] = quantity
	}
	return left
}

// Count is a number of CPUs, pods or devices.
func Count(n int64) resource.Quantity { return *resource.NewQuantity(n, resource.DecimalSI) }

// Bytes is a size in whole KiB, as the kubelet reports them. It is never negative.
func Bytes(n int64) resource.Quantity {
	return *resource.NewQuantity(max(n, 0)&^1023, resource.BinarySI)
}

func smaller(a, b resource.Quantity) resource.Quantity {
	if b.Cmp(a) < 0 {
		return b
	}
	return a
}

func larger(a, b resource.Quantity) resource.Quantity {
	if b.Cmp(a) > 0 {
		return b
	}
	return a
}

func put[M ~map[K]V, K comparable, V any](m *M, key K, value V) {
	if *m == nil {
		*m = M{}
	}
	(*m)[key] = value
}
