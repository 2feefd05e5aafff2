package pool_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// failOrders grows the pool and waits until the launches are seen to fail.
func (f *fixture) failOrders(n int) {
	f.Helper()
	f.must(f.increase(n))
	time.Sleep(time.Second)
	f.runOutOfCapacity()
	time.Sleep(3 * time.Second)
	if got := f.failed(); got < n || f.pool("a").FailingSince.IsZero() {
		f.Fatalf("%d failed launches since %v, want %d", got, f.pool("a").FailingSince, n)
	}
}

func TestDecreaseGivesUpOnlyOrders(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.cloud.Add("a", 2)
		f.resize(4)
		f.start()
		f.fails(f.decrease(0), pool.ErrInvalid)
		f.must(f.decrease(3))
		f.wantInSnapshot(2)
		f.fails(f.decrease(1), pool.ErrUnsafe)
		f.wantInCloud(2)
	})
}

func TestDecreaseFindsLaunchesThatWereNotYetPolled(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(2)
		f.must(f.increase(2))
		f.launch(2)
		f.fails(f.decrease(2), pool.ErrUnsafe)
		f.wantInSnapshot(4)
		f.wantInCloud(4)
	})
}

func TestNoCancellingWhileLaunchesSucceed(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(0)
		f.must(f.increase(4))
		f.launch(1)
		f.fails(f.decrease(3), pool.ErrUnsafe)
		f.wantCalls("Cancel", 0)

		time.Sleep(30 * time.Second)
		f.must(f.decrease(3))
		f.wantInCloud(1)
	})
}

func TestNoCancellingWhileSomeLaunchesSucceed(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(0)
		f.failOrders(9)
		f.cloud.Intercept(cloudtest.On("Read", func(_ context.Context, _ cloudtest.Call, apply func()) error {
			f.launch(1)
			f.runOutOfCapacity()
			apply()
			return nil
		}))
		f.fails(f.decrease(9), pool.ErrUnsafe)
		f.wantCalls("Cancel", 0)
	})
}

func TestNoCancellingOnAStaleRead(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(2)
		f.cloud.Freeze()
		f.must(f.increase(2))
		f.launch(2)
		f.fails(f.decrease(2), pool.ErrUnsafe)
		f.wantInCloud(4)
	})
}

// kubernetes/autoscaler#5829
func TestLaunchSucceedsAsFailedOrdersAreDeleted(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(2)
		f.failOrders(2)
		orders := f.ids(cloud.Ordered)
		f.launch(1)
		time.AfterFunc(1500*time.Millisecond, f.runOutOfCapacity)
		f.must(f.delete(orders...))
		f.wantInCloud(3)
		f.wantInSnapshot(3)
	})
}

func TestCancellationIsPlannedAgainIfTheGroupChanged(t *testing.T) {
	inStyle(t, cloudtest.Counted, func(f *fixture) {
		f.startWith(2)
		f.failOrders(2)
		f.cloud.Intercept(cloudtest.On("Cancel", once(func(context.Context, cloudtest.Call, func()) error {
			f.launch(1)
			f.runOutOfCapacity()
			return cloud.ErrRejected
		})))
		f.must(f.delete(f.ids(cloud.Ordered)...))
		f.wantInCloud(3)
	})
}

func TestFailureOfAnEarlierOrderDoesNotCount(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(0)
		f.failOrders(2)
		first := f.ids(cloud.Ordered)
		f.must(f.delete(first...))
		f.must(f.increase(2))
		time.Sleep(10 * time.Second)
		if p := f.pool("a"); f.failed() > 0 || !p.FailingSince.IsZero() || p.FailedAt.IsZero() {
			f.Errorf("%d failed, failing since %v, failed at %v; want only the last set", f.failed(), p.FailingSince, p.FailedAt)
		}
		if second := f.ids(cloud.Ordered); slices.Contains(second, first[0]) || slices.Contains(second, first[1]) {
			f.Errorf("orders %v reuse an ID of %v", second, first)
		}
	})
}

func TestOldFailureDoesNotCountAfterARestart(t *testing.T) {
	inStyle(t, cloudtest.Counted, func(f *fixture) {
		f.cloud.Add("a", 0)
		f.runOutOfCapacity()
		time.Sleep(time.Hour)
		f.resize(1)
		f.start()
		if f.failed() > 0 {
			f.Error("a failure of an hour ago is reported")
		}
		f.runOutOfCapacity()
		time.Sleep(3 * time.Second)
		if f.failed() != 1 {
			f.Error("a new failure is not reported")
		}
	})
}

