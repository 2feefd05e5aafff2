package pool

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// A cloud's reads lag behind its writes, and the reply to a write can be lost.
// Either could make the next write harmful: AWS takes an absolute size, so an
// increase from too low a figure terminates instances, and a repeated deletion
// can lower the target twice. So each pool keeps a list of its pending writes,
// much as a Kubernetes controller keeps expectations, and passes a read
// through correctRead before it updates the believed state.
//
// If the reply to a write is lost, Store.send reads the group until it shows the
// write, and meanwhile resends the write if it cannot take effect twice. Then:
//
//   - A write that a reply or a read has shown is confirmed. It is part of the
//     believed state, and overrides reads that predate it.
//   - Any other is unconfirmed. It is left out of the
//     believed state, but it may have been applied, so it adds to the uncertainty:
//     later writes must be safe whether or not it was. Another direct launch would
//     add to an unconfirmed one, so the next increase resends that with its token. If it
//     cannot, it sets an absolute size that covers it.
//
// Confirmed and unconfirmed writes both expire after maxReadLag. By then reads show
// what really happened.

// outcome is what is known of whether a write was applied.
type outcome int

const (
	// inFlight is an increase that is still being sent. The Pool's target includes
	// it, because the autoscaler may be told of success before the cloud replies.
	inFlight outcome = iota
	confirmed
	unconfirmed
)

// pendingWrite is a change to a group that reads may not show yet.
type pendingWrite struct {
	outcome outcome
	// finishedAt is when the write finished.
	finishedAt time.Time
	// fromTarget and toTarget are the target before and after the write.
	fromTarget, toTarget int
	// deleted are the instances that the write deletes by name.
	deleted []string
	// launched are the instances that a confirmed direct launch has started.
	launched []cloud.Instance
	// resendableLaunch is set for an unconfirmed direct launch that may be sent again.
	resendableLaunch *directLaunch

	// staleTargets are the targets that a read from before or during a confirmed
	// write may show. Groups carry no version, so only its content reveals a stale read.
	staleTargets []int
	// visibleAt is when a read first showed a confirmed write, or zero.
	visibleAt time.Time
}

func (w pendingWrite) raisesTarget() bool { return w.toTarget > w.fromTarget }

func (w pendingWrite) lowersTarget() bool { return w.toTarget < w.fromTarget }

// lowersTargetOnly reports whether the write lowers the target without naming an instance.
func (w pendingWrite) lowersTargetOnly() bool { return w.lowersTarget() && len(w.deleted) == 0 }

func (w pendingWrite) expired(now time.Time) bool {
	return w.outcome != inFlight && now.Sub(w.finishedAt) > maxReadLag
}

// pendingWrites are a pool's pending writes, oldest first.
type pendingWrites []pendingWrite

// believedState is the state that a group is believed to be in.
type believedState struct {
	// group is the last read, with the confirmed writes applied. Its Instances are
	// replaced and never modified, so a copy of it may be used without the Store's lock.
	group cloud.Group
	// lastReadStale reports that the last read lacked a confirmed write.
	lastReadStale bool
	// missingFromRead are the instances of group that the last read lacked, and that were kept
	// because its target was stale or they had just launched. They may well have left the group.
	missingFromRead sets.Set[string]
	// lastReadTarget is the target in the last read, believed or not.
	lastReadTarget int
	// lastTrustedTarget is the target from the last confirmed write or the last read
	// that was not stale, whichever came later.
	lastTrustedTarget int
}

// uncertainty bounds how far unconfirmed writes may have moved the real target from the believed one.
type uncertainty struct {
	// maybeAdded is how much higher the target may be. The next increase that sets the target adds
	// at least this much, up to the maximum. While it is above zero, an order is cancelled only
	// if it can be deleted by name.
	maybeAdded int
	// maybeTerminated are live instances that may each have lowered the target.
	// They are not deleted again, and count as deleted when the minimum is checked.
	maybeTerminated sets.Set[string]
	// maybeCancelled is how many orders may have left the target. The check of the minimum
	// before a deletion assumes that they have. A later cancellation does not, so that it can try them again.
	maybeCancelled int
}

