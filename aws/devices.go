package aws

import (
	"cmp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/aws/userdata"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// gpuResources are the device plugins' resource names, by maker.
var gpuResources = map[string]corev1.ResourceName{"nvidia": cloud.NvidiaGPU, "amd": "amd.com/gpu", "habana": "habana.ai/gaudi"}

// acceleratorDevices counts GPUs and Neuron devices by resource name.
func (v variant) acceleratorDevices() map[corev1.ResourceName]int64 {
	devices := map[corev1.ResourceName]int64{}
	if v.typeInfo.GpuInfo != nil {
		for _, gpu := range v.typeInfo.GpuInfo.Gpus {
			if name, known := gpuResources[strings.ToLower(aws.ToString(gpu.Manufacturer))]; known {
				// A fraction of a GPU has a count of zero, and is one device.
				devices[name] += int64(cmp.Or(aws.ToInt32(gpu.Count), aws.ToInt32(gpu.LogicalGpuCount)))
			}
		}
	}
	if v.typeInfo.NeuronInfo != nil {
		for _, neuron := range v.typeInfo.NeuronInfo.NeuronDevices {
			count := int64(aws.ToInt32(neuron.Count))
			devices["aws.amazon.com/neuron"] += count
			if neuron.CoreInfo != nil {
				devices["aws.amazon.com/neuroncore"] += count * int64(aws.ToInt32(neuron.CoreInfo.Count))
			}
		}
	}
	return devices
}

func (v variant) acceleratorCount() (total int64) {
	for _, count := range v.acceleratorDevices() {
		total += count
	}
	return total
}

func (n possibleNode) setDevices(spec *cloud.MachineSpec) {
	set := func(source string, name corev1.ResourceName, least, most int64) {
		if most > 0 {
			spec.SetResource(source, name, cloud.Count(most), cloud.Count(least), cloud.Count(most))
		}
	}
	for name, count := range n.acceleratorDevices() {
		source := "instance type"
		if name == cloud.NvidiaGPU && n.GPUs.Replicas > 0 {
			count, source = count*n.GPUs.Replicas, "instance type, times the replicas in "+fromUserData
			if n.GPUs.Renamed {
				name += ".shared"
			}
		}
		set(source, name, count, count)
	}
	if n.GPUs.Partitioned {
		spec.AllowForSharedGPUs(fromUserData + ", which may partition GPUs")
	}
	set("launch template", "vpc.amazonaws.com/efa", n.launchSpec.efas, n.launchSpec.efas)

	if n.family() == userdata.Windows {
		// Prefix delegation puts 16 addresses in the place of each. It needs Nitro, and is turned
		// on in a ConfigMap: https://docs.aws.amazon.com/eks/latest/userguide/cni-increase-ip-addresses-procedure.html
		_, addresses := n.interfaces()
		each := int64(16)
		if n.typeInfo.Hypervisor == ec2types.InstanceTypeHypervisorXen {
			each = 1
		}
		set("network interface, with or without prefix delegation", "vpc.amazonaws.com/PrivateIPv4Address", addresses-1, (addresses-1)*each)
	}
}
