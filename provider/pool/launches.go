package pool

import (
	"maps"
	"time"

	"github.com/nodeweir/nodeweir/internal/times"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// launchState tracks whether the cloud is filling a group's orders.
type launchState struct {
	// failure is the group's LaunchError, if it concerns the current orders.
	failure *cloud.LaunchError
	// ignoreErrorsUntil is the time up to which launch errors concern earlier orders.
	ignoreErrorsUntil time.Time

	succeededAt, failingSince, failedAt time.Time

	// These are as in Pool. soldOutZones is replaced and never modified.
	soldOutSince, soldOutAt time.Time
	soldOutZones            map[string]time.Time

	// directAllowed reports whether the cloud permits direct launches. It is nil until a call has shown that.
	directAllowed *bool
	// abandonedOrders counts the group's orders that are left out of the Pool; see abandon.go.
	abandonedOrders int
	// waitingSince is when the group began to wait for a launch, or zero if it has no orders.
	// Each successful launch restarts it.
	waitingSince time.Time

	// cancelRejections counts the times that the cloud would not cancel the current orders, since the last launch.
	cancelRejections int
	// ordersUncancellable is set once the pool's minimum, or repeated rejections, have blocked their cancellation.
	ordersUncancellable bool
}

// update takes in the believed group. launched reports that an instance has just become live.
func (l *launchState) update(g cloud.Group, launched bool, now time.Time) {
	if l.ignoreErrorsUntil.IsZero() {
		l.ignoreErrorsUntil = now.Add(-launchErrorMaxAge)
	}
	if launched {
		l.succeededAt, l.failingSince, l.soldOutSince = now, time.Time{}, time.Time{}
		// A cancellation is also rejected when a launch comes first, and the next one may succeed.
		l.cancelRejections = 0
	}

	// A launch fills the orders that are still wanted first.
	l.abandonedOrders = min(l.abandonedOrders, g.Orders())
	if g.Orders() == 0 {
		l.waitingSince = time.Time{}
	} else if launched || l.waitingSince.IsZero() {
		l.waitingSince = now
	}

	l.failure = nil
	switch failure := g.LaunchError; {
	case g.Orders() == 0:
		l.ignoreErrorsUntil, l.cancelRejections, l.ordersUncancellable = times.Latest(l.ignoreErrorsUntil, now.Add(-clockSkew)), 0, false
		if failure != nil {
			l.ignoreErrorsUntil = times.Latest(l.ignoreErrorsUntil, failure.At)
		}
	case g.Orders() == l.abandonedOrders:
		// The failure is not ignored for good: it applies again if an increase takes the orders back.
		l.cancelRejections, l.ordersUncancellable = 0, false
	case failure != nil && (failure.At.IsZero() || failure.At.After(l.ignoreErrorsUntil)):
		l.failure = failure
	}

	if l.failure == nil && firstLaunchError(g.Instances) == nil {
		l.failingSince = time.Time{}
		return
	}
	l.failedAt = now
	if l.failingSince.IsZero() {
		l.failingSince = now
	}
}

// abandonExpired reports whether the group has had orders and no successful launch for abandonTimeout.
func (l *launchState) abandonExpired(now time.Time) bool {
	return !l.waitingSince.IsZero() && now.Sub(l.waitingSince) >= abandonTimeout
}

// recordDirectLaunch takes in the result of a direct launch.
func (l *launchState) recordDirectLaunch(zone string, soldOut bool, now time.Time) {
	zones := map[string]time.Time{}
	maps.Copy(zones, l.soldOutZones)
	if delete(zones, zone); soldOut {
		zones[zone] = now
	}
	l.soldOutZones = zones
}

// recordSoldOut takes in an increase that direct launches could not fill.
func (l *launchState) recordSoldOut(now time.Time) {
	if l.soldOutSince.IsZero() || now.Sub(l.soldOutAt) >= AutoscalerBackoff {
		l.soldOutSince = now
	}
	l.soldOutAt, l.failedAt = now, now
}

// anotherLaunchLikely reports whether another launch may succeed at any moment: the last
// read showed one, or a recent read did and none has failed since.
func (l *launchState) anotherLaunchLikely(now time.Time) bool {
	sinceLastLaunch := now.Sub(l.succeededAt)
	return sinceLastLaunch < rereadInterval || l.failingSince.IsZero() && sinceLastLaunch < launchBurstWindow
}
