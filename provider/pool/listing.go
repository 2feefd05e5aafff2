package pool

import (
	"context"
	"fmt"
	"path"
	"time"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// listing is the result of one call to List.
type listing struct {
	cloud.Listing
	// scopes holds the scope of each group, by ID.
	scopes map[string]string
	err    error
	// beganAt is the Store's logicalClock when the call began.
	beganAt uint64
}

func (s *Store) list(ctx context.Context, pc *polledCloud) listing {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	l := listing{beganAt: s.logicalClock.Add(1), scopes: map[string]string{}}
	if l.Listing, l.err = pc.cloud.List(ctx); l.err != nil {
		l.Listing, l.err = cloud.Listing{}, fmt.Errorf("listing groups: %w", l.err)
	}
	for _, g := range l.Groups {
		l.scopes[g.ID] = g.Scope
	}
	return l
}

func (l listing) contains(g cloud.Group) bool {
	scope, listed := l.scopes[g.ID]
	return listed && scope == g.Scope
}

func (l listing) mayContain(g cloud.Group) bool { return l.contains(g) || l.fault(g.Scope) != nil }

// fault is the reason, if any, why the listing says nothing about a scope.
func (l listing) fault(scope string) error {
	for within := scope; within != path.Dir(within); within = path.Dir(within) {
		if err := l.Failed[within]; err != nil {
			return fmt.Errorf("listing %s: %w", within, err)
		}
	}
	return l.err
}

func listErrors(listings []listing) []error {
	var failures []error
	for _, l := range listings {
		if l.err != nil {
			failures = append(failures, l.err)
		}
	}
	return failures
}

func checkMaxPools(listings []listing) error {
	count := 0
	for _, l := range listings {
		count += len(l.Groups)
	}
	if count > MaxPools {
		return ErrTooManyPools
	}
	return nil
}

// recordListed takes in a group from a listing. If the listing has no instances, a change
// only schedules a read, so that a new target is never paired with older instances.
func (e *entry) recordListed(g cloud.Group, beganAt uint64, now time.Time) {
	if g.InstancesListed {
		// A listing cannot say whether the last failure still stands.
		g.LaunchErrorUnknown = true
		e.ignoreReadsUpTo, e.poll.summary, e.poll.instancesOutdatedAt = beganAt, listingSummary{}, time.Time{}
		e.recordRead(g, now)
		if !e.expectsChange() {
			e.readFault, e.poll.nextRetryAt = nil, time.Time{}
		}
		return
	}

	summary := summarize(g)
	if summary != e.poll.summary || e.firstReadAt.IsZero() || g.Target != e.group.Target {
		// A read that began before the listing may lack the change.
		e.ignoreReadsUpTo, e.poll.summary, e.poll.instancesOutdatedAt = beganAt, summary, now
	} else if e.readFault == nil {
		e.readAt = now
	}
	e.listFault, e.needsPublish = nil, true
}

// listingSummary is the part of a listing without instances that shows whether a group has changed.
type listingSummary struct {
	revision, machineRevision string
	refusal                   condition.Condition
	min, max                  int
	instancesChanging         bool
}

func summarize(g cloud.Group) listingSummary {
	return listingSummary{g.Revision, g.MachineRevision, g.Refusal, g.Min, g.Max, g.InstancesChanging}
}
