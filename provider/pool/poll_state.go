package pool

import (
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodeweir/nodeweir/internal/times"
)

// pollState is when a pool was last read, and when it is next due.
type pollState struct {
	polling bool
	// polledAt is when this group alone was last read, and changedAt when it last changed.
	polledAt, changedAt time.Time
	pollSoonUntil       time.Time

	summary listingSummary
	// instancesOutdatedAt is zero if listings include instances.
	instancesOutdatedAt time.Time
	// nextRetryAt is set while reads fail.
	nextRetryAt time.Time
	readBackoff wait.Backoff

	machineRevision     string
	machineReadAt       time.Time
	nextMachineLookupAt time.Time
	machineBackoff      wait.Backoff
}

func newPollState() pollState {
	return pollState{readBackoff: newBackoff(listInterval), machineBackoff: newBackoff(maxMachineBackoff)}
}

// newBackoff returns waits that start at fastPollInterval and double up to longest.
func newBackoff(longest time.Duration) wait.Backoff {
	return wait.Backoff{Duration: fastPollInterval, Factor: 2, Cap: longest, Steps: math.MaxInt32}
}

func (e *entry) pollSoon(now time.Time) { e.poll.pollSoonUntil = now.Add(pollSoonFor) }

// expectsChange reports whether the pool is expected to change by itself.
func (e *entry) expectsChange() bool {
	return e.refusal().IsZero() && (e.group.InstancesChanging || e.group.Orders() > 0 || e.lastReadStale)
}

// readDue reports whether to read the pool now. minInterval is the shortest
// interval that its cloud can afford.
func (e *entry) readDue(now time.Time, minInterval time.Duration) bool {
	poll := &e.poll
	sinceLastPoll := now.Sub(poll.polledAt)
	switch {
	case e.writing:
		return false
	case !poll.nextRetryAt.IsZero():
		return !now.Before(poll.nextRetryAt)
	case e.instancesOutdated(now):
		return true
	case now.Before(poll.pollSoonUntil):
		return sinceLastPoll >= minInterval
	case e.expectsChange():
		return sinceLastPoll >= max(minInterval, e.slowedPollInterval(now))
	}
	return false
}

// instancesOutdated reports whether a pool whose listing lacks instances needs a read.
func (e *entry) instancesOutdated(now time.Time) bool {
	return !e.poll.instancesOutdatedAt.IsZero() && !now.Before(e.poll.instancesOutdatedAt)
}

// slowedPollInterval slows the reads of a pool that is expected to change and does
// not: it is a tenth of the time since the last change.
func (e *entry) slowedPollInterval(now time.Time) time.Duration {
	return min(now.Sub(times.Latest(e.poll.changedAt, e.firstReadAt))/10, listInterval)
}

// polledOften reports whether the pool is read more often than it is listed.
func (e *entry) polledOften(now time.Time) bool {
	return now.Before(e.poll.pollSoonUntil) || e.expectsChange() && e.slowedPollInterval(now) < listInterval
}

func (e *entry) machineSpecDue(now time.Time) bool {
	return e.group.Refusal.IsZero() && (e.group.MachineRevision != e.poll.machineRevision || !now.Before(e.poll.nextMachineLookupAt))
}

// jittered picks a time in the second half of an interval, so that pools that
// were loaded together do not fall due together.
func jittered(now time.Time, interval time.Duration) time.Time {
	return now.Add(wait.Jitter(interval/2, 1))
}
