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

// disbelief is how long nodeweir may take a true target for a stale one, after
// the longest spell of stale reads.
const disbelief = 2*time.Minute + round

// blindSpot is a reason why nodeweir may have the target wrong, and by how much.
type blindSpot struct {
	cause string
	size  int
	since time.Time
}

// account sets each write to one pool against the requests that it may serve,
// and against the read that it rests on.
type account struct {
	bounds sim.Spec
	// count notes what nodeweir did, and each use of a window.
	count func(what string, n int)

	requests   requests
	blindSpots []blindSpot
	// unconfirmed is the size of an increase that met a 5xx. The next goes as high.
	unconfirmed int
	// unanswered is set if the last write was an increase whose reply was lost.
	unanswered bool
	// deleted are the instances that nodeweir has ended since it last started.
	deleted map[string]bool
}

func (a *account) judge(w sim.Write) error {
	if w.Effect == sim.Fail {
		a.unconfirmed = max(a.unconfirmed, a.requests.largestIncrease())
		return nil
	}
	a.blindSpots = slices.DeleteFunc(a.blindSpots, func(b blindSpot) bool { return time.Since(b.since) > disbelief })
	err := errors.Join(a.judgeBounds(w), a.judgeChange(w))
	if w.Absolute {
		// Whatever nodeweir took the target for, it has now made it so.
		a.blindSpots = slices.DeleteFunc(a.blindSpots, func(b blindSpot) bool { return b.since.Before(w.Seen.AsOf()) })
	}
	a.unanswered = w.Effect == sim.LoseReply && w.Rise() > 0
	if w.Effect == sim.LoseReply && w.Hidden {
		a.blind("a lost reply during stale reads", -w.Rise())
	}
	return err
}

func (a *account) blind(cause string, size int) {
	if size > 0 {
		a.blindSpots = append(a.blindSpots, blindSpot{cause, size, time.Now()})
	}
}

// excuse reports whether the blind spots explain being off by n, and counts it if so.
func (a *account) excuse(what string, n int) bool {
	if n <= 0 {
		return true
	}
	for _, b := range slices.Backward(a.blindSpots) {
		if n -= b.size; n <= 0 {
			a.count("window: "+what+" after "+b.cause, 1)
			return true
		}
	}
	return false
}

func (a *account) judgeBounds(w sim.Write) error {
	target := w.After.Target()
	beyond := max(min(w.Rise(), target-a.bounds.Max), min(-w.Rise(), a.bounds.Min-target))
	if beyond > 0 && !a.excuse("out of bounds", max(target-a.bounds.Max, a.bounds.Min-target)) {
		return fmt.Errorf("%w: %d is not in %d..%d", errOutOfBounds, target, a.bounds.Min, a.bounds.Max)
	}
	return nil
}

func (a *account) judgeChange(w sim.Write) error {
	switch {
	case w.Absolute && len(a.blindSpots) > 0:
		return a.judgeBlindResize(w)
	case w.Rise() > 0:
		return a.judgeIncrease(w)
	case w.Absolute && w.Rise() < 0:
		return a.judgeCancellation(w)
	}
	var faults error
	for _, name := range w.Named {
		faults = errors.Join(faults, a.judgeDeletion(w, name))
	}
	return faults
}

func (a *account) judgeIncrease(w sim.Write) error {
	if w.Absolute && w.After.Target() <= w.Before.Count(sim.Running) {
		a.count("raised to keep machines", 1)
		return nil
	}
	asked := a.requests.increases(w.Rise())
	if w.Rise() <= a.unconfirmed {
		asked = a.requests.increases(1)
	}
	a.unconfirmed = 0
	if !asked.cover(1) {
		return errOverGrown
	}
	a.count("increases", 1)
	return nil
}

// judgeCancellation lets a target be lowered only from its true figure, and
// only into a gap that the last read showed.
func (a *account) judgeCancellation(w sim.Write) error {
	n := -w.Rise()
	if w.Seen.Target() != w.Before.Target() || n > w.Seen.Count(sim.Ordered) || !a.requests.cancellations().cover(n) {
		return overShrunk(w)
	}
	a.count("orders cancelled", n)
	a.count("window: a machine ended after a launch landed during a cancellation", machinesLost(w))
	if w.Hidden {
		// A stale read now shows the old target filled, just as if someone had put it back.
		a.blind("a launch that landed during a cancellation", machinesLost(w))
	}
	return nil
}

// judgeBlindResize uses up no permit, since the write's direction no longer
// tells an increase from a cancellation.
func (a *account) judgeBlindResize(w sim.Write) error {
	mayAdd := a.requests.largestIncrease()
	if mayAdd > 0 {
		mayAdd = max(mayAdd, a.unconfirmed)
	}
	mayCancel := min(len(a.requests.cancellations().permits()), w.Seen.Count(sim.Ordered))
	if w.After.Target() > w.Before.Count(sim.Running) && !a.excuse("too many added", w.Rise()-mayAdd) {
		return errOverGrown
	}
	if !a.excuse("too many removed", -w.Rise()-mayCancel) {
		return overShrunk(w)
	}
	a.count("resizes in a blind spot", 1)
	a.count("window: a machine ended in a blind spot", machinesLost(w))
	return nil
}

// machinesLost counts the machines that a lowered target leaves the cloud to end.
func machinesLost(w sim.Write) int { return max(0, -w.Rise()-w.Before.Count(sim.Ordered)) }

func overShrunk(w sim.Write) error {
	if machinesLost(w) > 0 {
		return errUnnamedDeath
	}
	return errOverShrunk
}

func (a *account) judgeDeletion(w sim.Write, name string) error {
	defer func() { a.deleted[name] = true }()
	switch seen, was := phase(w.Seen, name), phase(w.Before, name); {
	case was == sim.Deleting:
		return a.judgeSecondDeletion(w, name)
	case a.requests.name(name):
		a.count("deleted by name", 1)
		if seen == sim.Ordered && was == sim.Running {
			a.count("deleted by name, having launched since the read", 1)
		}
	case seen == sim.Ordered && a.requests.cancellations().cover(1):
		a.count("orders cancelled", 1)
		if was == sim.Running {
			a.count("window: an unnamed machine launched as its order was cancelled", 1)
		}
	case was == sim.Running:
		return fmt.Errorf("%w: %s", errUnnamedDeath, name)
	default:
		return fmt.Errorf("%w: %s", errOverShrunk, name)
	}
	return nil
}

// judgeSecondDeletion is for an instance that was already going. AWS lowers the
// target again. Compute Engine passes it over.
func (a *account) judgeSecondDeletion(w sim.Write, name string) error {
	unaware := !a.deleted[name] && phase(w.Seen, name) != sim.Deleting
	switch passedOver := -w.Rise() < len(w.Named); {
	case passedOver:
	case unaware && a.requests.name(name):
		a.count("window: deleted an instance that had begun to leave", 1)
	default:
		return fmt.Errorf("%w: %s was already going", overShrunk(w), name)
	}
	return nil
}

// phase takes an instance that is gone for one that is going.
func phase(group sim.Group, name string) sim.Phase {
	if instance := group.Find(name); instance != nil {
		return instance.Phase
	}
	return sim.Deleting
}
