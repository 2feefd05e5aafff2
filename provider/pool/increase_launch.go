package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
	"k8s.io/utils/ptr"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// Where the cloud has direct launches, an increase is a series of launches, each
// into one zone and each a write of its own. The target rises only by the instances that
// exist, so no order is left to be cancelled.

// directLaunch has the arguments of a call to Cloud.Launch, which a resend must repeat.
type directLaunch struct {
	cloud.LaunchRequest
	before cloud.Group
}

// instancesIn returns the instances of a later read that the direct launch may have started.
func (l *directLaunch) instancesIn(read cloud.Group) []cloud.Instance {
	known := byID(l.before.Instances)
	return slices.DeleteFunc(slices.Clone(read.Instances), func(instance cloud.Instance) bool {
		_, old := known[instance.ID]
		return old || !instance.State.Live() || instance.Zone != l.Zone
	})
}

// fits reports whether the group stays within a maximum if the rest of the direct launch is added to a read.
func (l *directLaunch) fits(read cloud.Group, maximum int) bool {
	return read.Target+l.Count-len(l.instancesIn(read)) <= maximum
}

// launchZones is empty if an increase must set the size instead of making direct launches. It needs the Store's lock.
func (e *entry) launchZones(p *Pool, now time.Time) []string {
	// A new direct launch would add to an unconfirmed increase. Unless a resend can settle that, Cloud.Increase must replace it.
	mustReplace := e.uncertainty(now).maybeAdded > 0 && e.directLaunchToResend(now) == nil
	if mustReplace || !e.mayLaunchDirectly(p) {
		return nil
	}
	return e.group.LaunchZones
}

// mayLaunchDirectly reports whether nothing that is known of the group or its options rules out direct launches.
func (e *entry) mayLaunchDirectly(p *Pool) bool {
	// The autoscaler undoes a partial increase of a zero-or-max pool only if it sees failed orders.
	return len(e.group.LaunchZones) > 0 && !ptr.Deref(p.Options().ZeroOrMaxNodeScaling, false)
}

// namedZones returns those of the first n zones that are not empty.
func namedZones(zones []string, n int) []string {
	return slices.DeleteFunc(slices.Clone(zones[:max(0, min(len(zones), n))]), func(zone string) bool { return zone == "" })
}

// launchAll makes direct launches until the request is filled, or no zone is left to try. It starts with
// an unconfirmed one, whose instances may yet come on top of any other write.
func (s *Store) launchAll(ctx context.Context, e *entry, r *increaseRequest, zones []string) error {
	var soldOut error
	for r.sendCtx.Err() == nil {
		var next *directLaunch
		var fits bool
		s.locked(func() {
			if next = e.directLaunchToResend(time.Now()); next == nil {
				next = &directLaunch{r.nextLaunch(zones, cloud.LiveByZone(e.group.Instances)), e.group}
			}
			fits = next.fits(e.group, e.pool.Max)
		})
		switch {
		case r.delta == 0:
			return nil
		case next.Count == 0:
			return cmp.Or(soldOut, ErrSoldOut)
		case !fits:
			return fmt.Errorf("%w: a launch of %d instances could pass the pool's maximum; raise its max to allow that", ErrOutOfBounds, next.Count)
		}
		result, err := s.sendLaunch(ctx, e, r, next)
		s.lockedAndPublish(func() { e.finishLaunch(r, next, result, err, time.Now()) })
		if err != nil {
			return err
		}
		if result.Throttled {
			return fmt.Errorf("%w: %s: %s", cloud.ErrThrottled, result.Failure.Code, result.Failure.Message)
		}
		if failure := result.Failure; failure != nil {
			soldOut = fmt.Errorf("%w: %s in %s: %s", ErrSoldOut, failure.Code, next.Zone, failure.Message)
		}
	}
	return r.sendCtx.Err()
}

