package pool_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
)

func (f *fixture) addMany(groups, size int) {
	for i := range groups {
		f.cloud.Add(fmt.Sprint("g", i), size)
	}
}

// readsIn counts the reads of single groups in the time to come.
func (f *fixture) readsIn(d time.Duration) int {
	before := f.cloud.Calls("Read")
	time.Sleep(d)
	return f.cloud.Calls("Read") - before
}

func TestQuietPoolsCostOnlyTheListing(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.addMany(50, 3)
		f.start()
		reads := f.cloud.Calls("Read")
		time.Sleep(10*time.Minute + 30*time.Second)
		f.wantCalls("List", 8)
		f.wantCalls("Read", reads)
		f.wantCalls("MachineSpec", 50)
		if age := time.Since(f.pool("g0").ReadAt); age > 80*time.Second {
			f.Errorf("ReadAt is %v old", age)
		}
	})
}

func TestPoolIsQuietAgainOnceItIsStable(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(0)
		f.must(f.increase(1))
		if reads := f.readsIn(20 * time.Second); reads < 8 || reads > 10 {
			f.Errorf("%d reads in 20 s with a launch outstanding, want one every 2 s", reads)
		}
		time.Sleep(15 * time.Minute)
		if reads := f.readsIn(5 * time.Minute); reads > 5 {
			f.Errorf("%d reads in 5 min of a stalled pool, want at most one a minute", reads)
		}
		f.launch(1)
		time.Sleep(3 * time.Minute)
		if reads := f.readsIn(5 * time.Minute); reads > 0 {
			f.Errorf("%d reads of a stable pool", reads)
		}
	})
}

func TestManyBusyPoolsShareARate(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.addMany(100, 0)
		f.start()
		for _, p := range f.store.Snapshot().Pools() {
			f.must(f.store.Increase(f.call(), p.ID, 1, nil))
		}
		if reads := f.readsIn(50 * time.Second); reads < 100 || reads > 250 {
			f.Errorf("%d reads in 50 s, want each pool read and at most five a second", reads)
		}
	})
}

func TestOutsideChangeShowsWithTheNextListing(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.cloud.Add("gone", 1)
		f.startWith(1)
		f.resize(3)
		f.launch(2)
		f.cloud.Remove("gone")
		f.cloud.Add("new", 2)
		time.Sleep(82 * time.Second)
		f.wantInSnapshot(3)
		snapshot := f.store.Snapshot()
		if _, found := snapshot.Get("gone"); found {
			f.Error("a deleted group is still offered")
		}
		if p, found := snapshot.ForInstance("new/2"); !found || p.MachineSpec == nil {
			f.Error("a new group is not offered with its machine")
		}
	})
}

func TestAPeriodicReadFindsWhatListingsCannotShow(t *testing.T) {
	inStyle(t, cloudtest.Named, func(f *fixture) {
		f.startWith(1)
		f.edit(func(g *cloudtest.Group) {
			g.Lose("a/1")
			g.Launch(1)
		})
		time.Sleep(31 * time.Minute)
		if got := f.ids(cloud.Running); len(got) != 1 || got[0] != "a/2" {
			f.Errorf("running = %v, want the replacement", got)
		}
	})
}

func TestPollSoon(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(1)
		f.store.PollSoon("unknown")
		f.store.PollSoon("a")
		time.Sleep(10 * time.Second)
		f.resize(2)
		f.launch(1)
		time.Sleep(3 * time.Second)
		f.wantInSnapshot(2)
		time.Sleep(2 * time.Minute)
		if reads := f.readsIn(5 * time.Minute); reads > 0 {
			f.Errorf("%d reads long after", reads)
		}
	})
}

func TestMachineFollowsTheGroup(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(1)
		f.edit(func(g *cloudtest.Group) {
			g.MachineRevision, g.MachineSpec.LaunchConfig = "2", "2"
			g.MachineSpec.Expires = time.Now().Add(20 * time.Minute)
		})
		time.Sleep(82 * time.Second)
		if got := f.pool("a").MachineSpec.LaunchConfig; got != "2" {
			f.Fatalf("after a change to the group, the launch config is %q", got)
		}
		f.edit(func(g *cloudtest.Group) { g.MachineSpec.LaunchConfig = "3" })
		time.Sleep(21 * time.Minute)
		if got := f.pool("a").MachineSpec.LaunchConfig; got != "3" {
			f.Fatalf("after the alias moved, the launch config is %q", got)
		}

		f.cloud.Intercept(cloudtest.On("MachineSpec", cloudtest.FailWith(errOutage)))
		time.Sleep(21 * time.Minute)
		if p := f.pool("a"); p.MachineSpec == nil || len(p.Faults) != 1 {
			f.Errorf("after a failed lookup: machine %v, faults %q", p.MachineSpec, p.Faults)
		}
	})
}

func TestHungPoolDelaysNoOther(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.cloud.Add("hung", 1)
		f.startWith(0)
		f.cloud.Intercept(func(ctx context.Context, call cloudtest.Call, apply func()) error {
			if call.ID == "hung" {
				return cloudtest.Delay(time.Hour)(ctx, call, apply)
			}
			apply()
			return nil
		})
		f.store.PollSoon("hung")
		f.must(f.increase(1))
		time.Sleep(5 * time.Second)
		f.launch(1)
		time.Sleep(3 * time.Second)
		if len(f.ids(cloud.Running)) != 1 {
			f.Error("the launch has not been seen")
		}
		time.Sleep(30 * time.Second)
		if p := f.pool("hung"); len(p.Faults) != 1 || len(p.Instances) != 1 || !p.Refusal.IsZero() {
			f.Errorf("the hung pool is %+v, want its last state and a fault", p)
		}
	})
}
