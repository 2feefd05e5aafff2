package pool

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// unbounded is the size from which a group's maximum is likely to be only
// the limit of its API, as on GCE.
const unbounded = 1000

// render makes the Pool that the entry now stands for.
func (e *entry) render(settings config.Pool, now time.Time) *Pool {
	p := &Pool{
		ID:            e.id,
		Name:          e.group.Name,
		Target:        e.group.Target + e.growing,
		Busy:          e.group.Busy || e.growing > 0 || e.group.Unfulfilled() > 0,
		FailingSince:  e.launches.failingSince,
		FailedAt:      e.launches.failedAt,
		Uncancellable: e.launches.uncancellable,
		Settings:      settings,
		Refusal:       e.refusal(),
		Faults:        e.faults(),
		Warnings:      slices.Clone(e.group.Warnings),
		ReadAt:        e.readAt,
	}
	p.setBounds(e.group)
	if !e.firstRead.IsZero() {
		p.Instances = e.instances(p.Target, now)
	}
	p.setMachine(e)
	if e.growFault.err != nil {
		p.Warnings = append(p.Warnings, failure(fmt.Errorf("the last increase failed: %w", e.growFault.err),
			condition.IncreaseFailed, condition.IncreaseForbidden, "fix that cause; the next increase that works clears this"))
	}
	return p
}

func (p *Pool) setBounds(g cloud.Group) {
	lowest, highest := *cmp.Or(p.Settings.Min, &g.Min), *cmp.Or(p.Settings.Max, &g.Max)
	p.Max = min(max(highest, g.Min), g.Max, MaxSize)
	p.Min = min(max(lowest, g.Min), p.Max)
	if p.Settings.Min != nil && p.Min != lowest || p.Settings.Max != nil && p.Max != highest {
		p.Warnings = append(p.Warnings, condition.New(condition.BoundsNarrowed, fmt.Sprintf("the bounds %d..%d cannot be kept in a group that allows %d..%d, so %d..%d apply",
			lowest, highest, g.Min, min(g.Max, MaxSize), p.Min, p.Max), "widen the group's own bounds, or narrow min and max in the config"))
	}
	if p.Settings.Max == nil && p.Max >= unbounded {
		p.Warnings = append(p.Warnings, condition.New(condition.NoMaximum, fmt.Sprintf("no max is configured, so it may grow to %d", p.Max), "set max for it under pools"))
	}
}

// instances lists the group so that machines, orders and placeholders add up
// to the target: the autoscaler tries to correct any shortfall, on every loop.
func (e *entry) instances(target int, now time.Time) []cloud.Instance {
	gap := max(0, min(target, MaxSize)-e.group.Live())
	instances := make([]cloud.Instance, 0, len(e.group.Instances)+gap)
	for _, instance := range e.group.Instances {
		if instance.State == cloud.Ordered {
			if gap == 0 {
				continue // Cancelled, though no read has said which order went.
			}
			gap--
		}
		instance.Created = e.members[instance.ID].appeared
		instances = append(instances, instance)
	}

	if e.schedule.movedAt.IsZero() && e.growing == 0 {
		now = time.Time{} // The gap was there from the start.
	}
	e.launches.resize(e.id, gap, now)
	for _, placeholder := range e.launches.placeholders {
		placeholder.LaunchError = e.launches.failure
		instances = append(instances, placeholder)
	}
	return instances
}
