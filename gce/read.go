package gce

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"

	"google.golang.org/api/compute/v1"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// Read gets the group before its instances. A change between the two calls then leaves an
// old Revision, so the next listing causes another read.
func (c *Cloud) Read(ctx context.Context, id string) (cloud.Group, error) {
	m, err := c.read(ctx, id)
	if err != nil {
		return cloud.Group{}, err
	}
	members, err := fetch(ctx, c.api.listManagedInstances, m.ref)
	if err != nil {
		return cloud.Group{}, fmt.Errorf("listing the instances of %s: %w", m.name, err)
	}

	g := m.group()
	g.InstancesListed = true
	m.queued = map[string]bool{}
	var names []string
	for _, member := range members {
		names = append(names, cmp.Or(member.Name, path.Base(member.Instance)))
		name, hasURL := parseRef(member.Instance, instances)
		switch {
		case hasURL:
		case m.location.isRegion():
			// It has no zone yet, and so no provider ID.
			if err := launchError(member); err != nil {
				g.LaunchError = err
			}
			continue
		default:
			name = ref{project: m.project, location: m.location, name: member.Name}
			m.queued[name.providerID()] = true
		}
		g.Instances = append(g.Instances, m.instance(name, member))
	}
	c.namer.markSeen(g.ID, names)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.seen[m.groupID()] = m
	return g, nil
}

func (c *Cloud) read(ctx context.Context, id string) (*mig, error) {
	r, err := parseGroupURL(id)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", cloud.ErrNotFound, err)
	}
	if !c.selection.selects(r) {
		return nil, fmt.Errorf("%w: %s is not among the selected groups", cloud.ErrNotFound, r)
	}
	manager, err := fetch(ctx, c.api.getGroup, r)
	if err != nil {
		return nil, fmt.Errorf("reading group %s: %w", r.name, err)
	}
	m := newMIG(r, manager)
	m.autoscaler = c.readAutoscaler(ctx, m)
	return m, nil
}

func (m *mig) instance(name ref, member *compute.ManagedInstance) cloud.Instance {
	instance := cloud.Instance{ID: name.providerID(), Zone: string(name.location), State: state(member)}
	if instance.State == cloud.Ordered {
		instance.LaunchError = launchError(member)
	}
	if chosen := member.PropertiesFromFlexibilityPolicy; chosen != nil && chosen.MachineType != "" {
		instance.Type = path.Base(chosen.MachineType)
	}
	if member.Version != nil && m.hasCurrentOverrides(instance.Type) {
		instance.LaunchConfig = m.launchConfig(member.Version.InstanceTemplate)
	}
	return instance
}

// hasCurrentOverrides reports whether an instance of the type has the group's current
// overrides. instanceGroupManagers.listManagedInstances does not say which ones an instance
// was created with.
func (m *mig) hasCurrentOverrides(machineType string) bool {
	if len(m.manager.AllInstancesConfig.Properties.Metadata) > 0 && !m.manager.Status.AllInstancesConfig.Effective {
		return false
	}
	types := m.flexibleTypes()
	return len(types) == 0 && machineType == "" ||
		slices.ContainsFunc(types, func(c flexibleType) bool { return c.machineType == machineType })
}

func state(member *compute.ManagedInstance) cloud.State {
	action, status, targetStatus := member.CurrentAction, member.InstanceStatus, member.TargetStatus
	switch {
	case action == "DELETING", action == "ABANDONING", targetStatus == "DELETED", targetStatus == "ABANDONED":
		return cloud.Deleting
	case targetStatus == "STOPPED", targetStatus == "SUSPENDED":
		return cloud.Standby
	case launchError(member) != nil:
		// An instance that keeps failing appears and disappears as it is retried.
		return cloud.Ordered
	case creating(action) && action != "RECREATING" && (status == "" || status == "PENDING"):
		// An instance under repair does not count as ordered: cancelling it would delete a node.
		return cloud.Ordered
	case creating(action), action == "STARTING", action == "RESUMING":
		return cloud.Booting
	}
	return cloud.Running
}

func creating(action string) bool {
	return action == "CREATING" || action == "CREATING_WITHOUT_RETRIES" || action == "RECREATING"
}
