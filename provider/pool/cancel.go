package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

const (
	// cancelSafetyChecks is how many reads a cancellation looks at before it gives up as unsafe.
	cancelSafetyChecks = 4
	// maxCancelRejections is how often the cloud may reject or forbid a cancellation before the orders count as uncancellable.
	maxCancelRejections = 4
)

// DecreaseTargetSize is the autoscaler's NodeGroup.DecreaseTargetSize: it cancels at most n of
// a pool's orders. It deletes no instance itself, and fails if there is no order to cancel.
func (s *Store) DecreaseTargetSize(ctx context.Context, id string, n int) error {
	if n <= 0 {
		return fmt.Errorf("%w: the target must be lowered by at least 1, not %d", ErrInvalid, n)
	}
	return s.retryWrite(ctx, id, func(e *entry) error {
		done := make(chan error, 1)
		s.startWrite(ctx, e, func(writeCtx context.Context) {
			err := s.reread(ctx, e)
			if err == nil {
				err = s.cancel(writeCtx, e, cancelRequest{limit: n, callerWaiting: func() bool { return ctx.Err() == nil }})
			}
			done <- err
		})
		return waitForResult(ctx, done)
	})
}

// cancelRequest asks for up to limit of a pool's orders to be cancelled.
type cancelRequest struct {
	limit int
	// placeholders, if not nil, are the only orders to cancel. It is no error if they have been filled.
	placeholders sets.Set[string]
	// callerWaiting reports whether the caller is still waiting.
	callerWaiting func() bool
}

// cancel abandons the orders of a pool that has just been read, or else lowers its target. A cloud
// rejects that if the group has changed since, so a rejection gets one more read and attempt.
func (s *Store) cancel(ctx context.Context, e *entry, r cancelRequest) error {
	if handled, err := s.tryAbandon(ctx, e, r); handled {
		return err
	}
	err := s.tryCancel(ctx, e, r)
	if errors.Is(err, cloud.ErrRejected) && s.reread(ctx, e) == nil {
		return s.tryCancel(ctx, e, r)
	}
	return err
}

func (s *Store) tryCancel(ctx context.Context, e *entry, r cancelRequest) error {
	g, n, err := s.waitUntilSafeToCancel(ctx, e, r)
	if n == 0 || err != nil {
		return err
	}
	cancelled, removedOrders, err := s.sendCancel(ctx, e, g, n, r.callerWaiting)
	s.lockedAndPublish(func() {
		now := time.Now()
		if err != nil {
			if !isNotApplied(err) {
				e.addUnconfirmed(-n, nil /* deleted */, now)
			}
			e.countCancelRejection(err)
			e.pollSoon(now)
			return
		}
		e.placeholders.remove(r.placeholders, cancelled)
		// The cloud may have lowered the target by all of n, and then raised it again to keep a late launch.
		e.confirmWrite(-cancelled, removedOrders, now, g.Target-n)
		e.markUncancellableAtMinimum()
	})
	if err != nil {
		return fmt.Errorf("lowering the target of pool %q by %d: %w", e.id, n, err)
	}
	s.log.Info("orders cancelled", "pool", e.id, "count", cancelled, "target", g.Target-cancelled)
	return nil
}

// sendCancel returns how far the target fell, and the orders that are known by name to have left the group.
func (s *Store) sendCancel(ctx context.Context, e *entry, g cloud.Group, n int, callerWaiting func() bool) (cancelled int, removedOrders []string, err error) {
	err = s.send(ctx, e, cloudWrite{
		call: func(ctx context.Context) error {
			err := e.cloud().Cancel(ctx, g, n, callerWaiting)
			cancelled = n
			if partial, isPartial := errors.AsType[*cloud.PartialDeleteError](err); isPartial && errors.Is(err, cloud.ErrNotFound) {
				// Some of the orders had left already.
				cancelled, removedOrders = len(partial.Deleted), slices.Concat(partial.Deleted, partial.Gone)
				return nil
			}
			return err
		},
		shownBy: func(read cloud.Group) bool {
			// An order that was filled meanwhile has kept its place in the target.
			cancelled = min(n, max(0, g.Target-read.Target))
			return cancelled > 0 || read.Orders() == 0
		},
		mayResend: func(read *cloud.Group) bool {
			return callerWaiting() && read != nil && read.Target == g.Target && idsLaunchedBetween(g, *read).Len() == 0
		},
	})
	return cancelled, removedOrders, err
}

