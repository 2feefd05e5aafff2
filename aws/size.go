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

// size is a node's resources. See cloud.Machine for the three lists.
type size struct {
	capacity, allocatable, floor corev1.ResourceList
}

// set records a resource whose allocatable amount lies between least and most.
func (s size) set(name corev1.ResourceName, capacity, most, least int64) {
	quantity := func(amount int64) resource.Quantity {
		switch amount = max(amount, 0); name { //nolint:exhaustive // The others are counts.
		case corev1.ResourceCPU:
			return *resource.NewMilliQuantity(amount, resource.DecimalSI)
		case corev1.ResourceMemory, corev1.ResourceEphemeralStorage:
			return *resource.NewQuantity(amount/mebibyte*mebibyte, resource.BinarySI)
		}
		return *resource.NewQuantity(amount, resource.DecimalSI)
	}
	s.capacity[name], s.allocatable[name] = quantity(capacity), quantity(most)
	if least < most {
		s.floor[name] = quantity(least)
	}
}

// size applies the reservations of EKS's images. Where the image is another,
// or user data overrides them, they only make the floor.
func (o offer) size() size {
	s := size{capacity: corev1.ResourceList{}, allocatable: corev1.ResourceList{}, floor: corev1.ResourceList{}}
	family := o.family()
	reserves := (family == amazonLinux || family == bottlerocket) && !o.recipe.userData.ownReservations
	certain := func(reserved int64) int64 {
		if reserves {
			return reserved
		}
		return 0
	}

	mostPods, leastPods := o.pods()
	s.set(corev1.ResourcePods, mostPods, mostPods, leastPods)

	cpu, cpuReserved := o.vCPUs()*1000, cloud.KubeletCPU(o.vCPUs())
	s.set(corev1.ResourceCPU, cpu, cpu-certain(cpuReserved.MilliValue()), cpu-cpuReserved.MilliValue())

	// Amazon Linux reserves for the pods that the interfaces allow, whatever the limit.
	fewestReserved, mostReserved := o.eniPods(), o.eniPods()
	if family == bottlerocket {
		fewestReserved, mostReserved = leastPods, mostPods
	}
	mostMemory, leastMemory := o.memory()
	s.set(corev1.ResourceMemory, mostMemory,
		mostMemory-cloud.DefaultEvictionMemory-certain(reservedMemory(fewestReserved)),
		leastMemory-cloud.DefaultEvictionMemory-reservedMemory(mostReserved))

	// The kubelet evicts at a tenth free; partitions and the file system take up to 3%.
	disk := o.disk()
	s.set(corev1.ResourceEphemeralStorage, disk, disk/10*9-certain(gibibyte), disk/100*87-gibibyte)

	for name, count := range o.devices() {
		if count > 0 {
			s.set(name, count, count, count)
		}
	}
	return s
}

func reservedMemory(pods int64) int64 { return (255 + 11*pods) * mebibyte }

func (o offer) vCPUs() int64 {
	return cmp.Or(o.recipe.vCPUs, int64(aws.ToInt32(o.info.VCpuInfo.DefaultVCpus)))
}

func (o offer) nominalMemory() int64 { return aws.ToInt64(o.info.MemoryInfo.SizeInMiB) * mebibyte }

// memory bounds what the kernel will report, which no API does. Its own page
// bookkeeping takes 1.5% anywhere; Nitro guests are 2.7% to 9.6% short, the
// smallest types the most.
func (o offer) memory() (most, least int64) {
	nominal := o.nominalMemory()
	most = nominal - nominal*15/1000
	if o.info.Hypervisor == ec2types.InstanceTypeHypervisorNitro {
		most = nominal - nominal*25/1000
	}
	return most, nominal - nominal*75/1000 - 64*mebibyte
}

func (o offer) addressesPerInterface() int64 {
	if o.info.NetworkInfo == nil {
		return 0
	}
	// The first is the interface's own.
	return max(0, int64(aws.ToInt32(o.info.NetworkInfo.Ipv4AddressesPerInterface))-1)
}

