package pool

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// termination tracks what has become of the instances of one batch.
//
// That an instance has left the group does not mean that the target has fallen: while reads
// lagged, the cloud may have replaced it, or an earlier cancellation removed it.
// If the believed target were lowered for such an instance, a later increase could pass the maximum.
type termination struct {
	ids []string
	// before is the believedState that the batch was checked against.
	before believedState

	// remaining are the instances that may still be in the group. Only they are sent again.
	remaining sets.Set[string]
	// needReadToConfirm are the remaining instances, plus those that a reply called already gone.
	// Those are not sent again, but only a read shows whether they lowered the target.
	needReadToConfirm sets.Set[string]
	// targetLoweredBy is how far the target is known to have fallen.
	targetLoweredBy int
}

// terminate deletes instances of a pool that has just been read. With an error it
// returns those that may remain. It needs the write lock.
func (s *Store) terminate(ctx context.Context, e *entry, ids []string, noCallerGaveUp func() bool) (remaining sets.Set[string], err error) {
	if len(ids) == 0 {
		return nil, nil
	}
	t := termination{ids: ids}
	s.locked(func() { t.before = e.believedState })
	t.remaining = idsCountingTowardsTarget(t.before.group, ids)
	t.needReadToConfirm = t.remaining.Clone()

	err = s.send(ctx, e, cloudWrite{
		call: func(ctx context.Context) error {
			err := e.cloud().Delete(ctx, t.before.group, sets.List(t.remaining), noCallerGaveUp)
			t.noteReply(err)
			return err
		},
		shownBy: t.noteRead,
		mayResend: func(read *cloud.Group) bool {
			// An order that was to be deleted is kept once it has become a live instance.
			return t.remaining.Len() > 0 && noCallerGaveUp() && read != nil && idsLaunchedBetween(t.before.group, *read).Intersection(t.remaining).Len() == 0
		},
	})
	if err != nil {
		// Even a call that failed may have deleted some of the instances.
		if read, err := e.readGroup(ctx); err == nil {
			t.noteRead(read)
		}
	}
	if t.remaining.Len() == 0 {
		err = nil
	}

	removed := slices.DeleteFunc(slices.Clone(ids), t.remaining.Has)
	s.lockedAndPublish(func() { e.finishTermination(t, removed, err, time.Now()) })
	if len(removed) > 0 {
		s.log.Info("instances deleted", "pool", e.id, "instances", removed, "target", t.before.group.Target-t.targetLoweredBy)
	}
	if err != nil {
		return t.remaining, fmt.Errorf("deleting %d instances of pool %q: %w", len(ids), e.id, err)
	}
	return nil, nil
}

// finishTermination records the outcome, which can differ from one instance to the next.
// removed are the instances that have left the group, whether or not this batch deleted them.
func (e *entry) finishTermination(t termination, removed []string, err error, now time.Time) {
	if len(removed) > 0 {
		e.confirmWrite(-t.targetLoweredBy, removed, now)
	}
	if n := len(removed) - t.targetLoweredBy; n > 0 {
		// These instances have left, but the target has not been seen to fall: either the cloud is
		// replacing them or the read is stale. So their places are now orders that may or may not
		// have left the target, just as after a cancellation whose reply was lost.
		e.addUnconfirmed(-n, nil /* deleted */, now)
	}
	if err != nil && !isNotApplied(err) {
		e.addUnconfirmed(-t.remaining.Len(), sets.List(t.remaining), now)
		e.pollSoon(now)
	}
	// Only a batch with orders in it shows whether orders can be cancelled.
	listed := byID(t.before.group.Instances)
	if slices.ContainsFunc(t.ids, func(id string) bool { return listed[id].State == cloud.Ordered }) {
		e.markUncancellableAtMinimum()
		e.countCancelRejection(err)
	}
}

// noteReply takes in the result of a call to Delete.
func (t *termination) noteReply(err error) {
	var deleted, alreadyGone []string
	if partial, isPartial := errors.AsType[*cloud.PartialDeleteError](err); isPartial {
		deleted, alreadyGone = partial.Deleted, partial.Gone
	} else if err == nil {
		deleted = t.remaining.UnsortedList()
	}
	t.needReadToConfirm.Delete(deleted...)
	t.remaining.Delete(deleted...).Delete(alreadyGone...)
	t.targetLoweredBy += len(deleted)
}

// noteRead takes in a later read, and reports whether the whole deletion is now confirmed. A reply
// has confirmed some instances. The read confirms the others if none still counts towards the target.
func (t *termination) noteRead(read cloud.Group) bool {
	stillCounting := idsCountingTowardsTarget(read, t.ids)
	maps.DeleteFunc(t.remaining, func(id string, _ sets.Empty) bool { return !stillCounting.Has(id) })
	t.noteLowerTarget(read, stillCounting)
	return stillCounting.Intersection(t.needReadToConfirm).Len() == 0
}

// noteLowerTarget updates targetLoweredBy from a later read.
func (t *termination) noteLowerTarget(read cloud.Group, stillCounting sets.Set[string]) {
	newlyDeparted := func(id string) bool { return !stillCounting.Has(id) && !t.before.missingFromRead.Has(id) }
	if !slices.ContainsFunc(t.ids, newlyDeparted) {
		return // The read may be as stale as the one before the batch.
	}
	// If the target fell by more than the number that departed, someone else lowered it too.
	departed := len(t.ids) - t.remaining.Len()
	t.targetLoweredBy = max(t.targetLoweredBy, min(t.before.group.Target-read.Target, departed))
}