// waitUntilSafeToCancel returns the group and how many orders to cancel, once no
// launch is likely to succeed before the write. One that did would leave more live
// instances than the new target, and the cloud would terminate one of its own choosing.
func (s *Store) waitUntilSafeToCancel(ctx context.Context, e *entry, r cancelRequest) (g cloud.Group, n int, err error) {
	var risk string
	isSafe := func() (bool, error) {
		// The first check uses the caller's read.
		if risk != "" {
			if err = s.reread(ctx, e); err != nil {
				return false, err
			}
		}
		s.lockedAndPublish(func() {
			now := time.Now()
			g, risk = e.group, e.cancelRisk(now)
			n, err = e.cancellableOrders(r, now)
		})
		return n == 0 || risk == "", err
	}
	if wait.ExponentialBackoff(wait.Backoff{Duration: rereadInterval, Steps: cancelSafetyChecks}, isSafe) != nil && err == nil {
		err = fmt.Errorf("%w: lowering the target of pool %q could terminate an instance, because %s; try again later", ErrUnsafe, e.id, risk)
	}
	return g, n, err
}

// cancelRisk says why the group may have more live instances than it is believed to, or is empty.
func (e *entry) cancelRisk(now time.Time) string {
	switch {
	case e.lastReadStale:
		return "the cloud's reads do not show an earlier write yet"
	case e.uncertainty(now).maybeAdded > 0:
		return "an unconfirmed increase may have been applied"
	case e.orderState.anotherLaunchLikely(now):
		return "launches are succeeding"
	}
	return ""
}

// cancellableOrders returns how many orders the request can cancel without passing the minimum.
func (e *entry) cancellableOrders(r cancelRequest, now time.Time) (int, error) {
	n := min(r.limit, e.ordersWithoutAbandoned())
	if r.placeholders != nil {
		n = min(n, e.placeholders.count(r.placeholders))
	} else if n == 0 {
		return 0, fmt.Errorf("%w: pool %q has no orders to cancel, as all %d instances of its target exist; delete instances by name instead", ErrUnsafe, e.id, e.targetWithoutAbandoned())
	}
	if n == 0 {
		return 0, nil
	}
	if e.countAboveMinimum() == 0 {
		e.markUncancellableAtMinimum()
		return 0, e.belowMinimumError(n)
	}
	removable := e.countAboveMinimum() - e.uncertainty(now).maybeTerminated.Len()
	if removable <= 0 {
		return 0, e.maybeBelowMinimumError()
	}
	return min(n, removable), nil
}

// countAboveMinimum is how far the believed target may be lowered.
func (e *entry) countAboveMinimum() int { return max(0, e.targetWithoutAbandoned()-e.published.Min) }

func (e *entry) belowMinimumError(n int) error {
	return fmt.Errorf("%w: pool %q has target %d and minimum %d, so it cannot shrink by %d; lower its min to allow that", ErrOutOfBounds, e.id, e.targetWithoutAbandoned(), e.published.Min, n)
}

func (e *entry) maybeBelowMinimumError() error {
	return fmt.Errorf("%w: pool %q could fall below its minimum of %d, because an earlier request to shrink it is unconfirmed and may have been applied; try again in %v",
		ErrOutOfBounds, e.id, e.published.Min, maxReadLag)
}

// markUncancellableAtMinimum marks the pool if its minimum keeps orders from being cancelled.
func (e *entry) markUncancellableAtMinimum() {
	if e.countAboveMinimum() == 0 && e.ordersWithoutAbandoned() > 0 {
		e.orderState.ordersUncancellable, e.needsPublish = true, true
	}
}

// countCancelRejection marks the pool once the cloud has rejected or forbidden too many cancellations.
func (e *entry) countCancelRejection(err error) {
	if !isRejectedOrForbidden(err) {
		return
	}
	if e.orderState.cancelRejections++; e.orderState.cancelRejections >= maxCancelRejections {
		e.orderState.ordersUncancellable, e.needsPublish = true, true
	}
}
