package gce

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/kubelet"
)

const (
	mib = 1 << 20
	gib = 1 << 30
)

// setResources fills in the capacity, the allocatable and the minimum allocatable.
func (v variant) setResources(spec *cloud.MachineSpec, os osFamily, env kubeEnv) {
	ram, settings := v.machineType.MemoryMb*mib, env.kubeletSettings()
	storage, guessed := v.ephemeralStorage(os, env)
	capacity := corev1.ResourceList{corev1.ResourceCPU: cloud.Count(v.cpus()), corev1.ResourceMemory: cloud.Bytes(memoryCapacity(os, ram))}
	if storage > 0 {
		capacity[corev1.ResourceEphemeralStorage] = cloud.Bytes(storage)
	}

	uncertainty := corev1.ResourceList{corev1.ResourceMemory: cloud.Bytes(ram / 100), corev1.ResourceEphemeralStorage: cloud.Bytes(storage * 3 / 100)}
	if guessed {
		uncertainty[corev1.ResourceEphemeralStorage] = cloud.Bytes(storage)
	}
	// The kubelet may have a reservation that the metadata does not show.
	possibleReserved := v.gkeReserved(storage)
	for name, amount := range settings.KubeReserved {
		if _, err := cloud.ParseQuantity(amount); err == nil {
			delete(possibleReserved, corev1.ResourceName(strings.ToLower(name)))
		}
	}
	leastWithheld, mostWithheld := settings.Withheld(capacity, env.warnInvalid)
	least, most := cloud.Subtract(capacity, mostWithheld, uncertainty, possibleReserved), cloud.Subtract(capacity, leastWithheld)
	for name := range capacity {
		source := "machine type"
		if name == corev1.ResourceEphemeralStorage {
			source = "disks"
		}
		if _, unknown := possibleReserved[name]; unknown {
			source += "; the kubelet's reservation is unknown"
		} else {
			source += ", less the reservation in the metadata"
		}
		spec.SetResource(source, name, capacity[name], least[name], most[name])
	}

	source := "metadata"
	if settings.MaxPods == "" && settings.PodsPerCore == "" {
		source = "the kubelet's default"
	}
	fewestPods, mostPods := settings.PodLimit(v.cpus(), kubelet.DefaultMaxPods, kubelet.DefaultMaxPods, env.warnInvalid)
	spec.SetResource(source, corev1.ResourcePods, cloud.Count(mostPods), cloud.Count(fewestPods), cloud.Count(mostPods))
	v.setGPUs(spec)
}

func (v variant) setGPUs(spec *cloud.MachineSpec) {
	n, source := gpus(v.machineType, v.template.GuestAccelerators), "machine type and accelerators"
	// A DRA driver publishes GPUs as devices, not as a resource of the node.
	if n == 0 || spec.Labels[draLabel] == "true" {
		return
	}
	if shares, _ := kubelet.ParseCount(spec.Labels[gpuSharesLabel]); shares > 1 {
		n, source = n*shares, source+", times label "+gpuSharesLabel
	}
	spec.SetResource(source, cloud.NvidiaGPU, cloud.Count(n), cloud.Count(n), cloud.Count(n))
	spec.ApplyGPUSharingLabels()
}

// memoryCapacity subtracts what Linux keeps for itself: 64 bytes for each 4 KiB page, the
// kernel's image, and a bounce buffer on all but the smallest machines. Real nodes report up
// to 0.2% less.
func memoryCapacity(os osFamily, ram int64) int64 {
	if os == windows {
		return ram
	}
	kept := ram/64 + 36*mib
	if ram > 3*gib {
		kept += 64 * mib
	}
	return max(0, ram-kept)
}

// gkeReserved is GKE's kube-reserved, which is the largest in common use and is often
// copied: https://cloud.google.com/kubernetes-engine/docs/concepts/plan-node-sizes
func (v variant) gkeReserved(storage int64) corev1.ResourceList {
	var memory int64
	left := v.machineType.MemoryMb * mib
	for _, tier := range []struct{ size, percent int64 }{{4 * gib, 25}, {4 * gib, 20}, {8 * gib, 10}, {112 * gib, 6}, {left, 2}} {
		memory += min(left, tier.size) * tier.percent / 100
		left -= min(left, tier.size)
	}
	cpu := kubelet.TieredCPUReservation(v.cpus())
	if v.machineType.IsSharedCpu {
		cpu = resource.MustParse("1060m")
	}
	return corev1.ResourceList{
		corev1.ResourceCPU:              cpu,
		corev1.ResourceMemory:           cloud.Bytes(max(memory, 255*mib)),
		corev1.ResourceEphemeralStorage: cloud.Bytes(min(storage/2, storage*35/100+6*gib, 100*gib)),
	}
}
