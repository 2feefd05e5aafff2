package aws

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeweir/nodeweir/aws/userdata"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/kubelet"
)

const (
	mebibyte = 1 << 20
	gibibyte = 1 << 30

	// defaultVolumeGiB is the size in GiB of the pod volume in EKS's Linux images.
	defaultVolumeGiB = 20
)

// setResources gives spec a range for each resource. The range covers every outcome of the user
// data, and every kubelet configuration that the image may write.
func (v variant) setResources(spec *cloud.MachineSpec) {
	// The error would quote the user data.
	onInvalid := func(setting string, _ error) {
		spec.WarnTemplate(fmt.Sprintf("%s: ignoring %s, which is not valid", fromUserData, setting), "correct it, since the kubelet may refuse to start")
	}
	var all *cloud.MachineSpec
	for _, outcome := range v.launchSpec.userData.Outcomes {
		n := possibleNode{variant: v, Outcome: outcome, onInvalid: onInvalid}
		for _, defaults := range n.imageDefaults() {
			if one := n.resources(defaults); all == nil {
				all = &one
			} else {
				all.Widen(one)
			}
		}
	}
	for name, most := range all.Allocatable {
		spec.SetResource(all.Sources[cloud.ResourceField(name)], name, all.Capacity[name], all.LeastAllocatable(name), most)
	}
}

// possibleNode is a variant with one outcome of its user data.
type possibleNode struct {
	variant
	userdata.Outcome
	onInvalid kubelet.InvalidSettingFunc
}

func (n possibleNode) kubeletSettings(defaults kubelet.Settings) kubelet.Settings {
	return defaults.Merge(n.Config).Override(n.Flags)
}

// imageDefaults returns the two kubelet configurations that reserve the least and the most, of those
// that the image may write. EKS's images reserve memory for each pod (awslabs/amazon-eks-ami,
// nodeadm/internal/kubelet/config.go).
func (n possibleNode) imageDefaults() []kubelet.Settings {
	cpu := kubelet.TieredCPUReservation(n.vCPUs())
	reservingFor := func(pods int64) kubelet.Settings {
		return kubelet.Settings{KubeReserved: map[string]string{"cpu": cpu.String(), "memory": fmt.Sprintf("%dMi", 255+11*pods), "ephemeral-storage": "1Gi"}}
	}
	switch n.family() {
	case userdata.AmazonLinux:
		// maxPods does not change the reservation, but maxPodsExpression does.
		least, most := n.imagePodLimit()
		thresholds := kubelet.Settings{EvictionHard: kubelet.DefaultEvictionHard()}
		return []kubelet.Settings{reservingFor(least).Merge(thresholds), reservingFor(most).Merge(thresholds)}
	case userdata.Bottlerocket:
		// Bottlerocket's reservation does depend on maxPods (bottlerocket-os/bottlerocket#4472).
		least, most, _ := n.podLimit()
		return []kubelet.Settings{reservingFor(least), reservingFor(most)}
	default:
		return []kubelet.Settings{{}, reservingFor(n.eniPodLimit())}
	}
}

func (n possibleNode) resources(defaults kubelet.Settings) (spec cloud.MachineSpec) {
	fewestPods, mostPods, source := n.podLimit()
	spec.SetResource(source, corev1.ResourcePods, cloud.Count(mostPods), cloud.Count(fewestPods), cloud.Count(mostPods))
	n.setDevices(&spec)

	settings := n.kubeletSettings(defaults)
	leastMemory, mostMemory := n.memory()
	fewestHuge, mostHuge := n.setHugePages(&spec, mostMemory)
	leastDisk, mostDisk, disk := n.disk()
	capacity := resourceList(n.vCPUs(), mostMemory, mostDisk)
	withheld, _ := settings.Withheld(capacity, n.onInvalid)
	most := cloud.Subtract(capacity, withheld, resourceList(0, fewestHuge, 0))

	smallest := resourceList(n.vCPUs(), leastMemory, leastDisk)
	_, withheld = settings.Withheld(smallest, n.onInvalid)
	// Partitions and the file system take up to 3% of a disk.
	least := cloud.Subtract(smallest, withheld, resourceList(0, mostHuge, leastDisk/100*3))

	reservation := n.reservationSource()
	spec.SetResource("instance type"+reservation, corev1.ResourceCPU, *capacity.Cpu(), *least.Cpu(), *most.Cpu())
	spec.SetResource(disk+reservation, corev1.ResourceEphemeralStorage, wholeMi(capacity.StorageEphemeral()), wholeMi(least.StorageEphemeral()), wholeMi(most.StorageEphemeral()))
	if mostHuge > 0 {
		reservation += "; less huge pages"
	}
	spec.SetResource("instance type"+reservation, corev1.ResourceMemory, wholeMi(capacity.Memory()), wholeMi(least.Memory()), wholeMi(most.Memory()))
	return spec
}

