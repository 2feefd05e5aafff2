package gce

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// batchSize is the most instances that one request may name.
const batchSize = 1000

// Grow prefers createInstances, which is relative and so cannot undo another
// writer's change, to resize, which is absolute.
func (c *Cloud) Grow(ctx context.Context, g cloud.Group, delta int) error {
	if err := g.CheckGrow(delta); err != nil {
		return err
	}
	m, err := c.lookUp(ctx, g)
	if err != nil {
		return err
	}
	if !m.growsByName() {
		return c.apply(ctx, m.ref, c.api.resize(m.ref, g.Target+delta))
	}
	names := c.namer.names(g, m.spec.BaseInstanceName, delta)
	var changes []mutation
	for batch := range slices.Chunk(names, batchSize) {
		changes = append(changes, c.api.createInstances(m.ref, batch))
	}
	if err = c.apply(ctx, m.ref, changes...); err == nil {
		c.namer.confirm(g.ID, names)
	} else if errors.Is(err, cloud.ErrOutcomeUnknown) {
		c.namer.doubt(g.ID, names)
	}
	return err
}

// Delete refuses an instance that g does not list, and passes over any that has
// begun to leave since.
func (c *Cloud) Delete(ctx context.Context, g cloud.Group, instanceIDs []string) error {
	members, err := g.Named(instanceIDs)
	if err != nil {
		return err
	}
	m, err := c.lookUp(ctx, g)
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
	return c.apply(ctx, m.ref, changes...)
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
		return fmt.Errorf("%w: only %d of the %d instances to cancel in %s can be named yet, and a resize could end a running machine", cloud.ErrRejected, len(orders), n, g.Name)
	}
	m, err := c.lookUp(ctx, g)
	if err != nil {
		return err
	}
	return c.apply(ctx, m.ref, c.api.resize(m.ref, g.Target-n))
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
