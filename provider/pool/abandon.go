package pool

import (
	"context"
	"fmt"
	"time"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/phrase"
)

// AWS can cancel an order only by lowering the target, with no precondition. If the order has
// just been filled, it then terminates an instance of its own choosing. A pool that launches
// directly has few orders, mostly the cloud's own replacements, so it abandons them instead:
// they leave the Pool, but stay in the group's target. An instance that fills one joins the
// pool like any other, and the autoscaler removes it by name if it is not needed.
//
// Nothing is stored. After a restart the orders show again, and the autoscaler cancels them again.

// target is the group's target without the abandoned orders.
func (e *entry) target() int { return e.group.Target - e.launches.abandoned }

// orders counts those that have not been abandoned.
func (e *entry) orders() int { return e.group.Unfulfilled() - e.launches.abandoned }

// tryAbandon serves a cancellation without a write, if the pool is one that does so. It needs the write lock.
func (s *Store) tryAbandon(ctx context.Context, e *entry, r cancelRequest) (served bool, err error) {
	if should, err := s.shouldAbandon(ctx, e); !should {
		return err != nil, err
	}
	var n int
	s.lockedAndPublish(func() {
		now := time.Now()
		if n, err = e.cancellable(r, now); n > 0 {
			e.placeholders.remove(r.placeholders, n)
			e.addAbandoned(n, now)
			e.markUncancellableAtMinimum()
		}
	})
	if n > 0 {
		s.log.Info("orders abandoned", "pool", e.id, "count", n)
	}
	return true, err
}

// shouldAbandon asks the cloud whether the pool can launch directly, unless that is known.
// LaunchZones alone do not tell, since a group has them until a direct launch is denied.
func (s *Store) shouldAbandon(ctx context.Context, e *entry) (bool, error) {
	var eligible bool
	var direct *bool
	s.locked(func() {
		eligible, direct = e.orders() > 0 && e.mayLaunchDirectly(e.pool) && !e.launches.overdue(time.Now()), e.launches.direct
	})
	if !eligible {
		return false, nil
	}
	if direct != nil {
		return *direct, nil
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	can, err := e.cloud().CanLaunchDirectly(ctx, e.id)
	if err != nil {
		return false, fmt.Errorf("checking whether pool %q can launch directly: %w", e.id, err)
	}
	s.locked(func() { e.launches.direct = &can })
	return can, nil
}

// addAbandoned abandons n orders, or takes them back if n is negative.
func (e *entry) addAbandoned(n int, now time.Time) {
	e.launches.abandoned += n
	e.groupChanged(true, now)
}

// fitIncrease returns how much of an increase to send, where abandoned orders take up room below
// the maximum. New direct launches come first, since the cloud may not retry an old order soon. The
// autoscaler asks for the rest again. If there is no room, nothing is sent, and delta abandoned
// orders count as orders again.
func (e *entry) fitIncrease(delta int, now time.Time) int {
	if room := e.pool.Max - e.group.Target; room > 0 {
		return min(delta, room)
	}
	e.addAbandoned(-delta, now)
	return 0
}

// CancelOverdueOrders starts to lower the target of each group whose abandoned orders are overdue.
// If that fails they are left in the Pool, for the autoscaler to cancel.
//
// Only the replica that the autoscaler is calling may do so. A former leader still has its
// abandoned orders, and its write could cross one of the new leader's.
func (s *Store) CancelOverdueOrders() {
	s.locked(func() {
		now := time.Now()
		for _, e := range s.entries {
			n := e.launches.abandoned
			if n == 0 || !e.launches.overdue(now) {
				continue
			}
			e.addAbandoned(-n, now)
			go func() {
				if err := s.DecreaseTargetSize(s.running, e.id, n); err != nil {
					s.log.Warn("cannot cancel abandoned orders; showing them to the autoscaler again", "pool", e.id, "error", err)
				}
			}()
		}
	})
}

func (e *entry) abandonedWarning() condition.Condition {
	return condition.New(condition.OrdersAbandoned,
		fmt.Sprintf("its group is still trying to launch %s that the autoscaler no longer wants, because lowering its size could terminate a node", phrase.Count(e.launches.abandoned, "instance")),
		fmt.Sprintf("wait: the autoscaler removes any spare node, and nodeweir lowers the size after %.0f minutes without a launch", abandonFor.Minutes()))
}
