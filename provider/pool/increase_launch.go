package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// Where the cloud has direct launches, an increase is a series of them, each
// into one zone and each a write of its own. The target rises only by the instances that
// exist, so no order is left to be cancelled.

// directLaunch has the arguments of a call to Cloud.LaunchDirectly, which a resend must repeat.
type directLaunch struct {
	cloud.DirectLaunchRequest
	groupBefore cloud.Group
}

// instancesIn returns the instances of a later read that the direct launch may have started.
func (l *directLaunch) instancesIn(read cloud.Group) []cloud.Instance {
	known := byID(l.groupBefore.Instances)
	return slices.DeleteFunc(slices.Clone(read.Instances), func(instance cloud.Instance) bool {
		_, old := known[instance.ID]
		return old || !instance.State.Live() || instance.Zone != l.Zone
	})
}

// staysWithinMax reports whether the group stays within a maximum if the rest of the direct launch is added to a read.
func (l *directLaunch) staysWithinMax(read cloud.Group, maximum int) bool {
	return read.Target+l.Count-len(l.instancesIn(read)) <= maximum
}

// directLaunchZones is empty if an increase must set the target instead of making direct launches. It needs the Store's lock.
func (e *entry) directLaunchZones(p *Pool, now time.Time) []string {
	// A new direct launch would add to an unconfirmed increase. Unless that one can be resent, Cloud.Increase must replace it.
	mustSetTarget := e.uncertainty(now).maybeAdded > 0 && e.directLaunchToResend(now) == nil
	if mustSetTarget || !e.mayLaunchDirectly(p) {
		return nil
	}
	return e.group.DirectLaunchZones
}

// mayLaunchDirectly reports whether nothing that is known of the group or its options rules out direct launches.
func (e *entry) mayLaunchDirectly(p *Pool) bool {
	// The autoscaler undoes a partial increase of a zero-or-max pool only if it sees failed orders.
	return len(e.group.DirectLaunchZones) > 0 && !p.IsZeroOrMax()
}

// namedZones returns those of the first n zones that are not empty.
func namedZones(zones []string, n int) []string {
	return slices.DeleteFunc(slices.Clone(zones[:max(0, min(len(zones), n))]), func(zone string) bool { return zone == "" })
}

// launchDirectly makes direct launches until the request is filled, or no zone is left to try. It first
// resends any unconfirmed one, whose instances would otherwise be added to the new ones.
func (s *Store) launchDirectly(ctx context.Context, e *entry, r *increaseRequest, directZones []string) error {
	var launchErr error
	for r.sendCtx.Err() == nil {
		var next *directLaunch
		var withinMax bool
		s.locked(func() {
			if next = e.directLaunchToResend(time.Now()); next == nil {
				next = &directLaunch{r.nextDirectLaunch(directZones, cloud.LiveByZone(e.group.Instances)), e.group}
			}
			withinMax = next.staysWithinMax(e.group, e.published.Max)
		})
		switch {
		case r.delta == 0:
			return nil
		case next.Count == 0:
			return cmp.Or(launchErr, ErrDirectLaunchFailed)
		case !withinMax:
			return fmt.Errorf("%w: a launch of %d instances could pass the pool's maximum; raise its max to allow that", ErrOutOfBounds, next.Count)
		}
		result, err := s.sendDirectLaunch(ctx, e, r, next)
		s.lockedAndPublish(func() { e.finishDirectLaunch(r, next, result, err, time.Now()) })
		if err != nil {
			return err
		}
		if result.Throttled {
			return fmt.Errorf("%w: %s: %s", cloud.ErrThrottled, result.Failure.Code, result.Failure.Message)
		}
		if failure := result.Failure; failure != nil {
			launchErr = fmt.Errorf("%w: %s in %s: %s", ErrDirectLaunchFailed, failure.Code, next.Zone, failure.Message)
		}
	}
	return r.sendCtx.Err()
}

