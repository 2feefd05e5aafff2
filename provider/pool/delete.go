package pool

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// deleteRequest is one call to Delete.
type deleteRequest struct {
	callerCtx context.Context
	ids       []string
	// poolAtCall is the pool as the caller could know it.
	poolAtCall *Pool
	done       chan error

	// instances and placeholders are the part of ids that is to be deleted. They
	// are set when the request joins a batch.
	instances, placeholders []string
}

// deleteBatch combines the queued requests of a pool. The autoscaler deletes many
// nodes at once, with one call each, and in sequence they would miss its deadline.
type deleteBatch struct {
	requests                []*deleteRequest
	instances, placeholders sets.Set[string]
}

// noCallerGaveUp reports whether every request's caller is still waiting. When a call fails, the
// autoscaler puts the node back in service, so it must not be deleted after that
// (CleanUpAndRecordErrorForFailedScaleDownEvent in core/scaledown/actuation/delete_in_batch.go).
func (b deleteBatch) noCallerGaveUp() bool {
	return !slices.ContainsFunc(b.requests, func(r *deleteRequest) bool { return r.callerCtx.Err() != nil })
}

// Delete terminates the named instances, cancels the named placeholders, and lowers
// the target once for each. What is already being deleted, or gone, counts as done. If
// any is not the pool's, or live instances would take it below its minimum, nothing changes.
func (s *Store) Delete(ctx context.Context, id string, instanceIDs []string) error {
	if len(instanceIDs) > MaxSize {
		return fmt.Errorf("%w: %d instances are more than the %d that a pool can have", ErrInvalid, len(instanceIDs), MaxSize)
	}
	ids := sets.List(sets.New(instanceIDs...))
	poolAtCall, err := s.Find(id)
	if err != nil || len(ids) == 0 {
		return err
	}
	return s.retryWrite(ctx, id, func(e *entry) error {
		r := &deleteRequest{callerCtx: ctx, ids: ids, poolAtCall: poolAtCall, done: make(chan error, 1)}
		s.locked(func() { e.deleteQueue = append(e.deleteQueue, r) })
		s.startWrite(ctx, e, func(ctx context.Context) { s.deleteQueued(ctx, e) })
		return waitForResult(ctx, r.done)
	})
}

// deleteQueued answers every queued request. It needs the write lock.
func (s *Store) deleteQueued(ctx context.Context, e *entry) {
	var queued []*deleteRequest
	s.locked(func() { queued, e.deleteQueue = e.deleteQueue, nil })
	if len(queued) == 0 {
		return // An earlier batch included them.
	}
	if err := s.reread(ctx, e); err != nil {
		for _, r := range queued {
			r.done <- err
		}
		return
	}

	b := deleteBatch{instances: sets.New[string](), placeholders: sets.New[string]()}
	s.lockedAndPublish(func() {
		uncertain := e.uncertainty(time.Now())
		for _, r := range queued {
			if err := s.addToBatch(e, &b, r, uncertain); err != nil {
				r.done <- err
			}
		}
	})
	remaining, terminateErr := s.terminate(ctx, e, sets.List(b.instances), b.noCallerGaveUp)
	cancelErr := s.cancelPlaceholders(ctx, e, b)
	for _, r := range b.requests {
		switch {
		case remaining.HasAny(r.instances...):
			r.done <- terminateErr
		case len(r.placeholders) > 0:
			r.done <- cancelErr
		default:
			r.done <- nil
		}
	}
}

func (s *Store) cancelPlaceholders(ctx context.Context, e *entry, b deleteBatch) error {
	if b.placeholders.Len() == 0 {
		return nil
	}
	if b.instances.Len() > 0 {
		if err := s.reread(ctx, e); err != nil {
			return err
		}
	}
	return s.cancel(ctx, e, cancelRequest{limit: b.placeholders.Len(), placeholders: b.placeholders, callerWaiting: b.noCallerGaveUp})
}

// addToBatch adds a request to the batch, or says why not. It needs the Store's lock.
func (s *Store) addToBatch(e *entry, b *deleteBatch, r *deleteRequest, uncertain uncertainty) error {
	if err := r.callerCtx.Err(); err != nil {
		return err
	}
	live, ordersWithInstanceName, err := s.classifyInstances(e, r, uncertain)
	if err != nil {
		return err
	}
	othersInBatch := b.instances.Difference(sets.New(slices.Concat(live, ordersWithInstanceName)...)).Len()
	removable := e.countAboveMinimum() - othersInBatch
	if len(live) > removable {
		return e.belowMinimumError(b.instances.Len() + len(live))
	}
	removable = max(0, removable-uncertain.maybeTerminated.Len())
	// The request's orders may be the very ones that were cancelled, so maybeCancelled limits only live instances.
	if len(live) > max(0, removable-uncertain.maybeCancelled) {
		return e.maybeBelowMinimumError()
	}
	// The autoscaler asks for all failed orders at once, whatever the minimum
	// (deleteCreatedNodesWithErrors in core/static_autoscaler.go), so as many are deleted as it allows.
	r.instances = slices.Concat(live, ordersWithInstanceName[:min(len(ordersWithInstanceName), removable-len(live))])
	if len(ordersWithInstanceName) > 0 && len(r.instances) == 0 {
		e.markUncancellableAtMinimum()
		return e.belowMinimumError(len(ordersWithInstanceName))
	}

	b.instances.Insert(r.instances...)
	b.placeholders.Insert(r.placeholders...)
	b.requests = append(b.requests, r)
	return nil
}

// classifyInstances picks out the live instances that a request names, and the orders that have an
// instance name, as on GCE. The other orders become the request's placeholders.
func (s *Store) classifyInstances(e *entry, r *deleteRequest, uncertain uncertainty) (live, ordersWithInstanceName []string, err error) {
	instancesAtCall := byID(r.poolAtCall.Instances)
	for _, id := range r.ids {
		h, known := e.history[id]
		switch poolID, _ := placeholderPool(id); {
		case poolID == e.id:
			r.placeholders = append(r.placeholders, id)
		case !known:
			return nil, nil, fmt.Errorf("%w: instance %.200q is not in pool %q", ErrInvalid, id, e.id)
		case !h.departedAt.IsZero() || h.state == cloud.Deleting:
			// There is nothing left to do.
		case h.state == cloud.Standby:
			return nil, nil, fmt.Errorf("%w: instance %q is on standby, stopped or suspended, and nodeweir never deletes those; resume it or delete it in the cloud", ErrUnsafe, id)
		case h.state == cloud.Ordered:
			ordersWithInstanceName = append(ordersWithInstanceName, id)
		case instancesAtCall[id].State == cloud.Ordered:
			// The caller meant to cancel an order, which has just been filled. The instance is kept.
		case uncertain.maybeTerminated.Has(id):
			return nil, nil, fmt.Errorf("%w: an earlier request to delete instance %q is unconfirmed, and a repeat could lower the target twice; try again in %v", ErrUnsafe, id, maxReadLag)
		case !s.belongsToThisCluster(e, id):
			return nil, nil, fmt.Errorf("%w: instance %q may be another cluster's, because nodeweir did not order it and has seen no Node of pool %q here; narrow the selection, or delete the instance in the cloud",
				ErrUnsafe, id, e.id)
		default:
			live = append(live, id)
		}
	}
	return live, ordersWithInstanceName, nil
}
