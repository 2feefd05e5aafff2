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

// targetWithoutAbandoned is the group's target without the abandoned orders.
func (e *entry) targetWithoutAbandoned() int { return e.group.Target - e.orderState.abandonedOrders }

// ordersWithoutAbandoned counts those that have not been abandoned.
func (e *entry) ordersWithoutAbandoned() int { return e.group.Orders() - e.orderState.abandonedOrders }

// tryAbandon handles a cancellation without a write, if the pool is one that does so. It needs the write lock.
func (s *Store) tryAbandon(ctx context.Context, e *entry, r cancelRequest) (handled bool, err error) {
	if should, err := s.shouldAbandon(ctx, e); !should {
		return err != nil, err
	}
	var n int
	s.lockedAndPublish(func() {
		now := time.Now()
		if n, err = e.cancellableOrders(r, now); n > 0 {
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

// shouldAbandon reports whether the pool abandons its orders, as it does until abandonTimeout if it
// can launch directly. Unless that is known, it asks the cloud. DirectLaunchZones alone do not tell,
// since a group has them until a direct launch is denied.
func (s *Store) shouldAbandon(ctx context.Context, e *entry) (bool, error) {
	var eligible bool
	var directAllowed *bool
	s.locked(func() {
		eligible, directAllowed = e.ordersWithoutAbandoned() > 0 && e.mayLaunchDirectly(e.published) && !e.orderState.abandonExpired(time.Now()), e.orderState.directAllowed
	})
	if !eligible {
		return false, nil
	}
	if directAllowed != nil {
		return *directAllowed, nil
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	can, err := e.cloud().CanLaunchDirectly(ctx, e.id)
	if err != nil {
		return false, fmt.Errorf("checking whether pool %q can launch directly: %w", e.id, err)
	}
	s.locked(func() { e.orderState.directAllowed = &can })
	return can, nil
}

// addAbandoned abandons n orders, or takes them back if n is negative.
func (e *entry) addAbandoned(n int, now time.Time) {
	e.orderState.abandonedOrders += n
	e.groupChanged(true /* resized */, now)
}

// capIncreaseOrReuseAbandoned returns how much of an increase to send. Abandoned orders take up
// room below the maximum, so that may be less than delta, and the autoscaler asks for the rest again.
// If there is no room, it sends nothing, and meets the increase by reviving that many abandoned orders.
// That is a last resort, since the cloud may not retry an old order soon.
func (e *entry) capIncreaseOrReuseAbandoned(delta int, now time.Time) int {
	if room := e.published.Max - e.group.Target; room > 0 {
		return min(delta, room)
	}
	e.addAbandoned(-delta, now)
	return 0
}

// CancelExpiredAbandonedOrders starts to lower the target of each group that has abandoned orders,
// and has launched nothing for abandonTimeout.
// If that fails they are left in the Pool, for the autoscaler to cancel.
//
// Only the replica that the autoscaler is calling may do so. A former leader still has its
// abandoned orders, and its write could cross one of the new leader's.
func (s *Store) CancelExpiredAbandonedOrders() {
	s.locked(func() {
		now := time.Now()
		for _, e := range s.entries {
			n := e.orderState.abandonedOrders
			if n == 0 || !e.orderState.abandonExpired(now) {
				continue
			}
			e.addAbandoned(-n, now)
			go func() {
				if err := s.DecreaseTargetSize(s.runCtx, e.id, n); err != nil {
					s.log.Warn("cannot cancel abandoned orders; showing them to the autoscaler again", "pool", e.id, "error", err)
				}
			}()
		}
	})
}

func (e *entry) abandonedWarning() condition.Condition {
	return condition.New(condition.OrdersAbandoned,
		fmt.Sprintf("its group is still trying to launch %s that the autoscaler no longer wants, because lowering its size could terminate a node", phrase.Count(e.orderState.abandonedOrders, "instance")),
		fmt.Sprintf("wait: the autoscaler removes any spare node, and nodeweir lowers the size after %.0f minutes without a launch", abandonTimeout.Minutes()))
}
