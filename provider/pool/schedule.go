package pool

import (
	"math/rand/v2"
	"time"
)

const (
	// A pool in motion is read every fastInterval. As it stalls the interval
	// grows to a tenth of the stall, until it is that of the listing.
	fastInterval = 2 * time.Second
	// readSpacing stretches fastInterval when many pools of a cloud are in
	// motion, so that together they stay under five reads a second.
	readSpacing = 200 * time.Millisecond
	hastenFor   = 30 * time.Second

	// sweepInterval is how often a quiet group is read where listings lack
	// instances: the cloud can replace one between two listings and leave no trace.
	sweepInterval = 30 * time.Minute
	// machineInterval is how often an unchanged group's machine is looked up,
	// unless the cloud says when.
	machineInterval = 2 * time.Hour
	// machineRetry is the longest wait after a lookup has failed.
	machineRetry = 5 * time.Minute
)

// schedule is when a pool is next read.
type schedule struct {
	polling bool
	// polledAt is the last read of this group alone; movedAt its last change.
	polledAt, movedAt time.Time
	hastenedUntil     time.Time

	outline outline
	// sweepDue is zero where listings carry instances.
	sweepDue time.Time
	// retryDue is set while reads fail.
	retryDue    time.Time
	readBackoff backoff

	machineRevision string
	machineDue      time.Time
	machineBackoff  backoff
}

func (e *entry) hasten(now time.Time) { e.schedule.hastenedUntil = now.Add(hastenFor) }

// unsettled reports whether the pool is expected to change by itself.
func (e *entry) unsettled() bool {
	return e.refusal().IsZero() && (e.group.Busy || e.group.Unfulfilled() > 0 || e.behind)
}

// readDue reports whether to read the pool now. fastest is the shortest
// interval that its cloud can afford.
func (e *entry) readDue(now time.Time, fastest time.Duration) bool {
	s := &e.schedule
	idle := now.Sub(s.polledAt)
	switch {
	case e.writing:
		return false
	case !s.retryDue.IsZero():
		return !now.Before(s.retryDue)
	case e.sweepDue(now):
		return true
	case now.Before(s.hastenedUntil):
		return idle >= fastest
	case e.unsettled():
		return idle >= max(fastest, e.stalledInterval(now))
	}
	return false
}

// sweepDue reports whether a pool whose listing lacks instances needs a read.
func (e *entry) sweepDue(now time.Time) bool {
	return !e.schedule.sweepDue.IsZero() && !now.Before(e.schedule.sweepDue)
}

func (e *entry) stalledInterval(now time.Time) time.Duration {
	return min(now.Sub(later(e.schedule.movedAt, e.firstRead))/10, listInterval)
}

// moving reports whether the pool is read more often than it is listed.
func (e *entry) moving(now time.Time) bool {
	return now.Before(e.schedule.hastenedUntil) || e.unsettled() && e.stalledInterval(now) < listInterval
}

func (e *entry) machineDue(now time.Time) bool {
	return e.group.Refusal.IsZero() && (e.group.MachineRevision != e.schedule.machineRevision || !now.Before(e.schedule.machineDue))
}

// spread picks a time in the second half of an interval, so that pools that
// were loaded together do not fall due together.
func spread(now time.Time, interval time.Duration) time.Time {
	return now.Add(interval/2 + rand.N(interval/2))
}

// backoff is the wait after the last of a run of failures, or zero.
type backoff time.Duration

func (b *backoff) next(longest time.Duration) time.Duration {
	wait := min(max(2*time.Duration(*b), fastInterval), longest)
	*b = backoff(wait)
	return wait
}
