package pool_test

import (
	"context"
	"math"
	"sync"
	"testing"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
	"github.com/nodeweir/nodeweir/provider/pool"
)

func TestIncreaseShowsInTheNextRead(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(2)
		f.must(f.increase(3))
		f.wantInSnapshot(5)
		f.wantInCloud(5)
		for _, id := range f.ids(cloud.Ordered) {
			if p, found := f.store.Snapshot().ForInstance(id); !found || p.ID != "a" {
				f.Errorf("placeholder %q resolves to no pool", id)
			}
		}

		f.launch(3)
		time.Sleep(3 * time.Second)
		if got := f.ids(cloud.Running); len(got) != 5 {
			f.Errorf("running after 3 s: %v, want five", got)
		}
	})
}

func TestBadIncreaseChangesNothing(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.setMinAndMax(0, 4)
		f.startWith(2)
		f.fails(f.increase(0), pool.ErrInvalid)
		f.fails(f.increase(-1), pool.ErrInvalid)
		f.fails(f.increase(3), pool.ErrOutOfBounds)
		f.fails(f.increase(math.MaxInt), pool.ErrOutOfBounds)
		f.fails(f.store.Increase(f.call(), "b", 1, nil), pool.ErrUnknownPool)
		f.wantCalls("Increase", 0)
		f.wantInSnapshot(2)
	})
}

func TestIncreaseAddsToSomeoneElsesResize(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.setMinAndMax(0, 7)
		f.startWith(2)
		f.resize(6)
		f.launch(4)
		f.fails(f.increase(2), pool.ErrOutOfBounds)
		f.must(f.increase(1))
		f.wantInCloud(7)
		f.wantInSnapshot(7)
	})
}

func TestIncreaseNeedsAFreshReadWhereThereIsNoCluster(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(2)
		f.cloud.Intercept(cloudtest.On("Read", cloudtest.FailWith(errOutage)))
		f.fails(f.increase(1), errOutage)
		f.wantCalls("Increase", 0)
	})
}

func TestConcurrentIncreasesAllCount(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(0)
		f.cloud.Intercept(cloudtest.Delay(50 * time.Millisecond))
		var callers sync.WaitGroup
		for range 10 {
			callers.Go(func() {
				if err := f.increase(2); err != nil {
					f.Error(err)
				}
			})
		}
		callers.Wait()
		f.wantInCloud(20)
		f.wantInSnapshot(20)
	})
}

func TestSlowPoolDelaysNoOther(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.cloud.Add("slow", 0)
		f.startWith(0)
		f.cloud.Intercept(func(ctx context.Context, call cloudtest.Call, apply func()) error {
			if call == (cloudtest.Call{Method: "Increase", ID: "slow"}) {
				return cloudtest.Delay(time.Minute)(ctx, call, apply)
			}
			apply()
			return nil
		})
		f.must(f.store.Increase(f.call(), "slow", 1, nil))
		f.must(f.increase(1))
		f.wantInCloud(1)
		time.Sleep(time.Minute)
	})
}

func TestRejectedIncreaseLeavesNoTrace(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(1)
		f.cloud.Intercept(cloudtest.On("Increase", cloudtest.FailWith(cloud.ErrForbidden)))
		f.fails(f.increase(2), cloud.ErrForbidden)
		f.wantCalls("Increase", 1)
		f.wantInSnapshot(1)
		if len(f.pool("a").Warnings) != 1 {
			f.Errorf("warnings = %q, want the failure", f.pool("a").Warnings)
		}
	})
}

func TestThrottledIncreaseIsTriedAgain(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(1)
		f.cloud.Intercept(cloudtest.On("Increase", once(cloudtest.FailWith(cloud.ErrThrottled))))
		f.must(f.increase(2))
		f.wantInCloud(3)

		f.cloud.Intercept(cloudtest.On("Increase", cloudtest.FailWith(cloud.ErrThrottled)))
		f.fails(f.store.Increase(f.Context(), "a", 2, nil), cloud.ErrThrottled)
		f.wantInSnapshot(3)
	})
}

func TestLostReplyToIncreaseIsConfirmedByReading(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(1)
		f.cloud.Intercept(cloudtest.On("Increase", loseReply))
		time.AfterFunc(3*time.Second, f.cloud.Freeze())
		f.must(f.store.Increase(f.Context(), "a", 2, nil))
		f.wantCalls("Increase", 1)
		f.wantInCloud(3)
		f.wantInSnapshot(3)
	})
}

func TestLostIncreaseIsNotRepeated(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(1)
		f.cloud.Intercept(cloudtest.On("Increase", cloudtest.FailWith(cloud.ErrOutcomeUnknown)))
		f.fails(f.store.Increase(f.Context(), "a", 2, nil), cloud.ErrOutcomeUnknown)
		f.wantCalls("Increase", 1)
		f.wantInSnapshot(1)
	})
}

func TestSlowIncreaseOutlivesItsCaller(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(1)
		f.cloud.Intercept(cloudtest.On("Increase", cloudtest.Delay(40*time.Second)))
		ctx := f.call()
		f.must(f.store.Increase(ctx, "a", 2, nil))
		if ctx.Err() != nil {
			f.Error("the answer came after the caller's deadline")
		}
		for range 60 {
			f.wantInSnapshot(3)
			time.Sleep(time.Second)
		}
		f.wantInCloud(3)
	})
}

func TestSlowIncreaseFailsIfTheLastWasRejected(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(1)
		f.cloud.Intercept(cloudtest.On("Increase", func(context.Context, cloudtest.Call, func()) error {
			time.Sleep(8 * time.Second)
			return cloud.ErrRejected
		}))
		f.must(f.increase(2))
		time.Sleep(10 * time.Second)
		f.wantInSnapshot(1)
		f.fails(f.increase(2), context.DeadlineExceeded)
		time.Sleep(10 * time.Second)
	})
}

func TestIncreaseIsNotSentAfterItsCallerLeft(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(1)
		f.cloud.Intercept(cloudtest.On("Read", func(_ context.Context, _ cloudtest.Call, apply func()) error {
			time.Sleep(6 * time.Second)
			apply()
			return nil
		}))
		f.fails(f.increase(2), context.DeadlineExceeded)
		time.Sleep(time.Minute)
		f.wantCalls("Increase", 0)
	})
}

func TestIncreaseThatFailsAtShutdownIsNotResent(t *testing.T) {
	inStyle(t, cloudtest.Counted, func(f *fixture) {
		f.cloud.Add("a", 0)
		f.store = pool.New(f.config)
		f.must(f.store.Load(f.Context()))
		f.cloud.Intercept(cloudtest.On("Increase", cloudtest.FailWith(cloud.ErrThrottled)))
		f.must(f.increase(1))

		stopped, stop := context.WithCancel(f.Context())
		stop()
		f.store.Run(stopped)
		f.cloud.Intercept(nil)
		time.Sleep(time.Minute)
		f.wantInCloud(0)
	})
}

func TestRunWaitsForAWriteUnderWay(t *testing.T) {
	inStyle(t, cloudtest.Named, func(f *fixture) {
		f.cloud.Add("a", 0)
		f.store = pool.New(f.config)
		f.must(f.store.Load(f.Context()))
		f.cloud.Intercept(cloudtest.On("Increase", cloudtest.Delay(9*time.Second)))
		f.must(f.increase(1))

		stopped, stop := context.WithCancel(f.Context())
		stop()
		f.store.Run(stopped)
		f.wantInCloud(1)
	})
}