// nextDirectLaunch takes the zones that were asked for first. It spreads the other instances as
// the group itself would: each goes to the emptiest zone that has not just failed.
func (r *increaseRequest) nextDirectLaunch(directZones []string, liveByZone map[string]int) cloud.DirectLaunchRequest {
	availableZones := slices.DeleteFunc(slices.Clone(directZones), r.failedZones.Has)
	var planned []string
	inAnyZone := r.delta
	for _, zone := range r.wantedZones[:min(len(r.wantedZones), r.delta)] {
		if slices.Contains(directZones, zone) {
			inAnyZone--
		}
		if slices.Contains(availableZones, zone) {
			planned = append(planned, zone)
			liveByZone[zone]++
		}
	}
	for ; inAnyZone > 0 && len(availableZones) > 0; inAnyZone-- {
		zone := slices.MinFunc(availableZones, func(a, b string) int { return cmp.Compare(liveByZone[a], liveByZone[b]) })
		planned = append(planned, zone)
		liveByZone[zone]++
	}
	if len(planned) == 0 {
		return cloud.DirectLaunchRequest{}
	}
	first := planned[0]
	inFirst := slices.DeleteFunc(planned, func(zone string) bool { return zone != first })
	return cloud.DirectLaunchRequest{Token: uuid.NewString(), Zone: first, Count: min(len(inFirst), cloud.MaxDirectLaunch)}
}

// sendDirectLaunch resends with the same token after a lost reply. Only a reply can show that a
// direct launch fell short, so a read confirms it only if it has all of the instances.
func (s *Store) sendDirectLaunch(ctx context.Context, e *entry, r *increaseRequest, launch *directLaunch) (result cloud.DirectLaunchResult, err error) {
	w := s.increaseWrite(e, r, launch.groupBefore.Target+launch.Count, func(ctx context.Context) (err error) {
		result, err = e.cloud().LaunchDirectly(ctx, launch.groupBefore, launch.DirectLaunchRequest)
		return err
	})
	showsTarget := w.shownBy
	w.shownBy = func(read cloud.Group) bool {
		result.Instances = launch.instancesIn(read)
		return len(result.Instances) == launch.Count && showsTarget(read)
	}
	// If the first call never arrived, a resend is a new direct launch, so it needs a read that shows room.
	w.mayResend = func(read *cloud.Group) (may bool) {
		s.locked(func() { may = r.sendCtx.Err() == nil && read != nil && launch.staysWithinMax(*read, e.published.Max) })
		return may
	}
	err = s.send(ctx, e, w)
	return result, err
}

// finishDirectLaunch records the outcome of one direct launch, and leaves the rest of the request in flight.
func (e *entry) finishDirectLaunch(r *increaseRequest, launch *directLaunch, result cloud.DirectLaunchResult, err error, now time.Time) {
	e.needsPublish = true
	if errors.Is(err, cloud.ErrOutcomeUnknown) {
		e.addUnconfirmedDirectLaunch(launch, errors.Is(err, cloud.ErrSafeToResend), now)
	}
	if errors.Is(err, cloud.ErrCannotLaunchDirectly) {
		e.group.DirectLaunchZones, e.orderState.directAllowed = nil, new(false)
	}
	if err != nil {
		return
	}
	e.orderState.directAllowed = new(true)
	e.dropUnconfirmedDirectLaunch(launch)
	if !result.Throttled {
		if result.Failure != nil {
			r.failedZones.Insert(launch.Zone)
		}
		e.orderState.recordDirectLaunch(launch.Zone, result.Failure != nil, now)
	}

	// Reads may have shown some instances of a resent direct launch. Only the unseen ones
	// are still missing from the believed target.
	var unseen []cloud.Instance
	for _, instance := range result.Instances {
		h, seen := e.history[instance.ID]
		if !seen {
			unseen = append(unseen, instance)
		}
		if seen && h.appearedAt.Before(r.began) {
			// The caller knew of this instance when it asked for more, so it fills none of the request.
			continue
		}
		r.delta, r.launchedDirectly = max(0, r.delta-1), r.launchedDirectly+1
		if i := slices.Index(r.wantedZones, launch.Zone); i >= 0 {
			r.wantedZones = slices.Delete(r.wantedZones, i, i+1)
		}
	}
	if len(unseen) > 0 {
		e.confirmDirectLaunch(unseen, now)
	}
	e.setInFlight(r.delta)
}
