package gce

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"

	"google.golang.org/api/compute/v1"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// mig is one report of a managed instance group. It is not modified once shared.
type mig struct {
	ref
	spec *compute.InstanceGroupManager
	// autoscaler is the GCE autoscaler that is attached, if any.
	autoscaler autoscalerState
	// queued holds the IDs of the members that had no URL when last read.
	queued map[string]bool
}

// newMIG fills in the parts of spec that the API may leave out.
func newMIG(r ref, spec *compute.InstanceGroupManager) *mig {
	ensure(&spec.AllInstancesConfig)
	ensure(&spec.AllInstancesConfig.Properties)
	ensure(&spec.CurrentActions)
	ensure(&spec.DistributionPolicy)
	ensure(&spec.InstanceFlexibilityPolicy)
	ensure(&spec.StandbyPolicy)
	ensure(&spec.Status)
	ensure(&spec.Status.AllInstancesConfig)
	ensure(&spec.TargetSizePolicy)
	ensure(&spec.UpdatePolicy)
	return &mig{ref: r, spec: spec}
}

func ensure[T any](field **T) {
	if *field == nil {
		*field = new(T)
	}
}

func (m *mig) group() cloud.Group {
	spec := m.spec
	g := cloud.Group{
		ID:              m.groupID(),
		Name:            m.name,
		Alias:           m.String(),
		Scope:           m.scope(),
		Max:             m.limit(),
		Target:          int(spec.TargetSize),
		Busy:            !spec.Status.IsStable,
		Revision:        m.revision(),
		MachineRevision: m.machineRevision(),
		Refusal:         m.refusal(),
	}
	// An empty group needs no second call to say so.
	g.HasInstances = spec.Status.IsStable && spec.TargetSize+spec.TargetStoppedSize+spec.TargetSuspendedSize+spec.CurrentActions.None == 0
	if len(m.templates()) > 1 {
		g.Warnings = append(g.Warnings, condition.New(condition.CanaryVersion,
			"a canary version may receive new instances, so the pool's template is the smallest of the versions", "finish or roll back the update, so that the group has one version"))
	}
	if m.bulk() {
		g.Warnings = append(g.Warnings, condition.New(condition.BulkCreation,
			"the group creates instances in bulk, so an increase waits until all of it can be delivered", "if pods can use part of an increase, use a group whose target size policy is INDIVIDUAL"))
	}
	return g
}

func (m *mig) revision() string {
	spec := m.spec
	return cloud.Fingerprint(spec.Fingerprint, fmt.Sprint(
		spec.Id, spec.TargetSize, spec.TargetStoppedSize, spec.TargetSuspendedSize,
		*spec.CurrentActions, spec.Status.IsStable, spec.Status.AllInstancesConfig.Effective))
}

func (m *mig) machineRevision() string {
	return cloud.Fingerprint(slices.Concat(m.templates(), m.zones(), m.overrides())...)
}

// limit is the most instances that Compute Engine lets the group hold.
func (m *mig) limit() int {
	limit := 1000
	if m.location.isRegion() {
		limit *= 2
	}
	if m.spec.ListManagedInstancesResults == "PAGINATED" {
		limit *= 2
	}
	return max(limit, int(m.spec.TargetSize))
}

func (m *mig) bulk() bool { return m.spec.TargetSizePolicy.Mode == "BULK" }

func (m *mig) zones() []string {
	if !m.location.isRegion() {
		return []string{string(m.location)}
	}
	var zones []string
	for _, zone := range m.spec.DistributionPolicy.Zones {
		zones = append(zones, path.Base(zone.Zone))
	}
	slices.Sort(zones)
	return zones
}

// templates returns the URLs of the templates that new instances may be made
// from, the main one first. There is at least one.
func (m *mig) templates() []string {
	var canaries, unsized []string
	for _, version := range m.spec.Versions {
		switch size := cmp.Or(version.TargetSize, &compute.FixedOrPercent{}); {
		case size.Percent >= 100:
			return []string{version.InstanceTemplate}
		case size.Fixed > 0 || size.Percent > 0:
			canaries = append(canaries, version.InstanceTemplate)
		case size.Calculated > 0:
			// The client reads a canary of size zero as it does the version with no
			// size, which takes the remainder. Only the latter can have instances.
			unsized = slices.Insert(unsized, 0, version.InstanceTemplate)
		default:
			unsized = append(unsized, version.InstanceTemplate)
		}
	}
	return append([]string{cmp.Or(append(unsized, m.spec.InstanceTemplate)...)}, canaries...)
}

// launchConfig identifies the instances that the group makes from a template.
func (m *mig) launchConfig(templateURL string) string {
	template, ok := parseRef(templateURL, instanceTemplates)
	if !ok {
		return ""
	}
	if overrides := m.overrides(); len(overrides) > 0 {
		return template.path(instanceTemplates) + "+" + cloud.Fingerprint(overrides...)
	}
	return template.path(instanceTemplates)
}

// overrides lists what the group lays over its templates, as far as it shapes a node.
func (m *mig) overrides() []string {
	var parts []string
	metadata := m.spec.AllInstancesConfig.Properties.Metadata
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		parts = append(parts, key, metadata[key])
	}
	for _, choice := range m.choices() {
		parts = append(parts, choice.machineType)
		for _, disk := range choice.disks {
			parts = append(parts, fmt.Sprint(disk.Boot, disk.Type, diskGiB(disk), diskImage(disk)))
		}
	}
	return parts
}

// choice is a machine type that a flexibility policy offers, with the disks, if
// any, that replace the template's.
type choice struct {
	machineType string
	disks       []*compute.AttachedDisk
}

// choices disregards rank, since any of them serves once the better ones sell out.
func (m *mig) choices() []choice {
	var choices []choice
	selections := m.spec.InstanceFlexibilityPolicy.InstanceSelections
	for _, name := range slices.Sorted(maps.Keys(selections)) {
		for _, machineType := range selections[name].MachineTypes {
			choices = append(choices, choice{machineType: path.Base(machineType), disks: selections[name].Disks})
		}
	}
	return choices
}