func resourceList(cpus, memory, disk int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: cloud.Count(cpus), corev1.ResourceMemory: cloud.Bytes(memory), corev1.ResourceEphemeralStorage: cloud.Bytes(disk)}
}

func wholeMi(size *resource.Quantity) resource.Quantity {
	return cloud.Bytes(size.Value() / mebibyte * mebibyte)
}

func (n possibleNode) reservationSource() string {
	switch s := n.kubeletSettings(kubelet.Settings{}); {
	case len(s.KubeReserved)+len(s.SystemReserved)+len(s.EvictionHard)+len(s.ReservedCPUs) > 0:
		return ", less the reservations of " + fromUserData
	case n.family() == userdata.AmazonLinux, n.family() == userdata.Bottlerocket:
		return ", less the reservations of " + string(n.family())
	}
	return "; the image's reservations are unknown"
}

func (v variant) vCPUs() int64 {
	return cmp.Or(v.launchSpec.vCPUs, int64(aws.ToInt32(v.typeInfo.VCpuInfo.DefaultVCpus)))
}

// memory returns bounds on the memory that the kernel will report, which no API gives. The
// kernel's page structures take 1.5% on any machine. Observed Nitro nodes report 2.7% to
// 9.6% less than the nominal amount, and the smallest types lose the most.
func (v variant) memory() (least, most int64) {
	nominal := aws.ToInt64(v.typeInfo.MemoryInfo.SizeInMiB) * mebibyte
	most = nominal - nominal*15/1000
	if v.typeInfo.Hypervisor == ec2types.InstanceTypeHypervisorNitro {
		most = nominal - nominal*25/1000
	}
	return nominal - nominal*75/1000 - 64*mebibyte, most
}

// setHugePages adds the huge pages to spec, and returns bounds on the bytes of memory that they take.
func (n possibleNode) setHugePages(spec *cloud.MachineSpec, memory int64) (least, most int64) {
	for size, text := range n.HugePages {
		fewestPages, mostPages := int64(0), memory/size
		if count, err := strconv.ParseUint(text, 10, 32); err == nil {
			mostPages = min(int64(count), mostPages)
			fewestPages = mostPages
		}
		if pageSize := cloud.Bytes(size); mostPages > 0 {
			name := corev1.ResourceName(corev1.ResourceHugePagesPrefix + pageSize.String())
			spec.SetResource(fromUserData, name, cloud.Bytes(mostPages*size), cloud.Bytes(fewestPages*size), cloud.Bytes(mostPages*size))
		}
		least, most = least+fewestPages*size, most+mostPages*size
	}
	return least, most
}

// disk returns bounds on the size in bytes of the disk with the kubelet's directory.
func (n possibleNode) disk() (least, most int64, source string) {
	var instanceStoreBytes int64
	if info := n.typeInfo.InstanceStorageInfo; info != nil {
		instanceStoreBytes = aws.ToInt64(info.TotalSizeInGB) * 1e9
	}
	if n.Storage == userdata.InstanceStore && instanceStoreBytes > 0 {
		return instanceStoreBytes, instanceStoreBytes, "instance store"
	}
	least, most = n.podVolumeBytes(), n.podVolumeBytes()
	if n.Storage != userdata.AnyDisk {
		return least, most, "EBS volume"
	}
	for _, giB := range n.launchSpec.volumes {
		least, most = min(least, cmp.Or(giB*gibibyte, least)), max(most, giB*gibibyte)
	}
	return min(least, cmp.Or(instanceStoreBytes, least)), max(most, instanceStoreBytes), "any disk that " + fromUserData + " may mount"
}

func (v variant) podVolumeBytes() int64 {
	var mapped, inImage int64
	for _, device := range v.podVolumeDeviceNames() {
		mapped = cmp.Or(mapped, v.launchSpec.volumes[device])
		for _, mapping := range v.image.BlockDeviceMappings {
			if aws.ToString(mapping.DeviceName) == device && mapping.Ebs != nil {
				inImage = int64(aws.ToInt32(mapping.Ebs.VolumeSize))
			}
		}
	}
	return cmp.Or(mapped, int64(aws.ToInt32(v.nodegroup.DiskSize)), inImage, defaultVolumeGiB) * gibibyte
}

// podVolumeDeviceNames are the device names that the volume for pod storage may have.
func (v variant) podVolumeDeviceNames() []string {
	switch {
	case v.family() == userdata.Bottlerocket:
		return []string{"/dev/xvdb"}
	case v.image.RootDeviceName != nil:
		return []string{*v.image.RootDeviceName}
	}
	return []string{"/dev/xvda", "/dev/sda1"}
}
