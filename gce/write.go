package gce

import (
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// batchSize is the most instances that one request may name.
const batchSize = 1000

var instanceName = regexp.MustCompile(`[a-z][-a-z0-9]*`)

// Increase uses createInstances where it can, since that is relative and cannot undo another
// writer's change. Otherwise it uses resize, which is absolute.
func (c *Cloud) Increase(ctx context.Context, g cloud.Group, delta int) error {
	if err := g.CheckIncrease(delta); err != nil {
		return err
	}
	m, err := c.lookUpToWrite(ctx, g)
	if err != nil {
		return err
	}
	if !m.canCreateInstances() {
		_, err := c.apply(ctx, m.ref, nil /* callerWaiting */, c.api.resize(m.ref, g.Target, g.Target+delta))
		return err
	}
	names := c.namer.names(g, m.manager.BaseInstanceName, delta)
	var changes []mutation
	for batch := range slices.Chunk(names, batchSize) {
		changes = append(changes, c.api.createInstances(m.ref, batch))
	}
	if _, err = c.apply(ctx, m.ref, nil /* callerWaiting */, changes...); err == nil {
		c.namer.forget(g.ID)
	} else if errors.Is(err, cloud.ErrOutcomeUnknown) {
		c.namer.markUnconfirmed(g, names)
	}
	return err
}

// LaunchDirectly is never available. No method of regionInstanceGroupManagers takes a zone for a new
// instance, and none waits for the instance to exist.
func (*Cloud) LaunchDirectly(context.Context, cloud.Group, cloud.DirectLaunchRequest) (cloud.DirectLaunchResult, error) {
	return cloud.DirectLaunchResult{}, cloud.ErrCannotLaunchDirectly
}

// CanLaunchDirectly is always false; see LaunchDirectly.
func (*Cloud) CanLaunchDirectly(context.Context, string) (bool, error) { return false, nil }

// Delete fails for an instance that g does not list. It reports as gone any instance that
// has started to leave the group since.
func (c *Cloud) Delete(ctx context.Context, g cloud.Group, instanceIDs []string, callerWaiting cloud.CallerWaiting) error {
	members, err := g.InstancesByID(instanceIDs)
	if err != nil {
		return err
	}
	m, err := c.lookUpToWrite(ctx, g)
	if err != nil {
		return err
	}
	// A queued instance has only a name, and one request cannot mix names with URLs
	// (instanceGroupManagers.deleteInstances).
	var urls, names []string
	for _, member := range members {
		instance, err := parseProviderID(member.ID)
		switch {
		case err != nil:
			return fmt.Errorf("%w: %w", cloud.ErrRejected, err)
		case m.queued[member.ID]:
			names = append(names, instance.name)
		default:
			urls = append(urls, instance.url(instances))
		}
	}
	var changes []mutation
	for _, sameForm := range [][]string{urls, names} {
		for batch := range slices.Chunk(sameForm, batchSize) {
			changes = append(changes, c.api.deleteInstances(m.ref, batch))
		}
	}
	warnings, err := c.apply(ctx, m.ref, callerWaiting, changes...)
	if err != nil {
		return err
	}
	return skippedError(members, warnings)
}

// skippedError reports the instances that deleteInstances skipped. The operation succeeds
// all the same, and only a warning names them.
func skippedError(members []cloud.Instance, warnings []*compute.OperationWarnings) error {
	named := map[string]bool{}
	for _, warning := range warnings {
		text := warning.Message
		for _, item := range warning.Data {
			text += " " + item.Value
		}
		for _, name := range instanceName.FindAllString(text, -1) {
			named[name] = true
		}
	}
	var partial cloud.PartialDeleteError
	for _, member := range members {
		switch {
		case !named[path.Base(member.ID)]:
			partial.Deleted = append(partial.Deleted, member.ID)
		case member.State != cloud.Deleting:
			partial.Gone = append(partial.Gone, member.ID)
		}
	}
	if len(partial.Gone) == 0 {
		return nil
	}
	partial.Err = fmt.Errorf("%w: %d instances had left the group already", cloud.ErrNotFound, len(partial.Gone))
	return &partial
}

// Cancel deletes ordered instances by name, failing ones first. instanceGroupManagers.resize
// chooses arbitrarily which instances to delete, so it is used only if the group has none
// that is live.
func (c *Cloud) Cancel(ctx context.Context, g cloud.Group, n int, callerWaiting cloud.CallerWaiting) error {
	if err := g.CheckCancel(n); err != nil {
		return err
	}
	var failing, waiting []string
	for _, instance := range g.Instances {
		switch {
		case instance.State != cloud.Ordered:
		case instance.LaunchError != nil:
			failing = append(failing, instance.ID)
		default:
			waiting = append(waiting, instance.ID)
		}
	}
	ordered := slices.Concat(failing, waiting)
	if len(ordered) >= n {
		return c.Delete(ctx, g, ordered[:n], callerWaiting)
	}
	if !g.InstancesListed || g.Live() > 0 {
		return fmt.Errorf("%w: only %d of the %d instances to cancel in %s can be named yet, and a resize could delete a running instance", cloud.ErrRejected, len(ordered), n, g.Name)
	}
	m, err := c.lookUpToWrite(ctx, g)
	if err != nil {
		return err
	}
	_, err = c.apply(ctx, m.ref, callerWaiting, c.api.resize(m.ref, g.Target, g.Target-n))
	return err
}

// canCreateInstances reports whether createInstances is allowed on the group, and would do
// all that a resize does. See
// https://cloud.google.com/compute/docs/instance-groups/add-remove-vms-in-mig
func (m *mig) canCreateInstances() bool {
	return m.manager.UpdatePolicy.Type != "PROACTIVE" &&
		m.manager.Status.Autoscaler == "" &&
		!m.redistributes() &&
		!m.bulk() &&
		m.manager.StandbyPolicy.Mode != "SCALE_OUT_POOL" && // Only a resize wakes VMs on standby.
		m.manager.BaseInstanceName != "" && !strings.Contains(m.manager.BaseInstanceName, "#") // GCE numbers a base name such as vm-###.
}
