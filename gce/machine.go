package gce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

const (
	zoneLabel        = "topology.gke.io/zone"
	draLabel         = "cloud.google.com/gke-gpu-dra-driver"
	spotLabel        = "cloud.google.com/gke-spot"
	preemptibleLabel = "cloud.google.com/gke-preemptible"
)

// machineLabels are set from the real machine, whatever kube-env says.
var machineLabels = []string{
	corev1.LabelArchStable, corev1.LabelOSStable, corev1.LabelHostname, corev1.LabelInstanceTypeStable,
	corev1.LabelTopologyRegion, corev1.LabelTopologyZone, zoneLabel,
}

// recipe is one kind of VM that a group may create.
type recipe struct {
	launchConfig string
	template     *compute.InstanceProperties
	machineType  *compute.MachineType
	disks        []*compute.AttachedDisk
	metadata     map[string]string
}

// Machine describes the smallest of the VMs that the group's versions and
// flexibility policy may create.
func (c *Cloud) Machine(ctx context.Context, g cloud.Group) (cloud.MachineSpec, error) {
	m, err := c.lookUp(ctx, g)
	if err != nil {
		return cloud.MachineSpec{}, err
	}
	if len(m.zones()) == 0 {
		return cloud.MachineSpec{}, fmt.Errorf("regional group %s names no zones: set its distribution policy", m.name)
	}
	var machines []cloud.MachineSpec
	for _, url := range m.templates() {
		recipes, err := c.recipes(ctx, m, url)
		if err != nil {
			return cloud.MachineSpec{}, err
		}
		for _, r := range recipes {
			machines = append(machines, r.machine())
		}
	}
	machine := cloud.Smallest(machines)
	machine.Region, machine.Zones = string(m.location.region()), m.zones()
	return machine, nil
}

// recipes returns at least one recipe, or an error.
func (c *Cloud) recipes(ctx context.Context, m *mig, templateURL string) ([]recipe, error) {
	name, ok := parseRef(templateURL, instanceTemplates)
	if !ok {
		return nil, fmt.Errorf("%q is not the URL of an instance template", templateURL)
	}
	template, err := c.templates.get(ctx, c.readTemplate, name)
	if err != nil {
		return nil, fmt.Errorf("reading instance template %s: %w", name.name, err)
	}
	metadata := map[string]string{}
	for _, item := range template.Metadata.Items {
		metadata[item.Key] = *item.Value
	}
	maps.Copy(metadata, m.spec.AllInstancesConfig.Properties.Metadata)

	choices := m.choices()
	if len(choices) == 0 {
		choices = []choice{{machineType: path.Base(template.MachineType)}}
	}
	var recipes []recipe
	var notOffered error
	for _, choice := range choices {
		machineType, err := c.machineType(ctx, m, choice.machineType)
		if errors.Is(err, cloud.ErrNotFound) {
			notOffered = err
			continue
		}
		if err != nil {
			return nil, err
		}
		r := recipe{launchConfig: m.launchConfig(templateURL), template: template, machineType: machineType, disks: template.Disks, metadata: metadata}
		if len(choice.disks) > 0 {
			r.disks = choice.disks
		}
		recipes = append(recipes, r)
	}
	if len(recipes) == 0 {
		return nil, notOffered
	}
	return recipes, nil
}

// readTemplate drops the metadata that says nothing of the node: startup
// scripts run to hundreds of kilobytes, and may hold secrets.
func (c *Cloud) readTemplate(ctx context.Context, name ref) (*compute.InstanceProperties, error) {
	template, err := c.api.getTemplate(ctx, name)
	if err != nil {
		return nil, err
	}
	ensure(&template.Properties)
	properties := template.Properties
	ensure(&properties.Metadata)
	ensure(&properties.Scheduling)
	properties.Metadata.Items = slices.DeleteFunc(properties.Metadata.Items, func(item *compute.MetadataItems) bool {
		return item.Value == nil || !slices.Contains(nodeMetadata, item.Key)
	})
	return properties, nil
}

func (r recipe) cpus() int64 { return visibleCPUs(r.machineType, r.template.AdvancedMachineFeatures) }

func (r recipe) machine() cloud.MachineSpec {
	machine := cloud.MachineSpec{LaunchConfig: r.launchConfig, Type: r.machineType.Name, ZoneLabels: []string{zoneLabel}}
	env := parseKubeEnv(r.metadata, &machine)

	for _, label := range env.labels() {
		machine.DeclareLabel(kubeEnvKey, label.key, label.value)
	}
	for _, key := range machineLabels {
		delete(machine.Labels, key)
	}
	for _, taint := range env.taints() {
		machine.DeclareTaint(kubeEnvKey, taint)
	}
	for _, option := range pairs(env.vars["autoscaling_options"]) {
		machine.DeclareOption(kubeEnvKey, option.key, option.value)
	}

	scheduling := r.template.Scheduling
	machine.Spot = scheduling.Preemptible || scheduling.ProvisioningModel == "SPOT" ||
		machine.Labels[spotLabel] == "true" || machine.Labels[preemptibleLabel] == "true"
	// kOps writes arch=amd64 whatever the machine.
	machine.Arch = cmp.Or(architecture(r.machineType), env.oneOf("arch", "amd64", "arm64"), "amd64")
	system := r.system(env)
	machine.OS = "linux"
	if system == windows {
		machine.OS = "windows"
	}

	r.size(&machine, system, env)
	for _, resource := range env.resources() {
		machine.DeclareResource(kubeEnvKey, resource.key, resource.value)
	}
	return machine
}

// system is an operating system, as far as it changes a node's size.
type system int

const (
	otherLinux system = iota
	containerOptimized
	windows
)

// system goes by kube-env, else by the name of the boot image.
func (r recipe) system(env kubeEnv) system {
	os := env.oneOf("os", "linux", "windows")
	distribution := strings.ToLower(env.vars["os_distribution"])
	image := diskImage(r.bootDisk())
	switch {
	case os == "windows", os == "" && strings.Contains(cmp.Or(distribution, image), "windows"):
		return windows
	case strings.HasPrefix(distribution, "cos"), distribution == "" && (strings.Contains(image, "/cos-") || strings.Contains(image, "-cos-")):
		return containerOptimized
	}
	return otherLinux
}
