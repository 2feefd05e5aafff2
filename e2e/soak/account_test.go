package soak

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nodeweir/nodeweir/e2e/sim"
)

// The promises that an account checks.
var (
	errUnnamedDeath = errors.New("a machine died that nobody named")
	errOverGrown    = errors.New("the target rose by more than was asked for")
	errOverShrunk   = errors.New("the target fell by more than was asked for")
	errOutOfBounds  = errors.New("the target left its bounds")
)

// request is what is left of one call's leave to change a pool.
type request struct {
	add, cancel int
	named       []string

	// view is the earliest moment that nodeweir's reading for it may show.
	view time.Time
	// answered and lapses are zero while the call is under way.
	answered, lapses time.Time
}

// blindSpot is a change that nodeweir could not see, and by how much a write
// made in ignorance of it can be off in each direction.
type blindSpot struct {
	cause    string
	up, down int
	// lapses is zero while reads are stale.
	lapses time.Time
}

// account sets the changes to one pool against the requests for them.
type account struct {
	bounds sim.Spec
	// absolute is set where a write replaces the target rather than adds to it.
	absolute   bool
	providerID func(sim.Instance) string

	last       sim.Group
	requests   []*request
	blindSpots []*blindSpot
	// tally counts what nodeweir did, and each use of a documented window.
	tally map[string]int
}

func (a *account) rebase(group *sim.Group) {
	a.last = *group
	a.last.Instances = slices.Clone(group.Instances)
}

// settle explains all that has changed since the last call as nodeweir's doing.
func (a *account) settle(group *sim.Group, now time.Time) error {
	defer a.rebase(group)
	added, removed := group.Added-a.last.Added, group.Removed-a.last.Removed
	err := errors.Join(a.checkBounds(group.Target(), added, removed), a.settleGrowth(added), a.settleShrinkage(group, removed))

	lapsed := func(at time.Time) bool { return !at.IsZero() && now.After(at) }
	a.requests = slices.DeleteFunc(a.requests, func(r *request) bool { return lapsed(r.lapses) })
	a.blindSpots = slices.DeleteFunc(a.blindSpots, func(b *blindSpot) bool { return lapsed(b.lapses) })
	return err
}

func (a *account) checkBounds(target, added, removed int) error {
	beyond := max(min(added, target-a.bounds.Max), min(removed, a.bounds.Min-target))
	if beyond <= 0 {
		return nil
	}
	unseen := 0
	for _, b := range a.blindSpots {
		unseen += max(b.up, b.down)
	}
	if beyond > unseen {
		return fmt.Errorf("%w: %d is not in %d..%d", errOutOfBounds, target, a.bounds.Min, a.bounds.Max)
	}
	a.tally["window: out of bounds after "+a.blindSpots[0].cause]++
	return nil
}

func (a *account) settleGrowth(added int) error {
	for range added {
		if r := first(a.requests, func(r *request) bool { return r.add > 0 }); r != nil {
			r.add--
			a.tally["added"]++
		} else if b := first(a.blindSpots, func(b *blindSpot) bool { return a.absolute && b.up > 0 }); b != nil {
			b.up--
			a.tally["window: added after "+b.cause]++
		} else {
			return errOverGrown
		}
	}
	return nil
}

func (a *account) settleShrinkage(group *sim.Group, removed int) error {
	var unnamed []sim.Instance
	for _, instance := range a.departures(group) {
		id := a.providerID(instance)
		if first(a.requests, func(r *request) bool { return slices.Contains(r.named, id) }) != nil {
			a.tally["deleted by name"]++
			removed--
		} else if instance.Phase == sim.Running {
			unnamed = append(unnamed, instance)
		}
	}
	for _, victim := range unnamed {
		if !a.cancelledLate(group, victim) && !a.shrankBlindly("a machine ended") {
			return fmt.Errorf("%w: %s", errUnnamedDeath, victim.Name)
		}
	}
	for range removed - len(unnamed) {
		if r := first(a.requests, func(r *request) bool { return r.cancel > 0 }); r != nil {
			r.cancel--
			a.tally["orders cancelled"]++
		} else if !a.shrankBlindly("an order dropped") {
			return errOverShrunk
		}
	}
	return nil
}

// departures are the instances that have left the target, each in its last phase.
func (a *account) departures(group *sim.Group) []sim.Instance {
	var left []sim.Instance
	for _, instance := range a.last.Instances {
		if now := group.Find(instance.Name); instance.Phase == sim.Deleting || now != nil && now.Phase != sim.Deleting {
			continue
		}
		if slices.ContainsFunc(group.Launches, func(l sim.Launch) bool { return l.Instance == instance.Name && l.Failure == nil }) {
			instance.Phase = sim.Running
		}
		left = append(left, instance)
	}
	return left
}

// cancelledLate reports whether a machine died because a launch landed between
// the read and the write of a cancellation. Where orders are cancelled by name,
// only the machine that landed may die of it.
func (a *account) cancelledLate(group *sim.Group, victim sim.Instance) bool {
	r := first(a.requests, func(r *request) bool {
		return r.cancel > 0 && slices.ContainsFunc(group.Launches, func(l sim.Launch) bool {
			return l.Failure == nil && !l.At.Before(r.view) && (a.absolute || l.Instance == victim.Name)
		})
	})
	if r != nil {
		r.cancel--
		a.tally["window: a machine ended after a launch landed during a cancellation"]++
	}
	return r != nil
}

func (a *account) shrankBlindly(loss string) bool {
	b := first(a.blindSpots, func(b *blindSpot) bool { return a.absolute && b.down > 0 })
	if b != nil {
		b.down--
		a.tally["window: "+loss+" after "+b.cause]++
	}
	return b != nil
}

func first[T any](items []*T, match func(*T) bool) *T {
	if i := slices.IndexFunc(items, match); i >= 0 {
		return items[i]
	}
	return nil
}
