package saved

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/consolidation"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// fakePools has a pool "large" at $0.90 an hour, and a pool "small" at $0.30.
type fakePools struct {
	large, small int
	unneeded     *time.Duration
}

func (f *fakePools) Snapshot() *pool.Snapshot {
	of := func(id string, target int, hourly float64) *pool.Pool {
		settings := config.Pool{HourlyPrice: &hourly, Autoscaler: config.AutoscalingOptions{ScaleDownUnneededTime: f.unneeded}}
		return &pool.Pool{ID: id, Target: target, MachineSpec: &cloud.MachineSpec{}, Settings: settings}
	}
	return pool.NewSnapshot(of("large", f.large, 0.9), of("small", f.small, 0.3))
}

func newCounter(f *fakePools) *Counter {
	return New(Config{Pools: f, UnneededTime: func() (time.Duration, bool) { return 0, false }})
}

func wantTotal(t *testing.T, c *Counter, want ...status.Saving) {
	t.Helper()
	if diff := cmp.Diff(want, c.Total().Entries, cmpopts.EquateApprox(0, 1e-9), cmpopts.EquateEmpty()); diff != "" {
		t.Error(diff)
	}
}

func TestAnAvoidedNodeCountsForTenMinutesAtMost(t *testing.T) {
	for unneeded, hours := range map[*time.Duration]float64{nil: 1, new(time.Minute): 0.1, new(2 * time.Hour): 1} {
		c := newCounter(&fakePools{unneeded: unneeded})
		c.Avoided(status.ScaleUpAvoided, 6, "large", "small", "unknown")
		wantTotal(t, c, status.Saving{Pool: "small", Cause: status.ScaleUpAvoided, NodeHours: hours, Dollars: 0.3 * hours})
	}
}

func TestAMoveCountsWhileItsSavingLasts(t *testing.T) {
	large := &consolidation.Node{Pool: &consolidation.Pool{ID: "large"}}
	twoForOne := consolidation.Move{Remove: []*consolidation.Node{large, large}, Add: []*consolidation.Pool{{ID: "small"}}, Saving: 1.5}
	for name, c := range map[string]struct {
		// later has the sizes from the second hour on.
		later fakePools
		hours float64
	}{
		"nothing changes":          {fakePools{large: 2, small: 1}, 24},
		"a like move follows":      {fakePools{large: 0, small: 2}, 24},
		"the load goes":            {fakePools{large: 2, small: 0}, 1},
		"the nodes come back":      {fakePools{large: 4, small: 1}, 1},
		"the small pool grows too": {fakePools{large: 2, small: 2}, 1 + 23*0.8},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := &fakePools{large: 2, small: 1}
				counter := newCounter(f)
				counter.Moved(twoForOne)
				// The autoscaler might have removed this node too.
				counter.Moved(consolidation.Move{Remove: []*consolidation.Node{large}, Saving: 0.9})
				for range 30 {
					time.Sleep(time.Hour)
					counter.accrue()
					*f = c.later
				}
				wantTotal(t, counter, status.Saving{Pool: "large", Cause: status.Consolidating, NodeHours: c.hours, Dollars: 1.5 * c.hours})
			})
		})
	}
}