// correctRead returns what to believe of a group after a read. It is pure: it modifies no
// argument and does not read the clock.
func correctRead(read cloud.Group, previous believedState, writes pendingWrites, now time.Time) believedState {
	writes = writes.unexpired(now)
	believed := believedState{group: read, lastReadTarget: read.Target, lastTrustedTarget: previous.lastTrustedTarget}
	if read.Orders() > 0 {
		// A read may show the target of a direct launch before it lists the instances.
		read.Instances, believed.missingFromRead = addMissing(slices.Clone(read.Instances), writes.justLaunchedDirectly(now))
	}
	// A read that still has a deleted instance in service is stale.
	believed.group.Instances, believed.lastReadStale = markDeleting(read.Instances, writes.deleted(confirmed))

	// Just after an increase, any lower target is suspect: it may be one that
	// someone else set just before the increase, and that no read had shown.
	last := writes.lastConfirmed()
	justRaised := last.raisesTarget() && now.Sub(last.finishedAt) < usualReadLag
	if writes.staleTargets(now).Has(read.Target) || justRaised && read.Target < believed.lastTrustedTarget {
		believed.lastReadStale = true
		// A stale target is ignored, except as far as live instances fill it. Say nodeweir lowered
		// the target from 5 to 4, and a read has 5 with five live instances that it did not delete.
		// Then someone has raised it again, and a write that started from 4 could terminate one.
		filledTarget := min(read.Target, believed.group.Live())
		believed.group.Target = max(believed.lastTrustedTarget, filledTarget)
		var kept sets.Set[string]
		believed.group.Instances, kept = addMissing(believed.group.Instances, previous.group.Instances)
		believed.missingFromRead = believed.missingFromRead.Union(kept)
	}
	if !believed.lastReadStale {
		believed.lastTrustedTarget = read.Target
	}
	return believed
}

// staleTargets returns the targets that mark a read as older than a confirmed write.
func (ws pendingWrites) staleTargets(now time.Time) sets.Set[int] {
	targets := sets.New[int]()
	for _, w := range ws {
		if w.outcome != confirmed || w.expired(now) {
			continue
		}
		// Soon after one read shows a write, all reads do.
		if w.visibleAt.IsZero() || now.Sub(w.visibleAt) <= usualReadLag {
			targets.Insert(w.staleTargets...)
		}
		targets.Delete(w.toTarget)
	}
	return targets
}

// uncertaintyOf adds up what the unconfirmed writes would do to a believed group.
func (ws pendingWrites) uncertaintyOf(g cloud.Group) uncertainty {
	// highestTarget is what the target would be by now, had the unconfirmed increases been applied.
	var highestTarget, cancelled int
	for _, w := range ws {
		switch {
		case w.outcome == unconfirmed && w.raisesTarget():
			highestTarget = max(highestTarget, w.toTarget)
		case w.outcome == unconfirmed && w.lowersTargetOnly():
			cancelled += w.fromTarget - w.toTarget
		case w.outcome == confirmed && w.lowersTarget():
			// This lowered the target whether or not an earlier increase was applied.
			highestTarget -= w.fromTarget - w.toTarget
		}
	}
	deleted, terminated := ws.deleted(unconfirmed), sets.New[string]()
	for _, instance := range g.Instances {
		switch {
		case !deleted.Has(instance.ID):
		case instance.State.Live():
			terminated.Insert(instance.ID)
		case instance.State == cloud.Ordered:
			cancelled++
		}
	}
	return uncertainty{maybeAdded: max(0, highestTarget-g.Target), maybeTerminated: terminated, maybeCancelled: min(cancelled, g.Orders())}
}

