package aws

import (
	"cmp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

const (
	mebibyte = 1 << 20
	gibibyte = 1 << 30

	// defaultVolume is the size in GiB of the pod volume in EKS's Linux images.
	defaultVolume = 20
)

// resources are a node's resources, as in cloud.MachineSpec.
type resources struct {
	capacity, allocatable, minAllocatable corev1.ResourceList
}

// set records a resource whose allocatable amount lies between least and most.
func (r resources) set(name corev1.ResourceName, capacity, most, least int64) {
	quantity := func(amount int64) resource.Quantity {
		switch amount = max(amount, 0); name { //nolint:exhaustive // The others are counts.
		case corev1.ResourceCPU:
			return *resource.NewMilliQuantity(amount, resource.DecimalSI)
		case corev1.ResourceMemory, corev1.ResourceEphemeralStorage:
			return *resource.NewQuantity(amount/mebibyte*mebibyte, resource.BinarySI)
		}
		return *resource.NewQuantity(amount, resource.DecimalSI)
	}
	r.capacity[name], r.allocatable[name] = quantity(capacity), quantity(most)
	if least < most {
		r.minAllocatable[name] = quantity(least)
	}
}

// resources applies the kubelet reservations of EKS's images (awslabs/amazon-eks-ami). For
// another image, or if user data overrides them, they lower only the minimum allocatable.
func (v variant) resources() resources {
	r := resources{capacity: corev1.ResourceList{}, allocatable: corev1.ResourceList{}, minAllocatable: corev1.ResourceList{}}
	family := v.family()
	reserves := (family == amazonLinux || family == bottlerocket) && !v.launchSpec.userData.overridesReservations
	ifKnown := func(reserved int64) int64 {
		if reserves {
			return reserved
		}
		return 0
	}

	mostPods, leastPods := v.pods()
	r.set(corev1.ResourcePods, mostPods, mostPods, leastPods)

	cpu, cpuReserved := v.vCPUs()*1000, cloud.KubeletCPU(v.vCPUs())
	r.set(corev1.ResourceCPU, cpu, cpu-ifKnown(cpuReserved.MilliValue()), cpu-cpuReserved.MilliValue())

	// Amazon Linux reserves memory for as many pods as the network interfaces allow,
	// whatever maxPods is. Bottlerocket goes by maxPods (bottlerocket-os/bottlerocket#4472).
	fewestReserved, mostReserved := v.eniPods(), v.eniPods()
	if family == bottlerocket {
		fewestReserved, mostReserved = leastPods, mostPods
	}
	mostMemory, leastMemory := v.memory()
	r.set(corev1.ResourceMemory, mostMemory,
		mostMemory-cloud.DefaultEvictionMemory-ifKnown(reservedMemory(fewestReserved)),
		leastMemory-cloud.DefaultEvictionMemory-reservedMemory(mostReserved))

	// The kubelet evicts pods when a tenth of the disk is free. Partitions and the file
	// system take up to 3%.
	disk := v.disk()
	r.set(corev1.ResourceEphemeralStorage, disk, disk/10*9-ifKnown(gibibyte), disk/100*87-gibibyte)

	for name, count := range v.devices() {
		if count > 0 {
			r.set(name, count, count, count)
		}
	}
	return r
}

func reservedMemory(pods int64) int64 { return (255 + 11*pods) * mebibyte }

func (v variant) vCPUs() int64 {
	return cmp.Or(v.launchSpec.vCPUs, int64(aws.ToInt32(v.info.VCpuInfo.DefaultVCpus)))
}

func (v variant) nominalMemory() int64 { return aws.ToInt64(v.info.MemoryInfo.SizeInMiB) * mebibyte }

// memory returns bounds on the memory that the kernel will report, which no API gives. The
// kernel's page structures take 1.5% on any machine. Observed Nitro nodes report 2.7% to
// 9.6% less than the nominal amount, and the smallest types lose the most.
func (v variant) memory() (most, least int64) {
	nominal := v.nominalMemory()
	most = nominal - nominal*15/1000
	if v.info.Hypervisor == ec2types.InstanceTypeHypervisorNitro {
		most = nominal - nominal*25/1000
	}
	return most, nominal - nominal*75/1000 - 64*mebibyte
}

func (v variant) addressesPerInterface() int64 {
	if v.info.NetworkInfo == nil {
		return 0
	}
	// The first address belongs to the interface itself.
	return max(0, int64(aws.ToInt32(v.info.NetworkInfo.Ipv4AddressesPerInterface))-1)
}

// eniPods is how many pods the VPC CNI has addresses for, plus two on the host's network.
func (v variant) eniPods() int64 {
	network := v.info.NetworkInfo
	if network == nil {
		return cloud.DefaultMaxPods
	}
	interfaces := network.MaximumNetworkInterfaces
	for _, card := range network.NetworkCards {
		if aws.ToInt32(card.NetworkCardIndex) == aws.ToInt32(network.DefaultNetworkCardIndex) {
			interfaces = card.MaximumNetworkInterfaces
		}
	}
	return int64(aws.ToInt32(interfaces))*v.addressesPerInterface() + 2
}

func (v variant) pods() (most, least int64) {
	data, family, eni := v.launchSpec.userData, v.family(), v.eniPods()
	switch {
	case data.maxPods > 0:
		return data.maxPods, data.maxPods
	case data.computesMaxPods, family == unknownFamily, family == windows:
		return max(eni, cloud.DefaultMaxPods), min(eni, cloud.DefaultMaxPods)
	case v.nodegroup.NodegroupName != nil:
		// EKS may cap a managed group's limit.
		return eni, min(eni, cloud.DefaultMaxPods)
	}
	return eni, eni
}

// disk is the size in bytes of the volume with the kubelet's directory.
func (v variant) disk() int64 {
	if store := v.info.InstanceStorageInfo; store != nil && v.launchSpec.userData.localDisks {
		return aws.ToInt64(store.TotalSizeInGB) * 1e9
	}

	var mapped, inImage int64
	for _, device := range v.podDevices() {
		mapped = cmp.Or(mapped, v.launchSpec.volumes[device])
		for _, mapping := range v.image.BlockDeviceMappings {
			if aws.ToString(mapping.DeviceName) == device && mapping.Ebs != nil {
				inImage = int64(aws.ToInt32(mapping.Ebs.VolumeSize))
			}
		}
	}
	return cmp.Or(mapped, int64(aws.ToInt32(v.nodegroup.DiskSize)), inImage, defaultVolume) * gibibyte
}

// podDevices are the device names that the volume for pod storage may have.
func (v variant) podDevices() []string {
	switch {
	case v.family() == bottlerocket:
		return []string{"/dev/xvdb"}
	case v.image.RootDeviceName != nil:
		return []string{*v.image.RootDeviceName}
	}
	return []string{"/dev/xvda", "/dev/sda1"}
}

// gpuResources are the device plugins' resource names, by maker.
var gpuResources = map[string]corev1.ResourceName{"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu", "habana": "habana.ai/gaudi"}

// acceleratorDevices counts GPUs and Neuron devices by resource name.
func (v variant) acceleratorDevices() map[corev1.ResourceName]int64 {
	devices := map[corev1.ResourceName]int64{}
	if v.info.GpuInfo != nil {
		for _, gpu := range v.info.GpuInfo.Gpus {
			if name, known := gpuResources[strings.ToLower(aws.ToString(gpu.Manufacturer))]; known {
				// A fraction of a GPU has a count of zero, and is one device.
				devices[name] += int64(cmp.Or(aws.ToInt32(gpu.Count), aws.ToInt32(gpu.LogicalGpuCount)))
			}
		}
	}
	if v.info.NeuronInfo != nil {
		for _, neuron := range v.info.NeuronInfo.NeuronDevices {
			count := int64(aws.ToInt32(neuron.Count))
			devices["aws.amazon.com/neuron"] += count
			if neuron.CoreInfo != nil {
				devices["aws.amazon.com/neuroncore"] += count * int64(aws.ToInt32(neuron.CoreInfo.Count))
			}
		}
	}
	return devices
}

func (v variant) accelerators() (total int64) {
	for _, count := range v.acceleratorDevices() {
		total += count
	}
	return total
}

func (v variant) devices() map[corev1.ResourceName]int64 {
	devices := v.acceleratorDevices()
	devices["vpc.amazonaws.com/efa"] = v.launchSpec.efas
	if v.family() == windows {
		devices["vpc.amazonaws.com/PrivateIPv4Address"] = v.addressesPerInterface()
	}
	return devices
}
