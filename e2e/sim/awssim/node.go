package awssim

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/e2e/sim"
)

// realSize is what a kubelet reports. It is listed, not computed, so that it
// cannot share a mistake with the code under test.
type realSize struct {
	cpu, memory, allocatableCPU, allocatableMemory string
	// managedPods is the limit under EKS; elsewhere it is the kubelet's default.
	managedPods string
}

var realSizes = map[int]realSize{
	2: {"2", "7624Mi", "1930m", "6950Mi", "29"},
	4: {"4", "15600Mi", "3920m", "14607Mi", "58"},
	8: {"8", "31390Mi", "7910m", "30397Mi", "58"},
}

// ProviderID is the spec.providerID of an instance's Node.
func ProviderID(instance sim.Instance) string {
	return "aws:///" + Region + instance.Zone + "/" + instance.Name
}

// Node is what the instance's kubelet would register. It follows the group's
// Spec, not its Setup.
func (c *Cloud) Node(instance sim.Instance) *corev1.Node {
	spec := c.fleet.Group(instance.Group).Spec
	name := instance.Name + ".ec2.internal"
	labels := map[string]string{
		corev1.LabelHostname:            name,
		corev1.LabelArchStable:          "amd64",
		corev1.LabelOSStable:            "linux",
		corev1.LabelInstanceTypeStable:  typeFor(spec),
		corev1.LabelTopologyRegion:      Region,
		corev1.LabelTopologyZone:        Region + instance.Zone,
		"topology.ebs.csi.aws.com/zone": Region + instance.Zone,
		"topology.k8s.aws/zone-id":      zoneID(instance.Zone),
	}
	size, pods := realSizes[cmp.Or(spec.CPUs, 2)], "110"
	if spec.Managed {
		labels["eks.amazonaws.com/nodegroup"] = spec.Name
		labels["eks.amazonaws.com/capacityType"] = c.nodegroup(spec).CapacityType
		pods = size.managedPods
	}
	maps.Copy(labels, spec.Labels)

	resources := func(cpu, memory, disk string) corev1.ResourceList {
		list := corev1.ResourceList{
			corev1.ResourceCPU:              resource.MustParse(cpu),
			corev1.ResourceMemory:           resource.MustParse(memory),
			corev1.ResourceEphemeralStorage: resource.MustParse(disk),
			corev1.ResourcePods:             resource.MustParse(pods),
		}
		maps.Copy(list, spec.Resources)
		return list
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
		Spec:       corev1.NodeSpec{ProviderID: ProviderID(instance), Taints: slices.Clone(spec.Taints)},
		Status: corev1.NodeStatus{
			Capacity:    resources(size.cpu, size.memory, "20959212Ki"),
			Allocatable: resources(size.allocatableCPU, size.allocatableMemory, "18242267924"),
		},
	}
}
