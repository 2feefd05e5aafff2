package gce

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

const (
	mib = 1 << 20
	gib = 1 << 30

	nvidiaGPU = corev1.ResourceName("nvidia.com/gpu")
)

// setResources fills in the capacity, the allocatable and the minimum allocatable.
func (l launchSpec) setResources(spec *cloud.MachineSpec, os osFamily, env kubeEnv) {
	ram := l.machineType.MemoryMb * mib
	storage, guessed := l.ephemeralStorage(os, env)
	spec.Capacity = corev1.ResourceList{
		corev1.ResourceCPU:    count(l.cpus()),
		corev1.ResourceMemory: bytes(memoryCapacity(os, ram)),
		corev1.ResourcePods:   count(cmp.Or(env.maxPods(), cloud.DefaultMaxPods)),
	}
	if storage > 0 {
		spec.Capacity[corev1.ResourceEphemeralStorage] = bytes(storage)
	}
	// A DRA driver publishes GPUs as devices, not as a resource of the node.
	if n := gpus(l.machineType, l.template.GuestAccelerators); n > 0 && spec.Labels[draLabel] != "true" {
		spec.Capacity[nvidiaGPU] = count(n)
	}

	kubeReserved := env.reserved(env.kubeReserved())
	spec.Allocatable = cloud.Subtract(spec.Capacity, kubeReserved, env.reserved(env.systemReserved()), env.evictionThresholds(spec.Capacity))

	uncertainty := corev1.ResourceList{corev1.ResourceMemory: bytes(ram / 100), corev1.ResourceEphemeralStorage: bytes(storage * 3 / 100)}
	if guessed {
		uncertainty[corev1.ResourceEphemeralStorage] = bytes(storage)
	}
	// The kubelet may have a reservation that the metadata does not show.
	unstated := l.gkeReserved(storage)
	for name := range kubeReserved {
		delete(unstated, name)
	}
	spec.MinAllocatable = corev1.ResourceList{}
	for name, least := range cloud.Subtract(spec.Allocatable, uncertainty, unstated) {
		if !least.Equal(spec.Allocatable[name]) {
			spec.MinAllocatable[name] = least
		}
	}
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
func (l launchSpec) gkeReserved(storage int64) corev1.ResourceList {
	var memory int64
	left := l.machineType.MemoryMb * mib
	for _, tier := range []struct{ size, percent int64 }{{4 * gib, 25}, {4 * gib, 20}, {8 * gib, 10}, {112 * gib, 6}, {left, 2}} {
		memory += min(left, tier.size) * tier.percent / 100
		left -= min(left, tier.size)
	}
	cpu := cloud.KubeletCPU(l.cpus())
	if l.machineType.IsSharedCpu {
		cpu = resource.MustParse("1060m")
	}
	return corev1.ResourceList{
		corev1.ResourceCPU:              cpu,
		corev1.ResourceMemory:           bytes(max(memory, 255*mib)),
		corev1.ResourceEphemeralStorage: bytes(min(storage/2, storage*35/100+6*gib, 100*gib)),
	}
}

func (e kubeEnv) reserved(amounts []pair) corev1.ResourceList {
	reserved := corev1.ResourceList{}
	for _, amount := range amounts {
		quantity, err := cloud.ParseQuantity(amount.value)
		if err != nil {
			e.spec.WarnInvalid(kubeEnvKey, fmt.Sprintf("the reservation of %q", amount.key), err)
			continue
		}
		reserved[corev1.ResourceName(strings.ToLower(amount.key))] = quantity
	}
	return reserved
}

// evictionThresholds is what hard eviction keeps from pods.
func (e kubeEnv) evictionThresholds(capacity corev1.ResourceList) corev1.ResourceList {
	signals := map[string]corev1.ResourceName{"memory.available": corev1.ResourceMemory, "nodefs.available": corev1.ResourceEphemeralStorage}
	thresholds := corev1.ResourceList{
		corev1.ResourceMemory:           bytes(cloud.DefaultEvictionMemory),
		corev1.ResourceEphemeralStorage: bytes(capacity.StorageEphemeral().Value() / 10),
	}
	for _, threshold := range e.evictionHard() {
		name, known := signals[strings.ToLower(threshold.key)]
		if !known {
			continue
		}
		if amount, err := parseThreshold(threshold.value, capacity[name]); err != nil {
			e.spec.WarnInvalid(kubeEnvKey, fmt.Sprintf("the eviction threshold %q", threshold.key), err)
		} else {
			thresholds[name] = amount
		}
	}
	return thresholds
}

func parseThreshold(text string, capacity resource.Quantity) (resource.Quantity, error) {
	if !strings.HasSuffix(text, "%") {
		return cloud.ParseQuantity(text)
	}
	share, err := config.ParseShare(text)
	if share == 1 {
		share = 0 // The kubelet reads 100% as switched off.
	}
	return bytes(int64(share * float64(capacity.Value()))), err
}

func count(n int64) resource.Quantity { return *resource.NewQuantity(n, resource.DecimalSI) }

// bytes rounds to whole KiB, as the kubelet reports them.
func bytes(n int64) resource.Quantity { return *resource.NewQuantity(n&^1023, resource.BinarySI) }
