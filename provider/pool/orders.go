package pool

import (
	"maps"
	"time"

	"github.com/nodeweir/nodeweir/internal/times"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// orderState tracks whether the cloud is filling a group's orders.
type orderState struct {
	// failure is the group's LaunchError, if it concerns the current orders.
	failure *cloud.LaunchError
	// ignoreErrorsUntil is the time up to which launch errors concern earlier orders.
	ignoreErrorsUntil time.Time

	succeededAt, failingSince, failedAt time.Time

	// These are as in Pool. failedZones is replaced and never modified.
	directLaunchFailingSince, directLaunchFailedAt time.Time
	failedZones                                    map[string]time.Time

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
func (o *orderState) update(g cloud.Group, launched bool, now time.Time) {
	if o.ignoreErrorsUntil.IsZero() {
		o.ignoreErrorsUntil = now.Add(-launchErrorMaxAge)
	}
	if launched {
		o.succeededAt, o.failingSince, o.directLaunchFailingSince = now, time.Time{}, time.Time{}
		// A cancellation is also rejected when a launch comes first, and the next one may succeed.
		o.cancelRejections = 0
	}

	// A launch fills the orders that are still wanted first.
	o.abandonedOrders = min(o.abandonedOrders, g.Orders())
	if g.Orders() == 0 {
		o.waitingSince = time.Time{}
	} else if launched || o.waitingSince.IsZero() {
		o.waitingSince = now
	}

	o.failure = nil
	switch failure := g.LaunchError; {
	case g.Orders() == 0:
		o.ignoreErrorsUntil, o.cancelRejections, o.ordersUncancellable = times.Latest(o.ignoreErrorsUntil, now.Add(-clockSkew)), 0, false
		if failure != nil {
			o.ignoreErrorsUntil = times.Latest(o.ignoreErrorsUntil, failure.At)
		}
	case g.Orders() == o.abandonedOrders:
		// The failure is not ignored for good: it applies again if an increase takes the orders back.
		o.cancelRejections, o.ordersUncancellable = 0, false
	case failure != nil && (failure.At.IsZero() || failure.At.After(o.ignoreErrorsUntil)):
		o.failure = failure
	}

	if o.failure == nil && firstLaunchError(g.Instances) == nil {
		o.failingSince = time.Time{}
		return
	}
	o.failedAt = now
	if o.failingSince.IsZero() {
		o.failingSince = now
	}
}

// abandonExpired reports whether the group has had orders and no successful launch for abandonTimeout.
func (o *orderState) abandonExpired(now time.Time) bool {
	return !o.waitingSince.IsZero() && now.Sub(o.waitingSince) >= abandonTimeout
}

// recordDirectLaunch takes in the result of a direct launch.
func (o *orderState) recordDirectLaunch(zone string, failed bool, now time.Time) {
	zones := map[string]time.Time{}
	maps.Copy(zones, o.failedZones)
	if delete(zones, zone); failed {
		zones[zone] = now
	}
	o.failedZones = zones
}

// recordFailedDirectLaunch records that direct launches could not deliver all of an increase.
func (o *orderState) recordFailedDirectLaunch(now time.Time) {
	if o.directLaunchFailingSince.IsZero() || now.Sub(o.directLaunchFailedAt) >= AutoscalerBackoff {
		o.directLaunchFailingSince = now
	}
	o.directLaunchFailedAt, o.failedAt = now, now
}

// anotherLaunchLikely reports whether another launch may succeed at any moment: the last
// read showed one, or a recent read did and none has failed since.
func (o *orderState) anotherLaunchLikely(now time.Time) bool {
	sinceLastLaunch := now.Sub(o.succeededAt)
	return sinceLastLaunch < rereadInterval || o.failingSince.IsZero() && sinceLastLaunch < launchBurstWindow
}
