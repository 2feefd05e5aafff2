package pool

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// termination follows the instances of one batch out of their group.
//
// That an instance has gone does not mean that the target has fallen: the cloud
// may have replaced it, or an earlier cancellation taken it, while reads lagged.
// Counting those would leave room for an increase past the maximum.
type termination struct {
	// before is the group as last read, and carried those of its instances that the read lacked.
	before  cloud.Group
	carried map[string]bool

	// left are the instances that are not known to have gone.
	left map[string]bool
	// unaccounted are those of which the cloud has not said that it deleted them.
	unaccounted map[string]bool
	// lowered is how far the target is known to have fallen.
	lowered int
}

// end deletes instances of a pool that has just been read. With an error it
// returns those that may be left.
func (s *Store) end(ctx context.Context, e *entry, ids []string, wanted func() bool) (left map[string]bool, err error) {
	if len(ids) == 0 {
		return nil, nil
	}
	var t termination
	s.locked(func() { t.before, t.carried = e.group, e.ledger.carried })
	t.left, t.unaccounted = remaining(t.before, ids), remaining(t.before, ids)

	err = s.send(ctx, e, request{
		call: func(ctx context.Context) error {
			return t.takeReply(e.cloud().Delete(ctx, t.before, slices.Sorted(maps.Keys(t.left))))
		},
		shows:     func(read cloud.Group) bool { return t.takeRead(read, ids) },
		mayResend: func(read *cloud.Group) bool { return len(t.left) > 0 && wanted() && read != nil && !t.launched(*read) },
	})
	if err != nil {
		if read, err := e.read(ctx); err == nil {
			t.takeRead(read, ids)
		}
	}
	if len(t.left) == 0 {
		err = nil
	}

	ended := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return t.left[id] })
	listed := byID(t.before.Instances)
	s.update(func() {
		now := time.Now()
		if len(ended) > 0 {
			e.wrote(-t.lowered, ended, now)
		}
		if len(ended) > t.lowered {
			// Each leaves a gap in the target, which is an order only if it was replaced.
			e.doubts.cancelledPerhaps(len(ended)-t.lowered, now)
		}
		// Deleting machines says nothing of whether the gap can be closed.
		if slices.ContainsFunc(ids, func(id string) bool { return listed[id].State == cloud.Ordered }) {
			e.noteFloor()
			e.noteDenial(err)
		}
		if err != nil && !definite(err) {
			e.doubts.deletedPerhaps(t.left, now)
			e.hasten(now)
		}
	})
	if len(ended) > 0 {
		s.log.Info("instances deleted", "pool", e.id, "instances", ended, "target", t.before.Target-t.lowered)
	}
	if err != nil {
		return t.left, fmt.Errorf("deleting %d instances of pool %q: %w", len(ids), e.id, err)
	}
	return nil, nil
}

// takeReply notes what the result of a call to Delete says, and returns it.
func (t *termination) takeReply(err error) error {
	var deleted, gone []string
	if partial, isPartial := errors.AsType[*cloud.PartialDeleteError](err); isPartial {
		deleted, gone = partial.Deleted, partial.Gone
	} else if err == nil {
		deleted = slices.Collect(maps.Keys(t.left))
	}
	for _, id := range deleted {
		delete(t.unaccounted, id)
	}
	for _, id := range slices.Concat(deleted, gone) {
		delete(t.left, id)
	}
	t.lowered += len(deleted)
	return err
}

// takeRead notes what a later read says, and reports whether it accounts for every instance.
func (t *termination) takeRead(read cloud.Group, ids []string) bool {
	counted := remaining(read, ids)
	maps.DeleteFunc(t.left, func(id string, _ bool) bool { return !counted[id] })
	// A read that lacks only what the last one lacked may be as stale, target and all.
	if slices.ContainsFunc(ids, func(id string) bool { return !counted[id] && !t.carried[id] }) {
		t.lowered = max(t.lowered, min(t.before.Target-read.Target, len(ids)-len(t.left)))
	}
	return !slices.ContainsFunc(ids, func(id string) bool { return counted[id] && t.unaccounted[id] })
}

// launched reports whether an order that is to be deleted has since been filled.
func (t *termination) launched(read cloud.Group) bool {
	before := byID(t.before.Instances)
	return slices.ContainsFunc(read.Instances, func(instance cloud.Instance) bool {
		return t.left[instance.ID] && instance.State.Live() && before[instance.ID].State == cloud.Ordered
	})
}

// remaining returns those of the instances that still count towards the group's target.
func remaining(g cloud.Group, ids []string) map[string]bool {
	listed, left := byID(g.Instances), map[string]bool{}
	for _, id := range ids {
		if counts(listed[id].State) {
			left[id] = true
		}
	}
	return left
}
