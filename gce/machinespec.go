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

	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/kubelet"
)

const (
	zoneLabel        = "topology.gke.io/zone"
	draLabel         = "cloud.google.com/gke-gpu-dra-driver"
	gpuSharesLabel   = "cloud.google.com/gke-max-shared-clients-per-gpu"
	spotLabel        = "cloud.google.com/gke-spot"
	preemptibleLabel = "cloud.google.com/gke-preemptible"
)

// launchSpec is one kind of instance that a group may create: an instance template with a machine type.
type launchSpec struct {
	launchConfig string
	template     *compute.InstanceProperties
	machineType  *compute.MachineType
	disks        []*compute.AttachedDisk
	metadata     map[string]string
}

// MachineSpec describes a node that has the least of each resource, among the VMs that the
// group's versions and flexibility policy may create.
func (c *Cloud) MachineSpec(ctx context.Context, g cloud.Group) (cloud.MachineSpec, error) {
	m, err := c.lookUp(ctx, g)
	if err != nil {
		return cloud.MachineSpec{}, err
	}
	if len(m.zones()) == 0 {
		return cloud.MachineSpec{}, fmt.Errorf("regional group %s names no zones: set its distribution policy", m.name)
	}
	var specs []cloud.MachineSpec
	var billing cloud.Billing
	for _, url := range m.templates() {
		launchSpecs, err := c.launchSpecs(ctx, m, url)
		if err != nil {
			return cloud.MachineSpec{}, err
		}
		for _, l := range launchSpecs {
			specs = append(specs, l.machineSpec())
			billing.Types = append(billing.Types, l.billedType())
		}
	}
	spec := cloud.Mix(cloud.Smallest(specs), specs)
	spec.Region, spec.Zones, spec.Billing = string(m.location.region()), m.zones(), billing
	return spec, nil
}

// launchSpecs returns those of one instance template. Without an error, there is at least one.
func (c *Cloud) launchSpecs(ctx context.Context, m *mig, templateURL string) ([]launchSpec, error) {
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
	maps.Copy(metadata, m.manager.AllInstancesConfig.Properties.Metadata)

	types := m.flexibleTypes()
	if len(types) == 0 {
		types = []flexibleType{{machineType: path.Base(template.MachineType)}}
	}
	var launchSpecs []launchSpec
	var notOffered error
	for _, flexible := range types {
		machineType, err := c.machineType(ctx, m, flexible.machineType)
		if errors.Is(err, cloud.ErrNotFound) {
			notOffered = err
			continue
		}
		if err != nil {
			return nil, err
		}
		l := launchSpec{launchConfig: m.launchConfig(templateURL), template: template, machineType: machineType, disks: template.Disks, metadata: metadata}
		if len(flexible.disks) > 0 {
			l.disks = flexible.disks
		}
		launchSpecs = append(launchSpecs, l)
	}
	if len(launchSpecs) == 0 {
		return nil, notOffered
	}
	return launchSpecs, nil
}

// readTemplate drops the metadata that says nothing of the node: startup
// scripts run to hundreds of kilobytes, and may contain secrets.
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

func (l launchSpec) cpus() int64 {
	return visibleCPUs(l.machineType, l.template.AdvancedMachineFeatures)
}

func (l launchSpec) machineSpec() cloud.MachineSpec {
	spec := cloud.MachineSpec{LaunchConfig: l.launchConfig, Type: l.machineType.Name, ZoneLabels: []string{zoneLabel}}
	env := parseKubeEnv(l.metadata, &spec)

	settings := env.kubelet()
	for key, value := range cloud.InOrder(settings.Labels) {
		if !cloud.IsMachineLabel(key) && key != zoneLabel {
			spec.DeclareLabel(kubeEnvKey, key, value)
		}
	}
	for _, taint := range settings.Taints {
		spec.DeclareTaint(kubeEnvKey, taint)
	}
	for name, value := range cloud.InOrder(kubelet.Pairs(env.vars["autoscaling_options"])) {
		spec.DeclareOption(kubeEnvKey, name, value)
	}

	scheduling := l.template.Scheduling
	spec.Spot = scheduling.Preemptible || scheduling.ProvisioningModel == "SPOT" ||
		spec.Labels[spotLabel] == "true" || spec.Labels[preemptibleLabel] == "true"
	// The machine type comes first, because kOps writes arch=amd64 for every machine
	// (pkg/model/gcemodel/autoscalinggroup.go in kubernetes/kops).
	spec.Arch = cmp.Or(architecture(l.machineType), env.oneOf("arch", "amd64", "arm64"), "amd64")
	os := l.osFamily(env)
	spec.OS = "linux"
	if os == windows {
		spec.OS = "windows"
	}

	l.setResources(&spec, os, env)
	for name, amount := range cloud.InOrder(env.resources()) {
		spec.DeclareResource(kubeEnvKey, name, amount)
	}
	return spec
}

// osFamily is an operating system, as far as it changes a node's resources.
type osFamily int

const (
	otherLinux osFamily = iota
	containerOptimized
	windows
)

// osFamily goes by kube-env, else by the name of the boot image.
func (l launchSpec) osFamily(env kubeEnv) osFamily {
	declared := env.oneOf("os", "linux", "windows")
	distribution := strings.ToLower(env.vars["os_distribution"])
	image := diskImage(l.bootDisk())
	switch {
	case declared == "windows", declared == "" && strings.Contains(cmp.Or(distribution, image), "windows"):
		return windows
	case strings.HasPrefix(distribution, "cos"), distribution == "" && (strings.Contains(image, "/cos-") || strings.Contains(image, "-cos-")):
		return containerOptimized
	}
	return otherLinux
}
