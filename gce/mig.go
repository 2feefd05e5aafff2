package gce

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// mig is a managed instance group as one read showed it. It is not modified once it is shared.
type mig struct {
	ref
	manager *compute.InstanceGroupManager
	// autoscaler is the GCE autoscaler that is attached, if any.
	autoscaler autoscalerState
	// queued has the IDs of the instances that had no URL when they were last read.
	queued map[string]bool
}

// newMIG fills in the parts of the resource that the API may leave out.
func newMIG(r ref, manager *compute.InstanceGroupManager) *mig {
	allocateIfNil(&manager.AllInstancesConfig)
	allocateIfNil(&manager.AllInstancesConfig.Properties)
	allocateIfNil(&manager.CurrentActions)
	allocateIfNil(&manager.DistributionPolicy)
	allocateIfNil(&manager.InstanceFlexibilityPolicy)
	allocateIfNil(&manager.StandbyPolicy)
	allocateIfNil(&manager.Status)
	allocateIfNil(&manager.Status.AllInstancesConfig)
	allocateIfNil(&manager.TargetSizePolicy)
	allocateIfNil(&manager.UpdatePolicy)
	return &mig{ref: r, manager: manager}
}

func allocateIfNil[T any](field **T) {
	if *field == nil {
		*field = new(T)
	}
}

func (m *mig) group() cloud.Group {
	manager := m.manager
	g := cloud.Group{
		ID:                m.groupID(),
		Name:              m.name,
		Alias:             m.String(),
		Scope:             m.scope(),
		Max:               m.maxSize(),
		Target:            int(manager.TargetSize),
		Unbalanced:        strings.HasPrefix(manager.DistributionPolicy.TargetShape, "ANY"), // Or ANY_SINGLE_ZONE.
		InstancesChanging: !manager.Status.IsStable,
		Revision:          m.revision(),
		MachineRevision:   m.machineRevision(),
		Refusal:           m.refusal(),
	}
	// The listing already shows that a group is empty, which saves a call.
	g.InstancesListed = manager.Status.IsStable && manager.TargetSize+manager.TargetStoppedSize+manager.TargetSuspendedSize+manager.CurrentActions.None == 0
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
	manager := m.manager
	return cloud.Fingerprint(manager.Fingerprint, fmt.Sprint(
		manager.Id, manager.TargetSize, manager.TargetStoppedSize, manager.TargetSuspendedSize,
		*manager.CurrentActions, manager.Status.IsStable, manager.Status.AllInstancesConfig.Effective))
}

func (m *mig) machineRevision() string {
	return cloud.Fingerprint(slices.Concat(m.templates(), m.zones(), m.overrides())...)
}

// maxSize is the most instances that Compute Engine allows in the group. See
// https://cloud.google.com/compute/docs/instance-groups/add-remove-vms-in-mig
func (m *mig) maxSize() int {
	limit := 1000
	if m.location.isRegion() {
		limit *= 2
	}
	if m.manager.ListManagedInstancesResults == "PAGINATED" {
		limit *= 2
	}
	return max(limit, int(m.manager.TargetSize))
}

func (m *mig) bulk() bool { return m.manager.TargetSizePolicy.Mode == "BULK" }

func (m *mig) zones() []string {
	if !m.location.isRegion() {
		return []string{string(m.location)}
	}
	var zones []string
	for _, zone := range m.manager.DistributionPolicy.Zones {
		zones = append(zones, path.Base(zone.Zone))
	}
	slices.Sort(zones)
	return zones
}

// templates returns the URLs of the templates that new instances may be made
// from, the main one first. There is at least one.
func (m *mig) templates() []string {
	var canaries, unsized []string
	for _, version := range m.manager.Versions {
		switch size := cmp.Or(version.TargetSize, &compute.FixedOrPercent{}); {
		case size.Percent >= 100:
			return []string{version.InstanceTemplate}
		case size.Fixed > 0 || size.Percent > 0:
			canaries = append(canaries, version.InstanceTemplate)
		case size.Calculated > 0:
			// The version with no targetSize gets the remaining instances (the versions
			// field of instanceGroupManagers). In the Go client, a canary of size zero also seems
			// to have no targetSize. It cannot have instances, so a version that has some is the main one.
			unsized = slices.Insert(unsized, 0, version.InstanceTemplate)
		default:
			unsized = append(unsized, version.InstanceTemplate)
		}
	}
	return append([]string{cmp.Or(append(unsized, m.manager.InstanceTemplate)...)}, canaries...)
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

// overrides lists the group's settings that override its templates and affect a node.
func (m *mig) overrides() []string {
	var parts []string
	metadata := m.manager.AllInstancesConfig.Properties.Metadata
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		parts = append(parts, key, metadata[key])
	}
	for _, flexible := range m.flexibleTypes() {
		parts = append(parts, flexible.machineType)
		for _, disk := range flexible.disks {
			parts = append(parts, fmt.Sprint(disk.Boot, disk.Type, diskGiB(disk), diskImage(disk)))
		}
	}
	return parts
}

// flexibleType is a machine type in an instance flexibility policy, with any disks that
// replace the template's.
type flexibleType struct {
	machineType string
	disks       []*compute.AttachedDisk
}

// flexibleTypes ignores rank, since any of the types may be used once the preferred ones are
// out of capacity.
func (m *mig) flexibleTypes() []flexibleType {
	var types []flexibleType
	selections := m.manager.InstanceFlexibilityPolicy.InstanceSelections
	for _, name := range slices.Sorted(maps.Keys(selections)) {
		for _, machineType := range selections[name].MachineTypes {
			types = append(types, flexibleType{machineType: path.Base(machineType), disks: selections[name].Disks})
		}
	}
	return types
}
