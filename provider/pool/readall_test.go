package pool_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
)

func TestReadAllShowsAnotherReplicasOrder(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.cloud.Add("quiet", 1)
		f.startWith(1)
		time.Sleep(10 * time.Second)
		synctest.Wait() // Run wakes at this very instant, and would read the group too.
		f.resize(4)
		reads := f.cloud.Calls("Read")
		f.must(f.store.ReadAll(f.call()))
		f.wantInSnapshot(4)
		if more := f.cloud.Calls("Read") - reads; more > 1 {
			f.Errorf("%d groups were read, though one has changed", more)
		}
	})
}

func TestOlderAnswersDoNotUndoARefresh(t *testing.T) {
	for _, method := range []string{"List", "Read"} {
		t.Run(method, func(t *testing.T) {
			inBothStyles(t, func(f *fixture) {
				f.startWith(1)
				asked := make(chan struct{})
				f.cloud.Intercept(cloudtest.On(method, once(func(_ context.Context, _ cloudtest.Call, apply func()) error {
					apply()
					close(asked)
					time.Sleep(5 * time.Second)
					return nil
				})))
				f.store.PollSoon("a")
				<-asked

				f.resize(4)
				f.cloud.Add("new", 0)
				f.must(f.store.ReadAll(f.call()))
				for range 40 {
					f.wantInSnapshot(4)
					f.pool("new")
					time.Sleep(250 * time.Millisecond)
				}
			})
		})
	}
}

func TestReadAllOutlastsATransientFault(t *testing.T) {
	for _, method := range []string{"List", "Read"} {
		t.Run(method, func(t *testing.T) {
			inBothStyles(t, func(f *fixture) {
				f.startWith(1)
				f.resize(4)
				f.cloud.Intercept(cloudtest.On(method, cloudtest.FailWith(cloud.ErrThrottled)))
				time.AfterFunc(2*time.Second, func() { f.cloud.Intercept(nil) })
				f.must(f.store.ReadAll(f.call()))
				f.wantInSnapshot(4)
			})
		})
	}
}

func TestFailedRefreshIsRetriedSoon(t *testing.T) {
	for _, method := range []string{"List", "Read"} {
		t.Run(method, func(t *testing.T) {
			inStyle(t, cloudtest.Named, func(f *fixture) {
				f.startWith(1)
				f.resize(4)
				f.cloud.Intercept(cloudtest.On(method, cloudtest.FailWith(errOutage)))
				f.fails(f.store.ReadAll(f.call()), errOutage)
				f.wantInSnapshot(1)
				f.cloud.Intercept(nil)
				time.Sleep(3 * time.Second)
				f.wantInSnapshot(4)
			})
		})
	}
}

func TestReadAllReadsPastAZoneThatIsDown(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(1)
		f.resize(4)
		f.cloud.FailScopes(map[string]error{"elsewhere": errOutage})
		f.fails(f.store.ReadAll(f.call()), errOutage)
		f.wantInSnapshot(4)
	})
}

func TestReadAllDoesNotWaitOutADenial(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(1)
		f.cloud.Intercept(cloudtest.FailWith(cloud.ErrForbidden))
		f.fails(f.store.ReadAll(f.Context()), cloud.ErrForbidden)
		f.wantInSnapshot(1)
	})
}
