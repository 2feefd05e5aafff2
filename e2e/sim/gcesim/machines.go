package gcesim

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodeweir/nodeweir/e2e/sim"
)

const (
	mib = 1 << 20
	// filesystem is what Container-Optimized OS leaves of a 100 GB disk.
	filesystem = 98831908 << 10
)

func standardType(cpus int) string { return fmt.Sprintf("e2-standard-%d", cpus) }

// reserved is the kubelet's kube-reserved, which only a Managed group declares.
func reserved(spec sim.Spec) (milliCPU, memoryMiB int64) {
	return map[int]int64{2: 70, 4: 80, 8: 90}[spec.CPUs], int64(648 + 128*spec.CPUs)
}

// Node is what the instance's kubelet would register.
func (c *Cloud) Node(instance sim.Instance) *corev1.Node {
	m := c.mig(c.fleet.Group(instance.Group))
	zone := zoneName(instance.Zone)
	cpus := int64(m.Spec.CPUs)
	memoryMiB := cpus*4096*63/64 - 110
	reservedCPU, reservedMiB := reserved(m.Spec)
	resources := func(milliCPU, memoryMiB, storage int64) corev1.ResourceList {
		list := corev1.ResourceList{
			corev1.ResourceCPU:              *resource.NewMilliQuantity(milliCPU, resource.DecimalSI),
			corev1.ResourceMemory:           *resource.NewQuantity(memoryMiB*mib, resource.BinarySI),
			corev1.ResourceEphemeralStorage: *resource.NewQuantity(storage, resource.BinarySI),
			corev1.ResourcePods:             resource.MustParse("110"),
		}
		maps.Copy(list, m.Spec.Resources)
		return list
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: instance.Name, Labels: labels.Merge(m.Spec.Labels, labels.Set{
			corev1.LabelHostname:           instance.Name,
			corev1.LabelArchStable:         "amd64",
			corev1.LabelOSStable:           "linux",
			corev1.LabelInstanceTypeStable: standardType(m.Spec.CPUs),
			corev1.LabelTopologyRegion:     Region,
			corev1.LabelTopologyZone:       zone,
			"topology.gke.io/zone":         zone,
		})},
		Spec: corev1.NodeSpec{ProviderID: "gce://" + m.traits.Project + "/" + zone + "/" + instance.Name, Taints: slices.Clone(m.Spec.Taints)},
		Status: corev1.NodeStatus{
			Capacity:    resources(cpus*1000, memoryMiB, filesystem),
			Allocatable: resources(cpus*1000-reservedCPU, memoryMiB-reservedMiB-100, filesystem*9/10),
		},
	}
}

func (m mig) templateURL(version int) string {
	return m.link(fmt.Sprintf("global/instanceTemplates/%s-v%d", m.Spec.Name, version))
}

func (m mig) template() *compute.InstanceProperties {
	properties := &compute.InstanceProperties{
		MachineType: standardType(m.Spec.CPUs),
		Disks: []*compute.AttachedDisk{{Boot: true, Type: "PERSISTENT", InitializeParams: &compute.AttachedDiskInitializeParams{
			DiskSizeGb: 100, DiskType: "pd-balanced", SourceImage: apiURL + "projects/cos-cloud/global/images/family/cos-stable",
		}}},
		Scheduling: &compute.Scheduling{ProvisioningModel: "STANDARD"},
		Metadata:   &compute.Metadata{Items: []*compute.MetadataItems{{Key: "kube-env", Value: new(kubeEnv(m.Spec))}}},
	}
	if m.Spec.Spot {
		properties.Scheduling.ProvisioningModel = "SPOT"
	}
	if m.traits.Template != nil {
		m.traits.Template(properties)
	}
	return properties
}

func kubeEnv(spec sim.Spec) string {
	var taints, resources []string
	for _, taint := range spec.Taints {
		taints = append(taints, fmt.Sprintf("%s=%s:%s", taint.Key, taint.Value, taint.Effect))
	}
	for _, name := range slices.Sorted(maps.Keys(spec.Resources)) {
		resources = append(resources, fmt.Sprintf("%s=%s", name, new(spec.Resources[name])))
	}
	vars := []string{
		"os_distribution=cos", "arch=amd64", "os=linux",
		"node_labels=" + labels.Set(spec.Labels).String(),
		"node_taints=" + strings.Join(taints, ","),
		"extended_resources=" + strings.Join(resources, ","),
	}
	if spec.Managed {
		milliCPU, memoryMiB := reserved(spec)
		vars = append(vars, fmt.Sprintf("kube_reserved=cpu=%dm,memory=%dMi,ephemeral-storage=0", milliCPU, memoryMiB))
	}
	return "AUTOSCALER_ENV_VARS: " + strings.Join(vars, ";") + "\n"
}

func (c *Cloud) getTemplate(r request) (json.Marshaler, *apiError) {
	c.mu.Lock()
	properties := c.templates[r.link()]
	c.mu.Unlock()

	name := r.PathValue("name")
	if i := strings.LastIndex(name, "-v"); properties == nil && i > 0 {
		group := c.fleet.Group(name[:i])
		for version := range group.Version {
			if m := c.mig(group); m.templateURL(version+1) == r.link() {
				properties = m.template()
			}
		}
	}
	if properties == nil {
		return nil, r.notFound()
	}
	return &compute.InstanceTemplate{Kind: "compute#instanceTemplate", Id: number(name), Name: name, SelfLink: r.link(), Properties: properties}, nil
}

func (c *Cloud) getMachineType(r request) (json.Marshaler, *apiError) {
	c.mu.Lock()
	defer c.mu.Unlock()
	machineType, exists := c.machineTypes[r.PathValue("name")]
	if !exists || machineType.Zone != "" && machineType.Zone != r.location() {
		return nil, r.notFound()
	}
	machineType.Kind, machineType.Zone, machineType.SelfLink = "compute#machineType", r.location(), r.link()
	return &machineType, nil
}