func TestProgressRestartsTheFailureClock(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(0)
		f.failOrders(3)
		since := f.pool("a").FailingSince
		time.Sleep(2 * time.Minute)
		if got := f.pool("a").FailingSince; !got.Equal(since) {
			f.Fatalf("with no progress, FailingSince moved from %v to %v", since, got)
		}
		progress := time.Now()
		f.launch(1)
		f.runOutOfCapacity()
		time.Sleep(20 * time.Second)
		if got := f.pool("a").FailingSince; got.Before(progress) {
			f.Errorf("FailingSince = %v, before the launch at %v", got, progress)
		}
	})
}

// kubernetes/autoscaler#9043
func TestOrdersAtTheMinimumAreUncancellable(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.setMinAndMax(2, 9)
		f.startWith(2)
		f.edit(func(g *cloudtest.Group) { g.Lose("a/1") })
		f.failOrders(2)

		f.must(f.delete(f.ids(cloud.Ordered)...))
		f.wantInCloud(2)
		f.fails(f.delete(f.ids(cloud.Ordered)...), pool.ErrOutOfBounds)
		time.Sleep(time.Hour)
		f.wantInSnapshot(2)
		if !f.pool("a").Uncancellable {
			f.Fatal("the pool is not marked uncancellable")
		}

		f.must(f.increase(1))
		if f.pool("a").Uncancellable {
			f.Error("a new order's failure would go unreported")
		}
	})
}

func TestOrdersThatTheCloudKeepsAreUncancellable(t *testing.T) {
	for style, method := range map[cloudtest.Style]string{cloudtest.Counted: "Cancel", cloudtest.Named: "Delete"} {
		inStyle(t, style, func(f *fixture) {
			f.startWith(0)
			f.failOrders(1)
			f.cloud.Intercept(cloudtest.On(method, cloudtest.FailWith(cloud.ErrRejected)))
			for attempt := range 4 {
				if attempt == 1 && f.pool("a").Uncancellable {
					f.Fatal("one denial marks the pool uncancellable")
				}
				f.fails(f.delete(f.ids(cloud.Ordered)...), cloud.ErrRejected)
			}
			if !f.pool("a").Uncancellable {
				f.Fatal("the pool is not marked uncancellable")
			}

			f.launch(1)
			time.Sleep(5 * time.Second)
			if f.pool("a").Uncancellable {
				f.Error("the mark outlasts the order")
			}
		})
	}
}

func TestCancellationsThatLoseToALaunchDoNotMakeOrdersUncancellable(t *testing.T) {
	inStyle(t, cloudtest.Counted, func(f *fixture) {
		f.startWith(0)
		f.failOrders(5)
		f.cloud.Intercept(cloudtest.On("Cancel", func(context.Context, cloudtest.Call, func()) error {
			f.launch(1)
			return cloud.ErrRejected
		}))
		for f.cloud.Calls("Cancel") < 4 {
			f.runOutOfCapacity()
			time.Sleep(time.Minute)
			if f.decrease(len(f.ids(cloud.Ordered))) == nil {
				f.Fatal("the cancellation succeeded")
			}
		}
		f.wantInSnapshot(5)
		if f.pool("a").Uncancellable {
			f.Error("the last order's failure is hidden from the autoscaler")
		}
	})
}

func TestThrottledCancellationsDoNotMakeOrdersUncancellable(t *testing.T) {
	inStyle(t, cloudtest.Counted, func(f *fixture) {
		f.startWith(0)
		f.failOrders(1)
		// This is how a cancellation fails if its last check of the group is throttled.
		f.cloud.Intercept(cloudtest.On("Cancel", cloudtest.FailWith(errors.Join(cloud.ErrNotApplied, cloud.ErrThrottled))))
		f.fails(f.delete(f.ids(cloud.Ordered)...), cloud.ErrThrottled)
		if f.pool("a").Uncancellable {
			f.Error("the failure is hidden from the autoscaler, which will not ask again")
		}
	})
}

func TestCreatedIsZeroOnlyForWhatWasThereFromTheStart(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.cloud.Add("a", 1)
		f.resize(2)
		f.start()
		f.must(f.increase(1))
		time.Sleep(3 * time.Second)
		for i, instance := range f.pool("a").Instances {
			if instance.Created.IsZero() != (i < 2) {
				f.Errorf("%s was created at %v", instance.ID, instance.Created)
			}
		}
	})
}

func TestAReplacementOrderIsDatedThoughTheLostInstanceWasNeverSeenLeaving(t *testing.T) {
	inStyle(t, cloudtest.Counted, func(f *fixture) {
		f.startWith(1)
		lost := time.Now()
		f.edit(func(g *cloudtest.Group) { g.Lose("a/1") })
		time.Sleep(2 * time.Minute)
		if order := f.pool("a").Instances[0]; order.State != cloud.Ordered || order.Created.Before(lost) {
			f.Errorf("the pool has %+v, want an order from after %v", order, lost)
		}
	})
}
