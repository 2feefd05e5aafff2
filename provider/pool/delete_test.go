package pool_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
	"github.com/nodeweir/nodeweir/provider/pool"
)

func TestRepeatedDeleteLowersTheTargetOnce(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(3)
		f.must(f.delete("a/2", "a/2"))
		f.wantInSnapshot(2)
		time.Sleep(5 * time.Minute)
		f.must(f.delete("a/2"))
		f.edit(func(g *cloudtest.Group) { g.Drop("a/2") })
		f.must(f.delete("a/2"))
		f.wantCalls("Delete", 1)
		f.wantInCloud(2, "a/2")
	})
}

func TestBadDeleteChangesNothing(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.setMinAndMax(2, 9)
		f.cloud.Add("b", 1)
		f.cloud.Add("a", 4)
		f.edit(func(g *cloudtest.Group) { g.Instance("a/4").State, g.Target = cloud.Standby, 3 })
		f.start()
		f.must(f.store.Increase(f.call(), "b", 1, nil))

		f.fails(f.delete("a/1", "b/1"), pool.ErrInvalid)
		f.fails(f.delete("a/1", f.pool("b").Instances[1].ID), pool.ErrInvalid)
		f.fails(f.delete(""), pool.ErrInvalid)
		f.fails(f.delete(make([]string, pool.MaxSize+1)...), pool.ErrInvalid)
		f.fails(f.delete("a/1", "a/2"), pool.ErrOutOfBounds)
		f.fails(f.delete("a/4"), pool.ErrUnsafe)
		f.must(f.delete())
		f.wantCalls("Delete", 0)
	})
}

func TestDeleteFindsAnInstanceThatWasNotYetPolled(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(1)
		f.resize(2)
		f.launch(1)
		f.must(f.delete("a/2"))
		f.wantInCloud(1, "a/2")
	})
}

// One after another, ten deletes of two seconds each would miss the deadline.
func TestConcurrentDeletesShareACall(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.setMinAndMax(2, 20)
		f.startWith(10)
		f.cloud.Intercept(cloudtest.On("Delete", cloudtest.Delay(2*time.Second)))
		var callers sync.WaitGroup
		results := make([]error, 10)
		for i := range results {
			callers.Go(func() { results[i] = f.delete(fmt.Sprintf("a/%d", i+1)) })
		}
		callers.Wait()

		rejected := 0
		for i, err := range results {
			actual := f.cloud.Actual("a")
			if terminated := actual.Instance(fmt.Sprintf("a/%d", i+1)).State == cloud.Deleting; terminated != (err == nil) {
				f.Errorf("a/%d: terminated = %t, but the error is %v", i+1, terminated, err)
			}
			if err != nil {
				f.fails(err, pool.ErrOutOfBounds)
				rejected++
			}
		}
		if rejected != 2 {
			f.Errorf("%d deletes were rejected, want the 2 below the minimum", rejected)
		}
		f.wantInSnapshot(2)
	})
}

func TestLostReplyToDeleteIsConfirmedByReading(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(3)
		f.cloud.Intercept(cloudtest.On("Delete", loseReply))
		time.AfterFunc(8*time.Second, f.cloud.Freeze())
		f.fails(f.delete("a/1"), context.DeadlineExceeded)
		f.must(f.delete("a/1"))
		f.wantCalls("Delete", 1)
		f.wantInCloud(2, "a/1")
		f.wantInSnapshot(2)
	})
}

func TestPartlyFailedDeleteShowsWhatWent(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(3)
		f.cloud.Intercept(cloudtest.On("Delete", once(func(context.Context, cloudtest.Call, func()) error {
			f.edit(func(g *cloudtest.Group) { g.Delete("a/1") })
			return cloud.ErrRejected
		})))
		f.fails(f.delete("a/1", "a/2"), cloud.ErrRejected)
		f.wantInSnapshot(2)
		f.must(f.delete("a/1", "a/2"))
		f.wantInCloud(1, "a/1", "a/2")
	})
}

func TestThrottledDeleteResumesWhereItStopped(t *testing.T) {
	inStyle(t, cloudtest.Counted, func(f *fixture) {
		f.startWith(3)
		f.cloud.Freeze()
		f.cloud.Intercept(cloudtest.On("Delete", once(func(context.Context, cloudtest.Call, func()) error {
			f.edit(func(g *cloudtest.Group) { g.Delete("a/1") })
			return &cloud.PartialDeleteError{Deleted: []string{"a/1"}, Err: cloud.ErrThrottled}
		})))
		f.must(f.delete("a/1", "a/2"))
		f.wantInCloud(1, "a/1", "a/2")
		f.wantInSnapshot(1)
	})
}

func TestOrderThatIsFilledWhileItsDeleteIsThrottledIsKept(t *testing.T) {
	inStyle(t, cloudtest.Named, func(f *fixture) {
		f.startWith(1)
		f.must(f.increase(1))
		time.Sleep(3 * time.Second)
		f.cloud.Intercept(cloudtest.On("Delete", once(func(context.Context, cloudtest.Call, func()) error {
			f.launch(1)
			// Long enough for the poller to see the launch before the next attempt.
			time.Sleep(2 * time.Second)
			return cloud.ErrThrottled
		})))
		f.must(f.delete("a/2"))
		f.wantInCloud(2)
	})
}

func TestDeleteIsNotSentAfterItsCallerLeft(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(3)
		f.cloud.Intercept(cloudtest.On("Delete", once(cloudtest.Delay(20*time.Second))))
		f.fails(f.delete("a/1"), context.DeadlineExceeded)
		f.fails(f.delete("a/2"), context.DeadlineExceeded)
		time.Sleep(time.Minute)
		f.must(f.delete("a/3"))
		f.wantInCloud(1, "a/1", "a/3")
	})
}

func TestInstancesAndOrdersInOneDelete(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(2)
		f.must(f.increase(2))
		time.Sleep(3 * time.Second)
		orders := f.ids(cloud.Ordered)
		f.must(f.delete("a/1", orders[1]))
		f.wantInCloud(2, "a/1")
		if got := f.ids(cloud.Ordered); len(got) != 1 || got[0] != orders[0] {
			f.Errorf("orders = %v, want only %s", got, orders[0])
		}
		f.must(f.delete(orders[1]))
		f.wantInCloud(2, "a/1")
	})
}
