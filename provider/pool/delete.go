package pool

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// removal is one call to Delete.
type removal struct {
	caller context.Context
	ids    []string
	// seen is the pool as the caller could know it.
	seen *Pool
	done chan error

	// The part of ids that is to go, set when the removal joins a batch.
	instances, placeholders []string
}

// batch is what the waiting removals of a pool come to. The autoscaler deletes
// many nodes at once, a call each, and one after another they would miss its deadline.
type batch struct {
	removals                []*removal
	instances, placeholders map[string]bool
}

// wanted reports whether all the callers are still waiting. One that has left
// puts its node back in service.
func (b batch) wanted() bool {
	return !slices.ContainsFunc(b.removals, func(r *removal) bool { return r.caller.Err() != nil })
}

// Delete ends the named instances, gives up the named placeholders, and lowers
// the target once for each. What is already going or gone counts as done. If
// any is not the pool's, or machines would go below its minimum, nothing changes.
func (s *Store) Delete(ctx context.Context, id string, instanceIDs []string) error {
	if len(instanceIDs) > MaxSize {
		return fmt.Errorf("%w: %d instances are more than a pool can hold", ErrInvalid, len(instanceIDs))
	}
	ids := slices.Compact(slices.Sorted(slices.Values(instanceIDs)))
	seen, err := s.Find(id)
	if err != nil || len(ids) == 0 {
		return err
	}
	return s.write(ctx, id, func(e *entry) error {
		r := &removal{caller: ctx, ids: ids, seen: seen, done: make(chan error, 1)}
		s.locked(func() { e.removals = append(e.removals, r) })
		s.takeTurn(ctx, e, func(ctx context.Context) { s.removeWaiting(ctx, e) })
		return await(ctx, r.done)
	})
}

func (s *Store) removeWaiting(ctx context.Context, e *entry) {
	var waiting []*removal
	s.locked(func() { waiting, e.removals = e.removals, nil })
	if len(waiting) == 0 {
		return // An earlier turn took them along.
	}
	if err := s.reread(ctx, e); err != nil {
		for _, r := range waiting {
			r.done <- err
		}
		return
	}

	b := batch{instances: map[string]bool{}, placeholders: map[string]bool{}}
	s.update(func() {
		for _, r := range waiting {
			if err := s.admit(e, &b, r); err != nil {
				r.done <- err
			}
		}
	})
	left, endErr := s.end(ctx, e, slices.Sorted(maps.Keys(b.instances)), b.wanted)
	cancelErr := s.cancelPlaceholders(ctx, e, b)
	for _, r := range b.removals {
		switch {
		case slices.ContainsFunc(r.instances, func(id string) bool { return left[id] }):
			r.done <- endErr
		case len(r.placeholders) > 0:
			r.done <- cancelErr
		default:
			r.done <- nil
		}
	}
}

func (s *Store) cancelPlaceholders(ctx context.Context, e *entry, b batch) error {
	if len(b.placeholders) == 0 {
		return nil
	}
	if len(b.instances) > 0 {
		if err := s.reread(ctx, e); err != nil {
			return err
		}
	}
	return s.cancel(ctx, e, cancellation{most: len(b.placeholders), named: b.placeholders, wanted: b.wanted})
}

// admit adds a removal to the batch, or says why not. It needs the lock.
func (s *Store) admit(e *entry, b *batch, r *removal) error {
	// A caller that has left puts the node back in service, undrained.
	if err := r.caller.Err(); err != nil {
		return err
	}
	machines, orders, err := s.classify(e, r)
	if err != nil {
		return err
	}
	room := e.room() - len(b.instances)
	for _, id := range slices.Concat(machines, orders) {
		if b.instances[id] {
			room++
		}
	}
	if len(machines) > room {
		return e.belowMinimum(len(b.instances) + len(machines))
	}
	// Orders in doubt may be given up again: that is how the doubt ends.
	doubtfulMachines, doubtfulOrders := e.doubts.unseenDrop(e.group, time.Now())
	room = max(0, room-doubtfulMachines)
	if len(machines) > max(0, room-doubtfulOrders) {
		return e.perhapsAtMinimum()
	}
	// Orders are given up as far as the minimum allows: the autoscaler asks for all.
	r.instances = slices.Concat(machines, orders[:min(len(orders), room-len(machines))])
	if len(orders) > 0 && len(r.instances) == 0 {
		e.noteFloor()
		return e.belowMinimum(len(orders))
	}

	for _, id := range r.instances {
		b.instances[id] = true
	}
	for _, id := range r.placeholders {
		b.placeholders[id] = true
	}
	b.removals = append(b.removals, r)
	return nil
}

// classify picks out the machines and the orders that a removal names, and sets its placeholders.
func (s *Store) classify(e *entry, r *removal) (machines, orders []string, err error) {
	seen := byID(r.seen.Instances)
	for _, id := range r.ids {
		m, known := e.members[id]
		switch poolID, _ := placeholderPool(id); {
		case poolID == e.id:
			r.placeholders = append(r.placeholders, id)
		case !known:
			return nil, nil, fmt.Errorf("%w: instance %.200q is not in pool %q", ErrInvalid, id, e.id)
		case !m.departed.IsZero() || m.state == cloud.Deleting:
		case m.state == cloud.Parked:
			return nil, nil, fmt.Errorf("%w: instance %q is on standby, stopped or suspended, and is left to whoever made it so", ErrRefused, id)
		case m.state == cloud.Ordered:
			orders = append(orders, id)
		case seen[id].State == cloud.Ordered:
			// The caller gave up on an order, which has just been filled.
		case e.doubts.covers(id, time.Now()):
			return nil, nil, fmt.Errorf("%w: an earlier request to delete instance %q may yet show; try again in %v", ErrRefused, id, maxReadLag)
		case !s.mayEnd(e, id):
			return nil, nil, fmt.Errorf("%w: nodeweir did not order instance %q and has seen no Node of pool %q here, so it may be another cluster's", ErrRefused, id, e.id)
		default:
			machines = append(machines, id)
		}
	}
	return machines, orders, nil
}
