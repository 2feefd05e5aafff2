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
// That an instance has gone does not mean that the target has fallen: while reads
// lagged, the cloud may have replaced it, or an earlier cancellation removed it.
// Counting those would let a later increase pass the maximum.
type termination struct {
	ids []string
	// before is the believedState that the batch was checked against.
	before believedState

	// remaining are the instances that are not known to have gone.
	remaining sets.Set[string]
	// unacknowledged are those that no reply has reported as deleted.
	unacknowledged sets.Set[string]
	// lowered is how far the target is known to have fallen.
	lowered int
}

// terminate deletes instances of a pool that has just been read. With an error it
// returns those that may remain. It needs the write lock.
func (s *Store) terminate(ctx context.Context, e *entry, ids []string, wanted func() bool) (remaining sets.Set[string], err error) {
	if len(ids) == 0 {
		return nil, nil
	}
	t := termination{ids: ids}
	s.locked(func() { t.before = e.believedState })
	t.remaining = inTarget(t.before.group, ids)
	t.unacknowledged = t.remaining.Clone()

	err = s.send(ctx, e, cloudWrite{
		call: func(ctx context.Context) error {
			err := e.cloud().Delete(ctx, t.before.group, sets.List(t.remaining))
			t.applyReply(err)
			return err
		},
		shownBy: t.applyRead,
		mayResend: func(read *cloud.Group) bool {
			return t.remaining.Len() > 0 && wanted() && read != nil && !t.orderFilled(*read)
		},
	})
	if err != nil {
		// Even a call that failed may have deleted some of the instances.
		if read, err := e.read(ctx); err == nil {
			t.applyRead(read)
		}
	}
	if t.remaining.Len() == 0 {
		err = nil
	}

	gone := slices.DeleteFunc(slices.Clone(ids), t.remaining.Has)
	s.lockedAndPublish(func() { e.finishTermination(t, gone, err, time.Now()) })
	if len(gone) > 0 {
		s.log.Info("instances deleted", "pool", e.id, "instances", gone, "target", t.before.group.Target-t.lowered)
	}
	if err != nil {
		return t.remaining, fmt.Errorf("deleting %d instances of pool %q: %w", len(ids), e.id, err)
	}
	return nil, nil
}

// finishTermination records the outcome, which can differ from one instance to the next.
func (e *entry) finishTermination(t termination, gone []string, err error, now time.Time) {
	if len(gone) > 0 {
		e.confirmWrite(-t.lowered, gone, now)
	}
	if n := len(gone) - t.lowered; n > 0 {
		// These instances are gone, but the target has not been seen to fall. Either the
		// cloud is replacing them or the read is stale, so the decrease is unconfirmed.
		e.addUnconfirmed(-n, nil, now)
	}
	if err != nil && !isNotApplied(err) {
		e.addUnconfirmed(-t.remaining.Len(), sets.List(t.remaining), now)
		e.pollSoon(now)
	}
	// Only a batch with orders in it shows whether orders can be cancelled.
	listed := byID(t.before.group.Instances)
	if slices.ContainsFunc(t.ids, func(id string) bool { return listed[id].State == cloud.Ordered }) {
		e.markUncancellableAtMinimum()
		e.countCancelDenial(err)
	}
}

// applyReply takes in the result of a call to Delete.
func (t *termination) applyReply(err error) {
	var deleted, gone []string
	if partial, isPartial := errors.AsType[*cloud.PartialDeleteError](err); isPartial {
		deleted, gone = partial.Deleted, partial.Gone
	} else if err == nil {
		deleted = t.remaining.UnsortedList()
	}
	t.unacknowledged.Delete(deleted...)
	t.remaining.Delete(deleted...).Delete(gone...)
	t.lowered += len(deleted)
}

// applyRead takes in a later read, and reports whether every instance is now
// either missing from it or acknowledged as deleted.
func (t *termination) applyRead(read cloud.Group) bool {
	counted := inTarget(read, t.ids)
	maps.DeleteFunc(t.remaining, func(id string, _ sets.Empty) bool { return !counted.Has(id) })
	// Trust this read's target only if an instance has newly gone. Otherwise it may be as stale as the last.
	if slices.ContainsFunc(t.ids, func(id string) bool { return !counted.Has(id) && !t.before.unlisted.Has(id) }) {
		t.lowered = max(t.lowered, min(t.before.group.Target-read.Target, len(t.ids)-t.remaining.Len()))
	}
	return counted.Intersection(t.unacknowledged).Len() == 0
}

// orderFilled reports whether an order that is to be deleted has since become a live instance.
func (t *termination) orderFilled(read cloud.Group) bool {
	before := byID(t.before.group.Instances)
	return slices.ContainsFunc(read.Instances, func(instance cloud.Instance) bool {
		return t.remaining.Has(instance.ID) && instance.State.Live() && before[instance.ID].State == cloud.Ordered
	})
}
