package pool_test

import (
	"testing"
	"time"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// replacing runs a test on a group that can launch directly, has bounds 0..5 and a
// target of 4, and is failing to replace two of its instances.
func replacing(t *testing.T, test func(*fixture)) {
	t.Helper()
	inStyle(t, cloudtest.Counted, func(f *fixture) {
		f.cloud.Add("a", 4)
		f.edit(func(g *cloudtest.Group) {
			g.DirectLaunchZones, g.Max = []string{"x"}, 5
			g.Lose("a/1")
			g.Lose("a/2")
		})
		f.runOutOfCapacity()
		f.start()
		time.Sleep(5 * time.Second)
		test(f)
	})
}

func (f *fixture) wantAbandonedWarning(want bool) {
	f.Helper()
	if warnings := f.pool("a").Warnings; warnings.Has(condition.OrdersAbandoned) != want {
		f.Fatalf("the warnings are %v; want one of abandoned orders: %v", warnings, want)
	}
}

// loopAfter waits, and then does what the start of one of the autoscaler's loops does.
func (f *fixture) loopAfter(d time.Duration) {
	time.Sleep(d)
	f.store.CancelExpiredAbandonedOrders()
	time.Sleep(5 * time.Second)
}

func TestAbandonedOrdersLeaveThePoolButNotTheGroup(t *testing.T) {
	replacing(t, func(f *fixture) {
		orders := f.ids(cloud.Ordered)
		f.must(f.delete(orders[1]))
		if left := f.ids(cloud.Ordered); len(left) != 1 || left[0] != orders[0] || f.failed() != 1 {
			f.Fatalf("%v are left of %v, and %d have failed", left, orders, f.failed())
		}
		f.must(f.decrease(5))
		f.fails(f.decrease(1), pool.ErrUnsafe)

		f.loopAfter(30 * time.Minute)
		f.wantInSnapshot(2)
		f.wantInCloud(4)
		f.wantCalls("CanLaunchDirectly", 1)
		f.wantAbandonedWarning(true)
		if since := f.pool("a").FailingSince; !since.IsZero() {
			f.Errorf("the pool wants no instance, but is failing since %v", since)
		}
	})
}

func TestWantedOrdersAreFilledBeforeAbandonedOnes(t *testing.T) {
	replacing(t, func(f *fixture) {
		f.must(f.decrease(1))
		f.launch(1)
		time.Sleep(5 * time.Second)
		f.wantInSnapshot(3)
		f.launch(1)
		time.Sleep(5 * time.Second)
		f.wantInSnapshot(4)
		f.wantAbandonedWarning(false)

		spare := f.ids(cloud.Running)[3]
		f.must(f.delete(spare))
		f.wantInCloud(3, spare)
	})
}

func TestAPoolWithAbandonedOrdersShrinksToZeroAndGrowsAgain(t *testing.T) {
	replacing(t, func(f *fixture) {
		f.must(f.decrease(2))
		f.must(f.delete("a/3", "a/4"))
		f.wantInSnapshot(0)
		f.wantInCloud(2, "a/3", "a/4")

		f.must(f.increase(1))
		time.Sleep(5 * time.Minute)
		f.wantInSnapshot(1)
		f.wantInCloud(3, "a/3", "a/4")
		f.wantAbandonedWarning(true)
	})
}

func TestOrdersStayAbandonedDuringStaleReads(t *testing.T) {
	replacing(t, func(f *fixture) {
		unfreeze := f.cloud.Freeze()
		f.must(f.increase(1))
		f.must(f.decrease(2))
		f.must(f.delete("a/3"))
		time.Sleep(5 * time.Second)
		f.wantInSnapshot(2)

		unfreeze()
		time.Sleep(5 * time.Minute)
		f.wantInSnapshot(2)
		f.wantInCloud(4, "a/3")
	})
}

func TestAnIncreaseOfTheTargetKeepsAbandonedOrdersWithinTheMaximum(t *testing.T) {
	replacing(t, func(f *fixture) {
		f.must(f.decrease(2))
		f.cloud.Intercept(cloudtest.On("LaunchDirectly", cloudtest.FailWith(cloud.ErrCannotLaunchDirectly)))
		f.must(f.increase(2))
		f.wantInSnapshot(3)
		f.wantInCloud(5)
	})
}

func TestAbandonedOrdersDoNotCountTowardsTheMinimum(t *testing.T) {
	replacing(t, func(f *fixture) {
		f.setMinAndMax(3, 5)
		f.store.Reconfigure(f.config.Rules)
		f.must(f.decrease(2))
		f.wantInSnapshot(3)
		f.fails(f.decrease(1), pool.ErrOutOfBounds)
		f.fails(f.delete("a/3"), pool.ErrOutOfBounds)
		if !f.pool("a").Uncancellable {
			f.Error("the order at the minimum is not marked as uncancellable")
		}
	})
}

func TestAbandonedOrdersCountTowardsTheMaximum(t *testing.T) {
	replacing(t, func(f *fixture) {
		f.must(f.decrease(2))
		f.fails(f.increase(4), pool.ErrOutOfBounds)
		f.must(f.increase(3))
		f.wantInSnapshot(3)
		f.wantInCloud(5)

		f.must(f.increase(2))
		f.wantInSnapshot(5)
		f.wantInCloud(5)
		f.wantCalls("LaunchDirectly", 1)
		// Without the failure, the autoscaler would wait for these orders, and try no other pool.
		if f.failed() != 2 {
			f.Errorf("%d orders have failed, want both that were taken back", f.failed())
		}
	})
}

func TestAbandonedOrdersAreCancelledAfterAnHourWithoutALaunch(t *testing.T) {
	replacing(t, func(f *fixture) {
		f.must(f.decrease(2))
		f.loopAfter(50 * time.Minute)
		f.launch(1)
		f.loopAfter(59 * time.Minute)
		f.wantInCloud(4)
		f.loopAfter(3 * time.Minute)
		f.wantInCloud(3)
		f.wantInSnapshot(3)
		f.wantAbandonedWarning(false)
	})
}

func TestAbandonedOrdersThatCannotBeCancelledShowAgain(t *testing.T) {
	replacing(t, func(f *fixture) {
		f.must(f.decrease(2))
		f.cloud.Intercept(cloudtest.On("Cancel", cloudtest.FailWith(cloud.ErrForbidden)))
		f.loopAfter(time.Hour)
		f.loopAfter(time.Hour)
		f.wantInSnapshot(4)
		f.wantCalls("Cancel", 1)

		f.cloud.Intercept(nil)
		f.must(f.decrease(2))
		f.wantInCloud(2)
	})
}

func TestAbandonedOrdersShowAgainAfterARestart(t *testing.T) {
	replacing(t, func(f *fixture) {
		f.must(f.decrease(2))
		f.start()
		f.wantInSnapshot(4)
		f.must(f.decrease(2))
		f.wantInSnapshot(2)
		f.wantInCloud(4)
	})
}

func TestOrdersAreCancelledWhereALaunchWasDenied(t *testing.T) {
	replacing(t, func(f *fixture) {
		f.cloud.Intercept(cloudtest.On("LaunchDirectly", cloudtest.FailWith(cloud.ErrCannotLaunchDirectly)))
		f.must(f.increase(1))
		time.Sleep(20 * time.Minute)
		f.must(f.decrease(3))
		f.wantInCloud(2)
		f.wantCalls("CanLaunchDirectly", 0)
	})
}

func TestNoOrderIsCancelledUntilTheCloudSaysWhetherItCanLaunch(t *testing.T) {
	replacing(t, func(f *fixture) {
		f.cloud.Intercept(cloudtest.On("CanLaunchDirectly", cloudtest.FailWith(cloud.ErrThrottled)))
		if f.decrease(2) == nil {
			f.Error("the cancellation succeeded")
		}
		f.wantInSnapshot(4)
		f.wantInCloud(4)
	})
}
