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

// variant is one kind of instance that a group may create: an instance template with a machine type.
type variant struct {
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
		variants, err := c.variants(ctx, m, url)
		if err != nil {
			return cloud.MachineSpec{}, err
		}
		for _, v := range variants {
			specs = append(specs, v.machineSpec())
			billing.Types = append(billing.Types, v.billedType())
		}
	}
	spec := cloud.Mix(cloud.Smallest(specs), specs)
	spec.Region, spec.Zones, spec.Billing = string(m.location.region()), m.zones(), billing
	return spec, nil
}

// variants returns the variants of one instance template. Without an error, there is at least one.
func (c *Cloud) variants(ctx context.Context, m *mig, templateURL string) ([]variant, error) {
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
	var variants []variant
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
		v := variant{launchConfig: m.launchConfig(templateURL), template: template, machineType: machineType, disks: template.Disks, metadata: metadata}
		if len(flexible.disks) > 0 {
			v.disks = flexible.disks
		}
		variants = append(variants, v)
	}
	if len(variants) == 0 {
		return nil, notOffered
	}
	return variants, nil
}

// readTemplate drops the metadata that says nothing of the node: startup
// scripts run to hundreds of kilobytes, and may contain secrets.
func (c *Cloud) readTemplate(ctx context.Context, name ref) (*compute.InstanceProperties, error) {
	template, err := c.api.getTemplate(ctx, name)
	if err != nil {
		return nil, err
	}
	allocateIfNil(&template.Properties)
	properties := template.Properties
	allocateIfNil(&properties.Metadata)
	allocateIfNil(&properties.Scheduling)
	properties.Metadata.Items = slices.DeleteFunc(properties.Metadata.Items, func(item *compute.MetadataItems) bool {
		return item.Value == nil || !slices.Contains(nodeMetadata, item.Key)
	})
	return properties, nil
}

func (v variant) cpus() int64 {
	return visibleCPUs(v.machineType, v.template.AdvancedMachineFeatures)
}

func (v variant) machineSpec() cloud.MachineSpec {
	spec := cloud.MachineSpec{LaunchConfig: v.launchConfig, Type: v.machineType.Name, ZoneLabels: []string{zoneLabel}}
	env := parseKubeEnv(v.metadata, &spec)

	settings := env.kubeletSettings()
	for key, value := range cloud.SortedByKey(settings.Labels) {
		if !cloud.IsMachineLabel(key) && key != zoneLabel {
			spec.DeclareLabel(kubeEnvKey, key, value)
		}
	}
	for _, taint := range settings.Taints {
		spec.DeclareTaint(kubeEnvKey, taint)
	}
	for name, value := range cloud.SortedByKey(kubelet.Pairs(env.vars["autoscaling_options"])) {
		spec.DeclareOption(kubeEnvKey, name, value)
	}

	scheduling := v.template.Scheduling
	spec.Spot = scheduling.Preemptible || scheduling.ProvisioningModel == "SPOT" ||
		spec.Labels[spotLabel] == "true" || spec.Labels[preemptibleLabel] == "true"
	// The machine type comes first, because kOps writes arch=amd64 for every machine
	// (pkg/model/gcemodel/autoscalinggroup.go in kubernetes/kops).
	spec.Arch = cmp.Or(architecture(v.machineType), env.oneOf("arch", "amd64", "arm64"), "amd64")
	os := v.osFamily(env)
	spec.OS = "linux"
	if os == windows {
		spec.OS = "windows"
	}

	v.setResources(&spec, os, env)
	for name, amount := range cloud.SortedByKey(env.resources()) {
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
func (v variant) osFamily(env kubeEnv) osFamily {
	declared := env.oneOf("os", "linux", "windows")
	distribution := strings.ToLower(env.vars["os_distribution"])
	image := diskImage(v.bootDisk())
	switch {
	case declared == "windows", declared == "" && strings.Contains(cmp.Or(distribution, image), "windows"):
		return windows
	case strings.HasPrefix(distribution, "cos"), distribution == "" && (strings.Contains(image, "/cos-") || strings.Contains(image, "-cos-")):
		return containerOptimized
	}
	return otherLinux
}