// showsIncrease reports whether a read proves that an increase with a lost reply
// has raised the group to a target.
//
// A high enough target is not always proof. If a deletion took the group from 5 to 4, and the
// increase is back to 5, a stale read from before the deletion says 5 too. So a read with such a
// target counts only if it also shows that deletion, or has enough live instances to fill the target.
func (ws pendingWrites) showsIncrease(read cloud.Group, target int, now time.Time) bool {
	if read.Target < target {
		return false
	}
	if !ws.staleTargets(now).Has(read.Target) || ws.lastConfirmed().isDeletionShownBy(read) {
		return true
	}
	read.Instances, _ = markDeleting(read.Instances, ws.deleted(confirmed))
	return read.Live() >= target
}

// isDeletionShownBy reports whether the write did nothing but delete named instances, and the read shows them all gone.
func (w pendingWrite) isDeletionShownBy(read cloud.Group) bool {
	onlyDeleted := len(w.deleted) > 0 && len(w.deleted) == w.fromTarget-w.toTarget
	return onlyDeleted && idsCountingTowardsTarget(read, w.deleted).Len() == 0
}

// maybeLoweredSince reports whether an unconfirmed write may have lowered the target since a time.
func (ws pendingWrites) maybeLoweredSince(t time.Time) bool {
	return slices.ContainsFunc(ws, func(w pendingWrite) bool {
		return w.outcome == unconfirmed && w.lowersTarget() && !w.finishedAt.Before(t)
	})
}

// inFlightDelta is the size of the increase that is being sent, or zero.
func (ws pendingWrites) inFlightDelta() int {
	if i := slices.IndexFunc(ws, func(w pendingWrite) bool { return w.outcome == inFlight }); i >= 0 {
		return ws[i].toTarget - ws[i].fromTarget
	}
	return 0
}

// lastConfirmed is the zero value if no write is confirmed.
func (ws pendingWrites) lastConfirmed() pendingWrite {
	for _, w := range slices.Backward(ws) {
		if w.outcome == confirmed {
			return w
		}
	}
	return pendingWrite{}
}

func (ws pendingWrites) deleted(o outcome) sets.Set[string] {
	ids := sets.New[string]()
	for _, w := range ws {
		if w.outcome == o {
			ids.Insert(w.deleted...)
		}
	}
	return ids
}

func (ws pendingWrites) justLaunchedDirectly(now time.Time) (instances []cloud.Instance) {
	for _, w := range ws {
		if now.Sub(w.finishedAt) < usualReadLag {
			instances = append(instances, w.launched...)
		}
	}
	return instances
}

func (ws pendingWrites) unexpired(now time.Time) pendingWrites {
	return ws.without(func(w pendingWrite) bool { return w.expired(now) })
}

func (ws pendingWrites) without(drop func(pendingWrite) bool) pendingWrites {
	return slices.DeleteFunc(slices.Clone(ws), drop)
}

// groupState is a group's believed state and its pending writes. Once the entry
// is made, only the methods below change the writes, the target and the instances.
type groupState struct {
	believedState
	writes pendingWrites
}

// applyRead takes in a read of the group.
func (s *groupState) applyRead(read cloud.Group, now time.Time) {
	s.believedState = correctRead(read, s.believedState, s.writes, now)
	s.writes = s.writes.unexpired(now)
	for i, w := range s.writes {
		if w.outcome == confirmed && w.visibleAt.IsZero() && !s.lastReadStale {
			s.writes[i].visibleAt = now
		}
	}
	s.dropCoveredIncreases(now)
}

// uncertainty returns the uncertainty as it is now, since writes expire between reads.
func (s *groupState) uncertainty(now time.Time) uncertainty {
	return s.writes.unexpired(now).uncertaintyOf(s.group)
}

// setInFlight records the size of the increase that is being sent. Zero means none.
func (s *groupState) setInFlight(delta int) {
	s.writes = s.writes.without(func(w pendingWrite) bool { return w.outcome == inFlight })
	if delta > 0 {
		s.writes = append(s.writes, pendingWrite{outcome: inFlight, fromTarget: s.group.Target, toTarget: s.group.Target + delta})
	}
}

