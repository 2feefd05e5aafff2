package soak

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nodeweir/nodeweir/e2e/sim"
)

// Each of these errors is the violation of one invariant.
var (
	errUnrequestedTermination = errors.New("an instance was terminated that no request named, and that was not drained")
	errOverGrown              = errors.New("the target rose by more than was asked for")
	errOverShrunk             = errors.New("the target fell by more than was asked for")
	errOutOfBounds            = errors.New("the target left its bounds")
	errRiskyCancellation      = errors.New("the target was lowered to cancel an order, in a pool that launches directly")
)

// uncertaintyTTL is how long nodeweir may mistake a true target size for a stale one, after the
// longest period of stale reads.
const uncertaintyTTL = 2*time.Minute + round

// uncertainty is a reason why nodeweir cannot know the true target size, and how far off it may
// be.
type uncertainty struct {
	cause string
	size  int
	since time.Time
}

// poolChecker checks each write to one pool against the requests that it may serve, and against
// the read that it was based on.
type poolChecker struct {
	bounds sim.Spec
	// launchesDirectly is set if the pool must abandon its orders, and so has no cancellation to lose an instance to.
	launchesDirectly bool
	// count records what nodeweir did, and each known race that was tolerated.
	count func(what string, n int)

	requests      requests
	uncertainties []uncertainty
	// unconfirmed is the size of an increase that got a 5xx. The next increase may be as large.
	unconfirmed int
	// unanswered is set if the last write was an increase whose reply was lost.
	unanswered bool
	// deleted are the instances that nodeweir has terminated since it last started.
	deleted map[string]bool
	// launched is when each instance of a direct launch began. nodeweir knows it before any read does.
	launched map[string]time.Time
	// drained reports whether nodeweir had drained an instance by the time of the write.
	drained func(instance string) bool
}

func (p *poolChecker) check(w sim.Write) error {
	if w.Effect == sim.Fail {
		p.unconfirmed = max(p.unconfirmed, p.requests.largestIncrease())
		return nil
	}
	p.uncertainties = slices.DeleteFunc(p.uncertainties, func(u uncertainty) bool { return time.Since(u.since) > uncertaintyTTL })
	err := errors.Join(p.checkBounds(w), p.checkChange(w))
	if w.Absolute {
		// After an absolute write, the target size is what nodeweir believes it to be.
		p.uncertainties = slices.DeleteFunc(p.uncertainties, func(u uncertainty) bool { return u.since.Before(w.Seen.AsOf()) })
	}
	for _, instance := range w.After.Instances {
		if w.Zone != "" && w.Before.Find(instance.Name) == nil {
			p.launched[instance.Name] = time.Now()
		}
	}
	p.unanswered = w.Effect == sim.LoseReply && w.Rise() > 0
	if w.Effect == sim.LoseReply && w.Hidden {
		p.addUncertainty("a lost reply during stale reads", -w.Rise())
	}
	return err
}

func (p *poolChecker) addUncertainty(cause string, size int) {
	if size > 0 {
		p.uncertainties = append(p.uncertainties, uncertainty{cause, size, time.Now()})
	}
}

// withinUncertainty reports whether the uncertainties explain an error of n instances. If they do,
// it counts a known race.
func (p *poolChecker) withinUncertainty(what string, n int) bool {
	if n <= 0 {
		return true
	}
	for _, u := range slices.Backward(p.uncertainties) {
		if n -= u.size; n <= 0 {
			p.count("known race: "+what+" after "+u.cause, 1)
			return true
		}
	}
	return false
}

func (p *poolChecker) checkBounds(w sim.Write) error {
	target := w.After.Target()
	beyond := max(min(w.Rise(), target-p.bounds.Max), min(-w.Rise(), p.bounds.Min-target))
	if beyond > 0 && !p.withinUncertainty("out of bounds", max(target-p.bounds.Max, p.bounds.Min-target)) {
		return fmt.Errorf("%w: %d is not in %d..%d", errOutOfBounds, target, p.bounds.Min, p.bounds.Max)
	}
	return nil
}

func (p *poolChecker) checkChange(w sim.Write) error {
	switch {
	case p.launchesDirectly && w.Absolute && w.Rise() < 0 && !p.mayBeIncrease():
		return fmt.Errorf("%w, which terminated %d instances", errRiskyCancellation, instancesLost(w))
	case w.Absolute && len(p.uncertainties) > 0:
		return p.checkUncertainResize(w)
	case w.Rise() > 0 && w.Zone != "" && len(p.bounds.Zones) > 1:
		if !p.requests.coverLaunches(w.Rise()) {
			return errOverGrown
		}
		p.count("launches in one of several zones", 1)
	case w.Rise() > 0:
		return p.checkIncrease(w)
	case w.Absolute && w.Rise() < 0:
		return p.checkCancellation(w)
	}
	var errs error
	for _, name := range w.Named {
		errs = errors.Join(errs, p.checkDeletion(w, name))
	}
	return errs
}

