package pool_test

import (
	"context"
	"testing"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// In these tests a write gets no reply, and no read shows it.

func TestUnconfirmedIncreaseIsNotWrittenOver(t *testing.T) {
	inStyle(t, cloudtest.Counted, func(f *fixture) {
		f.cloud.Add("a", 2)
		f.resize(3)
		f.start()
		f.cloud.Freeze()
		f.cloud.Intercept(cloudtest.On("Increase", once(loseReply)))
		f.fails(f.store.Increase(f.Context(), "a", 5, nil), cloud.ErrOutcomeUnknown)
		f.launch(6)

		f.fails(f.decrease(1), pool.ErrUnsafe)
		f.must(f.delete("a/1"))
		f.must(f.increase(1))
		f.wantInCloud(7, "a/1")
		f.wantInSnapshot(7)
		f.must(f.increase(1))
		f.wantInCloud(8, "a/1")
	})
}

func TestUnconfirmedDeleteIsNotRepeated(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(3)
		unfreeze := f.cloud.Freeze()
		f.cloud.Intercept(cloudtest.On("Delete", loseReply))
		f.fails(f.store.Delete(f.Context(), "a", []string{"a/1"}), cloud.ErrOutcomeUnknown)
		f.fails(f.delete("a/1"), pool.ErrUnsafe)
		unfreeze()
		f.must(f.delete("a/1"))
		f.wantInCloud(2, "a/1")
	})
}

func TestUnconfirmedWritesExpire(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(3)
		f.cloud.Intercept(cloudtest.On("Delete", cloudtest.FailWith(cloud.ErrOutcomeUnknown)))
		f.fails(f.store.Delete(f.Context(), "a", []string{"a/1"}), cloud.ErrOutcomeUnknown)
		f.cloud.Intercept(cloudtest.On("Increase", cloudtest.FailWith(cloud.ErrOutcomeUnknown)))
		f.fails(f.store.Increase(f.Context(), "a", 5, nil), cloud.ErrOutcomeUnknown)
		f.cloud.Intercept(nil)

		time.Sleep(121 * time.Second)
		f.must(f.delete("a/1"))
		f.must(f.increase(1))
		f.wantInCloud(3, "a/1")
	})
}

// decreases each take a pool of three instances and one order down by one.
var decreases = map[string]func(f *fixture) error{
	"Delete": func(f *fixture) error { return f.store.Delete(f.Context(), "a", []string{"a/1"}) },
	"Cancel": func(f *fixture) error { return f.store.DecreaseTargetSize(f.Context(), "a", 1) },
}

func forEachDecrease(t *testing.T, test func(f *fixture, call string, lower func(*fixture) error)) {
	t.Helper()
	for call, lower := range decreases {
		t.Run(call, func(t *testing.T) {
			inBothStyles(t, func(f *fixture) {
				f.setMinAndMax(3, 9)
				f.cloud.Add("a", 3)
				f.resize(4)
				f.start()
				test(f, call, lower)
			})
		})
	}
}

func TestStaleReadConfirmsNoIncrease(t *testing.T) {
	forEachDecrease(t, func(f *fixture, _ string, lower func(*fixture) error) {
		f.cloud.Freeze()
		f.must(lower(f))
		f.cloud.Intercept(cloudtest.On("Increase", cloudtest.FailWith(cloud.ErrOutcomeUnknown)))
		f.fails(f.store.Increase(f.Context(), "a", 1, nil), cloud.ErrOutcomeUnknown)
		f.wantInSnapshot(3)
	})
}

func TestFreshReadConfirmsAnIncreaseToAnEarlierTarget(t *testing.T) {
	forEachDecrease(t, func(f *fixture, _ string, lower func(*fixture) error) {
		f.must(lower(f))
		f.cloud.Intercept(cloudtest.On("Increase", once(loseReply)))
		f.must(f.store.Increase(f.Context(), "a", 1, nil))
		f.wantInSnapshot(4)
	})
}

func TestUnconfirmedDecreaseCountsAgainstTheMinimum(t *testing.T) {
	forEachDecrease(t, func(f *fixture, call string, lower func(*fixture) error) {
		f.cloud.Freeze()
		f.cloud.Intercept(cloudtest.On(call, once(loseReply)))
		f.fails(lower(f), cloud.ErrOutcomeUnknown)
		f.fails(f.delete("a/2"), pool.ErrOutOfBounds)
		if target := f.cloud.Actual("a").Target; target != 3 {
			f.Errorf("the target is %d, want the minimum of 3", target)
		}
	})
}

func TestReadThatShowsADeletionConfirmsAnIncrease(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(4)
		unfreeze := f.cloud.Freeze()
		f.must(f.delete("a/1"))
		f.cloud.Intercept(cloudtest.On("Increase", func(ctx context.Context, call cloudtest.Call, apply func()) error {
			defer unfreeze()
			return loseReply(ctx, call, apply)
		}))
		f.must(f.store.Increase(f.Context(), "a", 1, nil))
		f.wantInSnapshot(4)
	})
}

func TestUnconfirmedDeleteKeepsTheOrdersThatTheMinimumNeeds(t *testing.T) {
	forEachDecrease(t, func(f *fixture, call string, _ func(*fixture) error) {
		orders := f.ids(cloud.Ordered)
		f.cloud.Freeze()
		f.cloud.Intercept(cloudtest.On("Delete", once(loseReply)))
		f.fails(decreases["Delete"](f), cloud.ErrOutcomeUnknown)
		if call == "Cancel" {
			f.fails(f.store.DecreaseTargetSize(f.Context(), "a", 1), pool.ErrOutOfBounds)
		} else {
			f.fails(f.delete(orders...), pool.ErrOutOfBounds)
		}
	})
}

func TestRepeatedCancellationIsNotCountedTwice(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.cloud.Add("a", 2)
		f.resize(4)
		f.start()
		f.cloud.Intercept(cloudtest.On("Cancel", once(cloudtest.FailWith(cloud.ErrOutcomeUnknown))))
		f.fails(f.store.DecreaseTargetSize(f.Context(), "a", 2), cloud.ErrOutcomeUnknown)
		f.must(f.store.DecreaseTargetSize(f.Context(), "a", 2))
		f.must(f.delete("a/1", "a/2"))
		f.wantInCloud(0, "a/1", "a/2")
	})
}

func TestIncreaseThatShowsLateIsNotMadeAgain(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(1)
		unfreeze := f.cloud.Freeze()
		f.cloud.Intercept(cloudtest.On("Increase", once(loseReply)))
		f.fails(f.store.Increase(f.Context(), "a", 2, nil), cloud.ErrOutcomeUnknown)
		unfreeze()
		f.must(f.increase(3))
		f.wantInCloud(4)
		f.wantInSnapshot(4)
	})
}
