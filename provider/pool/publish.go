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

// unboundedMax is the size from which a group's maximum is likely to be only
// the limit of its API, as on GCE.
const unboundedMax = 1000

// publish replaces the Snapshot if anything has changed. It needs the Store's lock.
func (s *Store) publish() {
	now := time.Now()
	s.refuseOtherClusters(now)
	changed := s.selectionChanged
	for _, e := range s.entries {
		if e.needsPublish {
			next := e.buildPool(s.rules.For(e.group.Ref()), now)
			next.Prices = s.prices
			s.logChanges(e.published, next)
			e.published, e.needsPublish, changed = next, false, true
		}
	}
	if !changed {
		return
	}

	pools := make([]*Pool, 0, len(s.entries))
	for _, e := range s.entries {
		pools = append(pools, e.published)
	}
	previous := s.Snapshot()
	next := previous.with(pools)
	next.faults, next.warnings = previous.faults, previous.warnings
	if s.selectionChanged {
		next.faults, next.warnings = s.selectionProblems()
		s.logNew("discovery failed", previous.faults, next.faults)
		s.logNew("check the selection of pools", previous.warnings, next.warnings)
		s.selectionChanged = false
	}
	s.snapshot.Store(next)
}

func (s *Store) selectionProblems() (faults, warnings condition.List) {
	warnings, noGroup := s.deselectedWarnings(), "no group is selected"
	for _, pc := range s.clouds {
		if faults = append(faults, pc.faults...); pc.searchSummary != "" {
			noGroup += ": " + pc.searchSummary
		}
	}
	groups := make([]config.GroupRef, 0, len(s.entries))
	for _, e := range s.entries {
		groups = append(groups, e.group.Ref())
	}
	for _, pattern := range s.rules.Unmatched(groups) {
		warnings = append(warnings, condition.New(condition.RuleUnmatched, fmt.Sprintf("the pools entry %q matches no pool", pattern), "correct its match, or remove it"))
	}
	if len(groups) == 0 && len(faults) == 0 {
		warnings = append(warnings, condition.New(condition.NoGroupSelected, noGroup, "check the region or project, and the tags, names and prefixes that nodeweir selects by"))
	}
	return faults, warnings
}

// logChanges logs each state once, when it begins, however often it is polled.
func (s *Store) logChanges(before, after *Pool) {
	if before == nil {
		before = &Pool{}
	}
	if after.Refusal != before.Refusal && after.Refusal != notYetRead {
		if !after.Refusal.IsZero() {
			s.log.Warn("pool refused", "pool", after.ID, "reason", after.Refusal.String())
		} else if before.Refusal != notYetRead {
			s.log.Info("pool no longer refused", "pool", after.ID)
		}
	}
	if len(before.Faults) == 0 {
		s.logNew("cannot read pool", nil, after.Faults, "pool", after.ID)
	} else if len(after.Faults) == 0 {
		s.log.Info("pool can be read again", "pool", after.ID)
	}
	s.logNew("check the pool", before.Warnings, after.Warnings, "pool", after.ID)
	if failure := firstLaunchError(after.Instances); failure != nil && before.FailingSince.IsZero() {
		s.log.Warn("launches are failing", "pool", after.ID, "code", failure.Code, "reason", failure.Message)
	}
}

func (s *Store) logNew(message string, before, after condition.List, attrs ...any) {
	for _, problem := range after {
		if !slices.Contains(before, problem) {
			s.log.With(attrs...).Warn(message, "reason", problem.String())
		}
	}
}

// buildPool makes the immutable Pool that the entry now stands for.
func (e *entry) buildPool(settings config.Pool, now time.Time) *Pool {
	adding := e.writes.inFlightDelta()
	p := &Pool{
		ID:                       e.id,
		Name:                     e.group.Name,
		Target:                   e.targetWithoutAbandoned() + adding,
		InstancesChanging:        e.group.InstancesChanging || adding > 0 || e.group.Orders() > 0,
		FailingSince:             e.orderState.failingSince,
		FailedAt:                 e.orderState.failedAt,
		DirectLaunchFailingSince: e.orderState.directLaunchFailingSince,
		DirectLaunchFailedAt:     e.orderState.directLaunchFailedAt,
		FailedZones:              e.orderState.failedZones,
		Unbalanced:               e.group.Unbalanced,
		Uncancellable:            e.orderState.ordersUncancellable,
		Settings:                 settings,
		Refusal:                  e.refusal(),
		Faults:                   e.faults(),
		Warnings:                 slices.Clone(e.group.Warnings),
		ReadAt:                   e.readAt,
	}
	p.setMinAndMax(e.group)
	if !e.firstReadAt.IsZero() {
		p.Instances = e.listInstances(p.Target, now)
	}
	p.setMachineSpec(e)
	p.CanChooseZones = len(e.directLaunchZones(p, now)) > 0
	if e.orderState.abandonedOrders > 0 {
		p.Warnings = append(p.Warnings, e.abandonedWarning())
	}
	if e.increaseFailures.err != nil {
		p.Warnings = append(p.Warnings, callFailure(fmt.Errorf("the last increase failed: %w", e.increaseFailures.err),
			condition.IncreaseFailed, condition.IncreaseForbidden, "fix the cause of that error; the next successful increase clears this warning"))
	}
	return p
}

func (p *Pool) setMinAndMax(g cloud.Group) {
	lowest, highest := *cmp.Or(p.Settings.Min, &g.Min), *cmp.Or(p.Settings.Max, &g.Max)
	p.Max = min(max(highest, g.Min), g.Max, MaxSize)
	p.Min = min(max(lowest, g.Min), p.Max)
	if p.Settings.Min != nil && p.Min != lowest || p.Settings.Max != nil && p.Max != highest {
		p.Warnings = append(p.Warnings, condition.New(condition.BoundsNarrowed, fmt.Sprintf("the bounds %d..%d cannot be kept in a group that allows %d..%d, so %d..%d apply",
			lowest, highest, g.Min, min(g.Max, MaxSize), p.Min, p.Max), "widen the group's own bounds, or narrow min and max in the config"))
	}
	if p.Settings.Max == nil && p.Max >= unboundedMax {
		p.Warnings = append(p.Warnings, condition.New(condition.NoMaximum, fmt.Sprintf("no max is configured, so it may grow to %d", p.Max), "set max for it under pools"))
	}
}

// listInstances makes the live instances, orders and placeholders add up to the
// target. The autoscaler would try to correct a shortfall on every loop
// (fixNodeGroupSize in core/static_autoscaler.go).
func (e *entry) listInstances(target int, now time.Time) []cloud.Instance {
	orders := max(0, min(target, MaxSize)-e.group.Live())
	instances := make([]cloud.Instance, 0, len(e.group.Instances)+orders)
	for _, instance := range e.group.Instances {
		if instance.State == cloud.Ordered {
			if orders == 0 {
				continue // An order was cancelled, though no read has said which.
			}
			orders--
		}
		instance.Created = e.history[instance.ID].appearedAt
		instances = append(instances, instance)
	}

	created := now
	if e.poll.changedAt.IsZero() && e.writes.inFlightDelta() == 0 {
		created = time.Time{} // The orders were in the first read.
	}
	e.placeholders.resize(e.id, orders, created)
	for _, placeholder := range e.placeholders.instances {
		placeholder.LaunchError = e.orderState.failure
		instances = append(instances, placeholder)
	}
	return instances
}