// mayBeIncrease reports whether a write that lowered the target can be an increase from too low a
// figure. If a cancellation is open too, only nodeweir's log can tell; see wantNoCancellation.
func (p *poolChecker) mayBeIncrease() bool {
	return len(p.uncertainties) > 0 && p.requests.largestIncrease() > 0
}

func (p *poolChecker) checkIncrease(w sim.Write) error {
	if w.Absolute && w.After.Target() <= w.Before.Count(sim.Running) {
		p.count("raised to keep instances", 1)
		return nil
	}
	asked := p.requests.increases(w.Rise())
	if w.Rise() <= p.unconfirmed {
		asked = p.requests.increases(1)
	}
	p.unconfirmed = 0
	if !asked.cover(1) {
		return errOverGrown
	}
	p.count("increases", 1)
	if w.Zone != "" {
		p.count("increases that were launches", 1)
	}
	return nil
}

// checkCancellation allows a target size to be lowered only from its true value, and only by
// instances that the last read showed as not yet launched.
func (p *poolChecker) checkCancellation(w sim.Write) error {
	n := -w.Rise()
	if w.Seen.Target() != w.Before.Target() || n > w.Seen.Count(sim.Ordered) || !p.requests.cancellations().cover(n) {
		return overShrunk(w)
	}
	p.count("orders cancelled", n)
	p.count("known race: an instance was terminated after a launch landed during a cancellation", instancesLost(w))
	if w.Hidden {
		// A stale read now shows the old target filled, just as if someone had put it back.
		p.addUncertainty("a launch that landed during a cancellation", instancesLost(w))
	}
	return nil
}

// checkUncertainResize uses up no permit, because the direction of the write no longer
// distinguishes an increase from a cancellation.
func (p *poolChecker) checkUncertainResize(w sim.Write) error {
	mayAdd := p.requests.largestIncrease()
	if mayAdd > 0 {
		mayAdd = max(mayAdd, p.unconfirmed)
	}
	mayCancel := min(len(p.requests.cancellations().permits()), w.Seen.Count(sim.Ordered))
	if w.After.Target() > w.Before.Count(sim.Running) && !p.withinUncertainty("too many added", w.Rise()-mayAdd) {
		return errOverGrown
	}
	if !p.withinUncertainty("too many removed", -w.Rise()-mayCancel) {
		return overShrunk(w)
	}
	p.count("resizes with an uncertain target", 1)
	p.count("known race: an instance was terminated while the target was uncertain", instancesLost(w))
	return nil
}

// instancesLost counts the running instances that the cloud terminates to meet a lowered target.
func instancesLost(w sim.Write) int { return max(0, -w.Rise()-w.Before.Count(sim.Ordered)) }

func overShrunk(w sim.Write) error {
	if instancesLost(w) > 0 {
		return errUnrequestedTermination
	}
	return errOverShrunk
}

func (p *poolChecker) checkDeletion(w sim.Write, name string) error {
	defer func() { p.deleted[name] = true }()
	switch seen, was := phase(w.Seen, name), phase(w.Before, name); {
	case was == sim.Deleting:
		return p.checkSecondDeletion(w, name)
	case p.requests.name(name):
		p.count("deleted by name", 1)
		if seen == sim.Ordered && was == sim.Running {
			p.count("deleted by name, having launched since the read", 1)
		}
	case p.drained(name):
		p.count("deleted after a drain", 1)
	case seen == sim.Ordered && p.requests.cancellations().cover(1):
		p.count("orders cancelled", 1)
		if was == sim.Running {
			p.count("known race: an unnamed instance launched as its order was cancelled", 1)
		}
	case was == sim.Running:
		return fmt.Errorf("%w: %s", errUnrequestedTermination, name)
	default:
		return fmt.Errorf("%w: %s", errOverShrunk, name)
	}
	return nil
}

// checkSecondDeletion checks the deletion of an instance that was already terminating. AWS lowers
// the target size again, whereas Compute Engine ignores the deletion.
func (p *poolChecker) checkSecondDeletion(w sim.Write, name string) error {
	// A read from before an instance's launch lacks it, but does not show that it has left.
	unaware := !p.deleted[name] && (phase(w.Seen, name) != sim.Deleting || w.Seen.Find(name) == nil && p.launched[name].After(w.Seen.AsOf()))
	switch ignored := -w.Rise() < len(w.Named); {
	case ignored:
	case unaware && (p.requests.name(name) || p.drained(name)):
		p.count("known race: deleted an instance that had begun to leave", 1)
	default:
		return fmt.Errorf("%w: %s was already terminating", overShrunk(w), name)
	}
	return nil
}

// phase treats an instance that no longer exists as one that is being deleted.
func phase(group sim.Group, name string) sim.Phase {
	if instance := group.Find(name); instance != nil {
		return instance.Phase
	}
	return sim.Deleting
}