// nextLaunch takes the zones that were asked for first. It spreads the other instances as
// the group itself would: each goes to the emptiest zone that has not just failed.
func (r *increaseRequest) nextLaunch(zones []string, sizes map[string]int) cloud.LaunchRequest {
	open := slices.DeleteFunc(slices.Clone(zones), r.soldOut.Has)
	var planned []string
	anywhere := r.delta
	for _, zone := range r.wantedZones[:min(len(r.wantedZones), r.delta)] {
		if slices.Contains(zones, zone) {
			anywhere--
		}
		if slices.Contains(open, zone) {
			planned = append(planned, zone)
			sizes[zone]++
		}
	}
	for ; anywhere > 0 && len(open) > 0; anywhere-- {
		zone := slices.MinFunc(open, func(a, b string) int { return cmp.Compare(sizes[a], sizes[b]) })
		planned = append(planned, zone)
		sizes[zone]++
	}
	if len(planned) == 0 {
		return cloud.LaunchRequest{}
	}
	first := planned[0]
	inFirst := slices.DeleteFunc(planned, func(zone string) bool { return zone != first })
	return cloud.LaunchRequest{Token: uuid.NewString(), Zone: first, Count: min(len(inFirst), cloud.MaxLaunch)}
}

// sendLaunch resends with the same token after a lost reply. Only a reply can show that a
// launch fell short, so a read settles it only if it has all of the instances.
func (s *Store) sendLaunch(ctx context.Context, e *entry, r *increaseRequest, launch *directLaunch) (result cloud.LaunchResult, err error) {
	w := s.increaseWrite(e, r, launch.before.Target+launch.Count, func(ctx context.Context) (err error) {
		result, err = e.cloud().Launch(ctx, launch.before, launch.LaunchRequest)
		return err
	})
	showsTarget := w.shownBy
	w.shownBy = func(read cloud.Group) bool {
		result.Instances = launch.instancesIn(read)
		return len(result.Instances) == launch.Count && showsTarget(read)
	}
	// If the first call never arrived, a resend is a new direct launch.
	w.mayResend = func(read *cloud.Group) (may bool) {
		s.locked(func() { may = r.sendCtx.Err() == nil && read != nil && launch.fits(*read, e.pool.Max) })
		return may
	}
	err = s.send(ctx, e, w)
	return result, err
}

// finishLaunch records the outcome of one direct launch, and leaves the rest of the request in flight.
func (e *entry) finishLaunch(r *increaseRequest, launch *directLaunch, result cloud.LaunchResult, err error, now time.Time) {
	e.dirty = true
	if errors.Is(err, cloud.ErrOutcomeUnknown) {
		e.addUnconfirmedDirectLaunch(launch, errors.Is(err, cloud.ErrRepeatable), now)
	}
	if errors.Is(err, cloud.ErrCannotLaunchDirectly) {
		e.group.LaunchZones, e.launches.direct = nil, new(false)
	}
	if err != nil {
		return
	}
	e.launches.direct = new(true)
	e.dropUnconfirmedDirectLaunch(launch)
	if !result.Throttled {
		if result.Failure != nil {
			r.soldOut.Insert(launch.Zone)
		}
		e.launches.recordZone(launch.Zone, result.Failure != nil, now)
	}

	// Reads may have shown some instances of a resent direct launch. Those are in the
	// target already, and the caller has counted the ones that it could see.
	var unseen []cloud.Instance
	for _, instance := range result.Instances {
		if h, seen := e.history[instance.ID]; !seen {
			unseen = append(unseen, instance)
		} else if h.appeared.Before(r.began) {
			continue
		}
		r.delta, r.launched = max(0, r.delta-1), r.launched+1
		if i := slices.Index(r.wantedZones, launch.Zone); i >= 0 {
			r.wantedZones = slices.Delete(r.wantedZones, i, i+1)
		}
	}
	if len(unseen) > 0 {
		e.confirmDirectLaunch(unseen, now)
	}
	e.setInFlight(r.delta)
}
