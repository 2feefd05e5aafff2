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

// Increase prefers createInstances, which is relative and so cannot undo another
// writer's change, to resize, which is absolute.
func (c *Cloud) Increase(ctx context.Context, g cloud.Group, delta int) error {
	if err := g.CheckIncrease(delta); err != nil {
		return err
	}
	m, err := c.lookUpToWrite(ctx, g)
	if err != nil {
		return err
	}
	if !m.growsByName() {
		_, err := c.apply(ctx, m.ref, c.api.resize(m.ref, g.Target, g.Target+delta))
		return err
	}
	names := c.namer.names(g, m.spec.BaseInstanceName, delta)
	var changes []mutation
	for batch := range slices.Chunk(names, batchSize) {
		changes = append(changes, c.api.createInstances(m.ref, batch))
	}
	if _, err = c.apply(ctx, m.ref, changes...); err == nil {
		c.namer.forget(g.ID)
	} else if errors.Is(err, cloud.ErrOutcomeUnknown) {
		c.namer.doubt(g, names)
	}
	return err
}

// Delete refuses an instance that g does not list, and reports as gone any that
// has begun to leave since.
func (c *Cloud) Delete(ctx context.Context, g cloud.Group, instanceIDs []string) error {
	members, err := g.InstancesByID(instanceIDs)
	if err != nil {
		return err
	}
	m, err := c.lookUpToWrite(ctx, g)
	if err != nil {
		return err
	}
	// A queued instance has only a name, and one request cannot mix names with URLs.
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
	for _, alike := range [][]string{urls, names} {
		for batch := range slices.Chunk(alike, batchSize) {
			changes = append(changes, c.api.deleteInstances(m.ref, batch))
		}
	}
	warnings, err := c.apply(ctx, m.ref, changes...)
	if err != nil {
		return err
	}
	return skipped(members, warnings)
}

// skipped reports the instances that deleteInstances passed over. The operation
// succeeds all the same, and the only trace is a warning that names them.
func skipped(members []cloud.Instance, warnings []*compute.OperationWarnings) error {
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

// Cancel deletes orders by name, failing ones first. A resize would let Compute
// Engine choose, so it serves only where the group has no machine to lose.
func (c *Cloud) Cancel(ctx context.Context, g cloud.Group, n int) error {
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
	orders := slices.Concat(failing, waiting)
	if len(orders) >= n {
		return c.Delete(ctx, g, orders[:n])
	}
	if !g.HasInstances || g.Live() > 0 {
		return fmt.Errorf("%w: only %d of the %d instances to cancel in %s can be named yet, and a resize could delete a running instance", cloud.ErrRejected, len(orders), n, g.Name)
	}
	m, err := c.lookUpToWrite(ctx, g)
	if err != nil {
		return err
	}
	_, err = c.apply(ctx, m.ref, c.api.resize(m.ref, g.Target, g.Target-n))
	return err
}

// growsByName reports whether createInstances is allowed on the group, and
// would do all that a resize does.
func (m *mig) growsByName() bool {
	return m.spec.UpdatePolicy.Type != "PROACTIVE" &&
		m.spec.Status.Autoscaler == "" &&
		!m.redistributes() &&
		!m.bulk() &&
		m.spec.StandbyPolicy.Mode != "SCALE_OUT_POOL" && // Only a resize wakes VMs on standby.
		m.spec.BaseInstanceName != "" && !strings.Contains(m.spec.BaseInstanceName, "#") // Such as vm-###, which GCE numbers.
}
