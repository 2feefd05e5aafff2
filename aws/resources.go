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

	// defaultVolume is the size in GiB of the pod volume in EKS's Linux images.
	defaultVolume = 20
)

// setResources gives spec a range for each resource that covers all that the user data and the
// image may make of the instance.
func (v variant) setResources(spec *cloud.MachineSpec) {
	// The error would quote the user data.
	ignore := func(setting string, _ error) {
		spec.WarnTemplate(fmt.Sprintf("%s: ignoring %s, which is not valid", fromUserData, setting), "correct it, since the kubelet may refuse to start")
	}
	var all *cloud.MachineSpec
	for _, outcome := range v.launchSpec.userData.Outcomes {
		n := node{variant: v, Outcome: outcome, ignore: ignore}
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

// node is a variant with one outcome of its user data.
type node struct {
	variant
	userdata.Outcome
	ignore kubelet.Ignore
}

func (n node) kubelet(defaults kubelet.Settings) kubelet.Settings {
	return defaults.Merge(n.Config).Override(n.Flags)
}

// imageDefaults returns the ends of the range of kubelet configurations that the image may
// write. EKS's images reserve memory for each pod (awslabs/amazon-eks-ami,
// nodeadm/internal/kubelet/config.go).
func (n node) imageDefaults() []kubelet.Settings {
	cpu := kubelet.TieredCPU(n.vCPUs())
	reservingFor := func(pods int64) kubelet.Settings {
		return kubelet.Settings{KubeReserved: map[string]string{"cpu": cpu.String(), "memory": fmt.Sprintf("%dMi", 255+11*pods), "ephemeral-storage": "1Gi"}}
	}
	switch n.family() {
	case userdata.AmazonLinux:
		// maxPods does not change the reservation, but maxPodsExpression does.
		least, most := n.imagePods()
		thresholds := kubelet.Settings{EvictionHard: kubelet.DefaultEvictionHard()}
		return []kubelet.Settings{reservingFor(least).Merge(thresholds), reservingFor(most).Merge(thresholds)}
	case userdata.Bottlerocket:
		// It goes by maxPods (bottlerocket-os/bottlerocket#4472).
		least, most, _ := n.pods()
		return []kubelet.Settings{reservingFor(least), reservingFor(most)}
	default:
		return []kubelet.Settings{{}, reservingFor(n.eniPods())}
	}
}

func (n node) resources(defaults kubelet.Settings) (spec cloud.MachineSpec) {
	fewestPods, mostPods, source := n.pods()
	spec.SetResource(source, corev1.ResourcePods, cloud.Count(mostPods), cloud.Count(fewestPods), cloud.Count(mostPods))
	n.setDevices(&spec)

	settings := n.kubelet(defaults)
	leastMemory, mostMemory := n.memory()
	fewestHuge, mostHuge := n.setHugePages(&spec, mostMemory)
	leastDisk, mostDisk, disk := n.disk()
	capacity := sizes(n.vCPUs(), mostMemory, mostDisk)
	withheld, _ := settings.Withheld(capacity, n.ignore)
	most := cloud.Subtract(capacity, withheld, sizes(0, fewestHuge, 0))

	smallest := sizes(n.vCPUs(), leastMemory, leastDisk)
	_, withheld = settings.Withheld(smallest, n.ignore)
	// Partitions and the file system take up to 3% of a disk.
	least := cloud.Subtract(smallest, withheld, sizes(0, mostHuge, leastDisk/100*3))

	reservation := n.reservationSource()
	spec.SetResource("instance type"+reservation, corev1.ResourceCPU, *capacity.Cpu(), *least.Cpu(), *most.Cpu())
	spec.SetResource(disk+reservation, corev1.ResourceEphemeralStorage, wholeMi(capacity.StorageEphemeral()), wholeMi(least.StorageEphemeral()), wholeMi(most.StorageEphemeral()))
	if mostHuge > 0 {
		reservation += "; less huge pages"
	}
	spec.SetResource("instance type"+reservation, corev1.ResourceMemory, wholeMi(capacity.Memory()), wholeMi(least.Memory()), wholeMi(most.Memory()))
	return spec
}

func sizes(cpus, memory, disk int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: cloud.Count(cpus), corev1.ResourceMemory: cloud.Bytes(memory), corev1.ResourceEphemeralStorage: cloud.Bytes(disk)}
}

func wholeMi(size *resource.Quantity) resource.Quantity {
	return cloud.Bytes(size.Value() / mebibyte * mebibyte)
}

func (n node) reservationSource() string {
	switch s := n.kubelet(kubelet.Settings{}); {
	case len(s.KubeReserved)+len(s.SystemReserved)+len(s.EvictionHard)+len(s.ReservedCPUs) > 0:
		return ", less the reservations of " + fromUserData
	case n.family() == userdata.AmazonLinux, n.family() == userdata.Bottlerocket:
		return ", less the reservations of " + string(n.family())
	}
	return "; the image's reservations are unknown"
}

func (v variant) vCPUs() int64 {
	return cmp.Or(v.launchSpec.vCPUs, int64(aws.ToInt32(v.info.VCpuInfo.DefaultVCpus)))
}

// memory returns bounds on the memory that the kernel will report, which no API gives. The
// kernel's page structures take 1.5% on any machine. Observed Nitro nodes report 2.7% to
// 9.6% less than the nominal amount, and the smallest types lose the most.
func (v variant) memory() (least, most int64) {
	nominal := aws.ToInt64(v.info.MemoryInfo.SizeInMiB) * mebibyte
	most = nominal - nominal*15/1000
	if v.info.Hypervisor == ec2types.InstanceTypeHypervisorNitro {
		most = nominal - nominal*25/1000
	}
	return nominal - nominal*75/1000 - 64*mebibyte, most
}

// setHugePages returns bounds on the bytes that they take of the memory.
func (n node) setHugePages(spec *cloud.MachineSpec, memory int64) (least, most int64) {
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
func (n node) disk() (least, most int64, source string) {
	var store int64
	if info := n.info.InstanceStorageInfo; info != nil {
		store = aws.ToInt64(info.TotalSizeInGB) * 1e9
	}
	if n.Storage == userdata.InstanceStore && store > 0 {
		return store, store, "instance store"
	}
	least, most = n.imageVolume(), n.imageVolume()
	if n.Storage != userdata.AnyDisk {
		return least, most, "EBS volume"
	}
	for _, giB := range n.launchSpec.volumes {
		least, most = min(least, cmp.Or(giB*gibibyte, least)), max(most, giB*gibibyte)
	}
	return min(least, cmp.Or(store, least)), max(most, store), "any disk that " + fromUserData + " may mount"
}

func (v variant) imageVolume() int64 {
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
	case v.family() == userdata.Bottlerocket:
		return []string{"/dev/xvdb"}
	case v.image.RootDeviceName != nil:
		return []string{*v.image.RootDeviceName}
	}
	return []string{"/dev/xvda", "/dev/sda1"}
}