// addConfirmed records a write that moved the target by delta and deleted the
// instances. interimTargets are any other targets that it may have set on the way.
func (s *groupState) addConfirmed(delta int, deleted []string, now time.Time, interimTargets ...int) {
	w := pendingWrite{outcome: confirmed, finishedAt: now, fromTarget: s.group.Target, toTarget: s.group.Target + delta, deleted: deleted}
	// The last read's target counts even if it was judged stale. Someone else may really
	// have set it, and then lagging reads may still show it.
	w.staleTargets = append([]int{w.fromTarget, s.lastReadTarget}, interimTargets...)
	for i := range deleted {
		// A cloud may delete them one by one, and a read may show any step.
		w.staleTargets = append(w.staleTargets, max(w.fromTarget-i, w.toTarget))
	}
	s.writes = append(s.writes, w)

	s.group.Target, s.lastTrustedTarget, s.group.InstancesChanging = w.toTarget, w.toTarget, true
	s.group.Instances, _ = markDeleting(s.group.Instances, sets.New(deleted...))
	s.dropCoveredIncreases(now)
}

// addConfirmedDirectLaunch records a direct launch, which started the instances and raised the target once for each.
func (s *groupState) addConfirmedDirectLaunch(instances []cloud.Instance, now time.Time) {
	// A read may show any step, as with a deletion.
	var interimTargets []int
	for i := range instances {
		interimTargets = append(interimTargets, s.group.Target+i)
	}
	s.setInFlight(0)
	s.addConfirmed(len(instances), nil /* deleted */, now, interimTargets...)
	s.writes[len(s.writes)-1].launched = instances
	s.group.Instances, _ = addMissing(s.group.Instances, instances)
}

// addUnconfirmed records a write that may have moved the target by delta and deleted the instances.
func (s *groupState) addUnconfirmed(delta int, deleted []string, now time.Time) {
	s.writes = append(s.writes, pendingWrite{outcome: unconfirmed, finishedAt: now, fromTarget: s.group.Target, toTarget: s.group.Target + delta, deleted: deleted})
}

// addUnconfirmedDirectLaunch is addUnconfirmed for a direct launch.
func (s *groupState) addUnconfirmedDirectLaunch(launch *directLaunch, safeToResend bool, now time.Time) {
	s.dropUnconfirmedDirectLaunch(launch)
	s.addUnconfirmed(launch.Count, nil /* deleted */, now)
	if safeToResend {
		s.writes[len(s.writes)-1].resendableLaunch = launch
	}
}

// dropUnconfirmedDirectLaunch forgets an earlier attempt at a direct launch.
func (s *groupState) dropUnconfirmedDirectLaunch(launch *directLaunch) {
	s.writes = s.writes.without(func(w pendingWrite) bool { return w.resendableLaunch == launch })
}

// directLaunchToResend returns the last unconfirmed increase, if that is a direct launch that can be sent again.
func (s *groupState) directLaunchToResend(now time.Time) *directLaunch {
	for _, w := range slices.Backward(s.writes) {
		if w.outcome != unconfirmed || !w.raisesTarget() || w.expired(now) {
			continue
		}
		if w.resendableLaunch == nil || !slices.Contains(s.group.DirectLaunchZones, w.resendableLaunch.Zone) {
			return nil
		}
		return w.resendableLaunch
	}
	return nil
}

// dropCoveredIncreases forgets the unconfirmed increases once the target is as
// high as they would have left it, since it no longer matters whether they were applied.
func (s *groupState) dropCoveredIncreases(now time.Time) {
	isIncrease := func(w pendingWrite) bool { return w.outcome == unconfirmed && w.raisesTarget() }
	if slices.ContainsFunc(s.writes, isIncrease) && s.uncertainty(now).maybeAdded == 0 {
		s.writes = s.writes.without(isIncrease)
	}
}