// eniPods is how many pods the VPC CNI has addresses for, plus two on the host's network.
func (o offer) eniPods() int64 {
	network := o.info.NetworkInfo
	if network == nil {
		return cloud.DefaultMaxPods
	}
	interfaces := network.MaximumNetworkInterfaces
	for _, card := range network.NetworkCards {
		if aws.ToInt32(card.NetworkCardIndex) == aws.ToInt32(network.DefaultNetworkCardIndex) {
			interfaces = card.MaximumNetworkInterfaces
		}
	}
	return int64(aws.ToInt32(interfaces))*o.addressesPerInterface() + 2
}

func (o offer) pods() (most, least int64) {
	data, family, eni := o.recipe.userData, o.family(), o.eniPods()
	switch {
	case data.maxPods > 0:
		return data.maxPods, data.maxPods
	case data.ownMaxPods, family == unknownFamily, family == windows:
		return max(eni, cloud.DefaultMaxPods), min(eni, cloud.DefaultMaxPods)
	case o.nodegroup.NodegroupName != nil:
		// EKS may cap a managed group's limit.
		return eni, min(eni, cloud.DefaultMaxPods)
	}
	return eni, eni
}

// disk is the size in bytes of the volume that holds the kubelet's directory.
func (o offer) disk() int64 {
	if store := o.info.InstanceStorageInfo; store != nil && o.recipe.userData.localDisks {
		return aws.ToInt64(store.TotalSizeInGB) * 1e9
	}

	var mapped, inImage int64
	for _, device := range o.podDevices() {
		mapped = cmp.Or(mapped, o.recipe.volumes[device])
		for _, mapping := range o.image.BlockDeviceMappings {
			if aws.ToString(mapping.DeviceName) == device && mapping.Ebs != nil {
				inImage = int64(aws.ToInt32(mapping.Ebs.VolumeSize))
			}
		}
	}
	return cmp.Or(mapped, int64(aws.ToInt32(o.nodegroup.DiskSize)), inImage, defaultVolume) * gibibyte
}

// podDevices are the names that the pods' volume may go by.
func (o offer) podDevices() []string {
	switch {
	case o.family() == bottlerocket:
		return []string{"/dev/xvdb"}
	case o.image.RootDeviceName != nil:
		return []string{*o.image.RootDeviceName}
	}
	return []string{"/dev/xvda", "/dev/sda1"}
}

// gpuResources are the device plugins' resource names, by maker.
var gpuResources = map[string]corev1.ResourceName{"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu", "habana": "habana.ai/gaudi"}

// acceleratorDevices counts GPUs and Neuron devices by resource name.
func (o offer) acceleratorDevices() map[corev1.ResourceName]int64 {
	devices := map[corev1.ResourceName]int64{}
	if o.info.GpuInfo != nil {
		for _, gpu := range o.info.GpuInfo.Gpus {
			if name, known := gpuResources[strings.ToLower(aws.ToString(gpu.Manufacturer))]; known {
				// A fraction of a GPU has a count of zero, and is one device.
				devices[name] += int64(cmp.Or(aws.ToInt32(gpu.Count), aws.ToInt32(gpu.LogicalGpuCount)))
			}
		}
	}
	if o.info.NeuronInfo != nil {
		for _, neuron := range o.info.NeuronInfo.NeuronDevices {
			count := int64(aws.ToInt32(neuron.Count))
			devices["aws.amazon.com/neuron"] += count
			if neuron.CoreInfo != nil {
				devices["aws.amazon.com/neuroncore"] += count * int64(aws.ToInt32(neuron.CoreInfo.Count))
			}
		}
	}
	return devices
}

func (o offer) accelerators() (total int64) {
	for _, count := range o.acceleratorDevices() {
		total += count
	}
	return total
}

func (o offer) devices() map[corev1.ResourceName]int64 {
	devices := o.acceleratorDevices()
	devices["vpc.amazonaws.com/efa"] = o.recipe.efas
	if o.family() == windows {
		devices["vpc.amazonaws.com/PrivateIPv4Address"] = o.addressesPerInterface()
	}
	return devices
}
