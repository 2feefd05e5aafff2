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

// Where the cloud can launch synchronously, an increase is a series of launches, each
// into one zone and each a write of its own. The target rises only by the instances that
// exist, so no order is left to be cancelled.

// launchZones is empty if an increase must raise the target instead. It needs the Store's lock.
func (e *entry) launchZones(p *Pool, now time.Time) []string {
	// A launch would add to an unconfirmed increase, whereas Cloud.Increase replaces it.
	// And the autoscaler undoes a partial increase of a zero-or-max pool only if it sees failed orders.
	if len(e.group.LaunchZones) == 0 || e.uncertainty(now).maybeAdded > 0 || ptr.Deref(p.Options().ZeroOrMaxNodeScaling, false) {
		return nil
	}
	return e.group.LaunchZones
}

// namedZones returns those of the first n zones that are not empty.
func namedZones(zones []string, n int) []string {
	return slices.DeleteFunc(slices.Clone(zones[:max(0, min(len(zones), n))]), func(zone string) bool { return zone == "" })
}

// launchAll launches until the request is filled, or no zone is left to try.
func (s *Store) launchAll(ctx context.Context, e *entry, r *increaseRequest, zones []string) error {
	var soldOut error
	for r.wanted.Err() == nil {
		var g cloud.Group
		s.locked(func() { g = e.group })
		next := r.nextLaunch(zones, cloud.LiveByZone(g.Instances))
		if next.Count == 0 {
			if r.delta == 0 {
				return nil
			}
			return cmp.Or(soldOut, ErrSoldOut)
		}
		result, err := s.sendLaunch(ctx, e, r, g, next)
		s.update(func() { e.finishLaunch(r, next, result, err, time.Now()) })
		if err != nil {
			return err
		}
		if failure := result.Failure; failure != nil {
			soldOut = fmt.Errorf("%w: %s in %s: %s", ErrSoldOut, failure.Code, next.Zone, failure.Message)
		}
	}
	return r.wanted.Err()
}

// nextLaunch takes the zones that were asked for first. It spreads the other instances as
// the group itself would: each goes to the emptiest zone that has not just failed.
func (r *increaseRequest) nextLaunch(zones []string, sizes map[string]int) cloud.LaunchRequest {
	open := slices.DeleteFunc(slices.Clone(zones), r.soldOut.Has)
	var planned []string
	anywhere := r.delta
	for _, zone := range r.zones[:min(len(r.zones), r.delta)] {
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
func (s *Store) sendLaunch(ctx context.Context, e *entry, r *increaseRequest, g cloud.Group, launch cloud.LaunchRequest) (result cloud.LaunchResult, err error) {
	w := s.increaseWrite(e, r, g.Target+launch.Count, func(ctx context.Context) (err error) {
		result, err = e.cloud().Launch(ctx, g, launch)
		return err
	})
	showsTarget, known := w.shownBy, byID(g.Instances)
	w.shownBy = func(read cloud.Group) bool {
		result.Instances = slices.DeleteFunc(slices.Clone(read.Instances), func(instance cloud.Instance) bool {
			_, old := known[instance.ID]
			return old || !instance.State.Live() || instance.Zone != launch.Zone
		})
		return len(result.Instances) == launch.Count && showsTarget(read)
	}
	err = s.send(ctx, e, w)
	return result, err
}

// finishLaunch records the outcome of one launch, and leaves the rest of the request in flight.
func (e *entry) finishLaunch(r *increaseRequest, launch cloud.LaunchRequest, result cloud.LaunchResult, err error, now time.Time) {
	e.dirty = true
	if errors.Is(err, cloud.ErrOutcomeUnknown) {
		e.addUnconfirmed(launch.Count, nil, now)
	}
	if errors.Is(err, cloud.ErrCannotLaunch) {
		e.group.LaunchZones = nil
	}
	if err != nil {
		return
	}
	if result.Failure != nil {
		r.soldOut.Insert(launch.Zone)
	}
	e.launches.recordZone(launch.Zone, result.Failure != nil, now)
	for range result.Instances {
		if i := slices.Index(r.zones, launch.Zone); i >= 0 {
			r.zones = slices.Delete(r.zones, i, i+1)
		}
	}
	if n := len(result.Instances); n > 0 {
		r.delta, r.launched = max(0, r.delta-n), r.launched+n
		e.confirmLaunch(result.Instances, now)
		e.setInFlight(r.delta)
	}
}
