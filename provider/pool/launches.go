package pool

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

const (
	// clockSkew is how far a cloud's clock may trail ours.
	clockSkew = 2 * time.Second
	// failureShelfLife is how old a failure may be and still explain a gap that
	// was there from the start.
	failureShelfLife = 5 * time.Minute
	// launchWave is how long one launch suggests that more are about to land.
	launchWave = 30 * time.Second

	placeholderScheme = "nodeweir://placeholder/"
)

// launches follows the gap between a group's target and its machines.
type launches struct {
	// placeholders stand for the part of the gap that the cloud does not list.
	// No ID is used twice, because the autoscaler keeps its timers by ID and
	// reacts only to a failure that it has not seen.
	placeholders []cloud.Instance
	serial       int

	// failure is the group's LaunchError, if it concerns the present gap.
	failure *cloud.LaunchError
	// horizon is the time up to which failures belong to earlier gaps.
	horizon time.Time

	succeededAt, failingSince, failedAt time.Time

	// denials counts the times that the cloud would not cancel the present gap.
	denials       int
	uncancellable bool
}

func (l *launches) observe(g cloud.Group, launched bool, now time.Time) {
	if l.horizon.IsZero() {
		l.horizon = now.Add(-failureShelfLife)
	}
	if launched {
		l.succeededAt, l.failingSince = now, time.Time{}
	}

	l.failure = nil
	switch failure := g.LaunchError; {
	case g.Unfulfilled() == 0:
		l.horizon, l.denials, l.uncancellable = later(l.horizon, now.Add(-clockSkew)), 0, false
		if failure != nil {
			l.horizon = later(l.horizon, failure.At)
		}
	case failure != nil && (failure.At.IsZero() || failure.At.After(l.horizon)):
		l.failure = failure
	}

	if l.failure == nil && firstFailure(g.Instances) == nil {
		l.failingSince = time.Time{}
		return
	}
	l.failedAt = now
	if l.failingSince.IsZero() {
		l.failingSince = now
	}
}

// landing reports whether another machine may appear at any moment.
func (l *launches) landing(now time.Time) bool {
	quiet := now.Sub(l.succeededAt)
	return quiet < rereadInterval || l.failingSince.IsZero() && quiet < launchWave
}

// resize brings the placeholders to a number. The oldest is filled first.
func (l *launches) resize(poolID string, n int, created time.Time) {
	l.placeholders = l.placeholders[max(0, len(l.placeholders)-n):]
	for len(l.placeholders) < n {
		l.serial++
		id := placeholderScheme + poolID + "/" + strconv.Itoa(l.serial)
		l.placeholders = append(l.placeholders, cloud.Instance{ID: id, State: cloud.Ordered, Created: created})
	}
}

// open counts the placeholders that are among those named.
func (l *launches) open(named map[string]bool) int {
	n := 0
	for _, placeholder := range l.placeholders {
		if named[placeholder.ID] {
			n++
		}
	}
	return n
}

// withdraw drops n placeholders among those named.
func (l *launches) withdraw(named map[string]bool, n int) {
	l.placeholders = slices.DeleteFunc(l.placeholders, func(placeholder cloud.Instance) bool {
		if n == 0 || !named[placeholder.ID] {
			return false
		}
		n--
		return true
	})
}

// placeholderPool returns the ID of the pool that a placeholder was made for.
func placeholderPool(providerID string) (string, bool) {
	rest, found := strings.CutPrefix(providerID, placeholderScheme)
	end := strings.LastIndexByte(rest, '/')
	if !found || end < 0 {
		return "", false
	}
	return rest[:end], true
}

func firstFailure(instances []cloud.Instance) *cloud.LaunchError {
	for _, instance := range instances {
		if instance.LaunchError != nil {
			return instance.LaunchError
		}
	}
	return nil
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
