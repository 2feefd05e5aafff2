package pool_test

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// The time is virtual, so this counts round trips and not the machine's speed.
func TestLoadReadsGroupsConcurrently(t *testing.T) {
	inStyle(t, cloudtest.Named, func(f *fixture) {
		f.addMany(500, 2)
		f.cloud.Intercept(cloudtest.Delay(200 * time.Millisecond)) // Two calls of 100 ms.
		began := time.Now()
		f.start()
		if took := time.Since(began); took > 4*time.Second || len(f.store.Snapshot().Pools()) != 500 {
			f.Errorf("%d pools after %v", len(f.store.Snapshot().Pools()), took)
		}
	})
}

func TestOutageKeepsTheLastKnownState(t *testing.T) {
	outages := map[string]func(*cloudtest.Cloud){
		"zone":  func(c *cloudtest.Cloud) { c.FailScopes(map[string]error{"zone": errOutage}) },
		"cloud": func(c *cloudtest.Cloud) { c.Intercept(cloudtest.FailWith(errOutage)) },
	}
	for name, begin := range outages {
		t.Run(name, func(t *testing.T) {
			inBothStyles(t, func(f *fixture) {
				var log bytes.Buffer
				f.config.Log = slog.New(slog.NewTextHandler(&log, nil))
				f.startWith(2)
				begin(f.cloud)
				time.Sleep(10 * time.Minute)
				f.wantInSnapshot(2)
				f.wantRefusal("")
				if len(f.pool("a").Faults) == 0 || len(f.store.Snapshot().Faults()) != 1 {
					f.Errorf("faults = %q and %q", f.pool("a").Faults, f.store.Snapshot().Faults())
				}
				synctest.Wait()
				if lines := strings.Count(log.String(), "outage"); lines != 2 {
					f.Errorf("want one line for discovery and one for the pool, got:\n%s", &log)
				}

				f.cloud.FailScopes(nil)
				f.cloud.Intercept(nil)
				time.Sleep(82 * time.Second)
				if len(f.pool("a").Faults)+len(f.store.Snapshot().Faults()) > 0 {
					f.Errorf("faults outlast the outage: %q", f.pool("a").Faults)
				}
			})
		})
	}
}

func TestUnreadGroupIsNotOfferedAsEmpty(t *testing.T) {
	inStyle(t, cloudtest.Named, func(f *fixture) {
		f.cloud.Intercept(cloudtest.On("Read", cloudtest.FailWith(errOutage)))
		f.startWith(2)
		f.wantRefusal("not been read")
		f.cloud.Intercept(nil)
		time.Sleep(3 * time.Second)
		f.wantRefusal("")
		f.wantInSnapshot(2)
	})
}

func TestLoadFailsOnlyIfEveryCloudDoes(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		down := cloudtest.New(cloudtest.Counted)
		down.Add("late", 1)
		down.Intercept(cloudtest.FailWith(errOutage))
		f.fails(pool.New(pool.Config{Clouds: []cloud.Cloud{down}}).Load(f.Context()), errOutage)

		f.config.Clouds = append(f.config.Clouds, down)
		f.startWith(1)
		f.wantInSnapshot(1)
		down.Intercept(nil)
		time.Sleep(3 * time.Second)
		f.pool("late")
	})
}

func TestFirstCloudKeepsASharedID(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		elsewhere := cloudtest.New(cloudtest.Counted)
		elsewhere.Add("a", 7)
		elsewhere.Edit("a", func(g *cloudtest.Group) { g.Scope = "elsewhere" })
		f.config.Clouds = []cloud.Cloud{f.cloud, f.cloud, elsewhere}
		f.startWith(1)
		time.Sleep(3 * time.Minute)
		f.must(f.increase(1))
		f.wantInCloud(2)
		if faults := f.store.Snapshot().Faults(); len(faults) != 1 || !strings.Contains(faults[0].String(), "elsewhere") {
			f.Errorf("faults = %q, want one for the group elsewhere", faults)
		}
	})
}

func TestReplace(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		dropped, added := cloudtest.New(cloudtest.Counted), cloudtest.New(cloudtest.Named)
		dropped.Add("dropped", 1)
		added.Add("added", 1)
		f.config.Clouds = append(f.config.Clouds, dropped)
		f.startWith(1)
		f.cloud.Freeze()
		f.must(f.increase(1))

		added.Intercept(once(cloudtest.FailWith(errOutage)))
		f.fails(f.store.Replace(f.Context(), []cloud.Cloud{added, f.cloud}, nil), errOutage)
		f.pool("dropped")

		f.must(f.store.Replace(f.Context(), []cloud.Cloud{added, f.cloud}, nil))
		time.Sleep(82 * time.Second)
		f.wantInSnapshot(2)
		if pools := f.store.Snapshot().All(); len(pools) != 2 || pools[1].ID != "added" || dropped.Calls("List") != 1 {
			f.Errorf("%d pools, and %d listings of the dropped cloud", len(pools), dropped.Calls("List"))
		}
	})
}

func TestReplaceOffersNoPoolWithoutItsRules(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(1)
		added := cloudtest.New(cloudtest.Counted)
		added.Add("added", 1)
		f.setMinAndMax(0, 3)
		f.must(f.store.Replace(f.Context(), []cloud.Cloud{added}, f.config.Rules))
		if got := f.pool("added").Max; got != 3 {
			f.Errorf("its maximum is %d, want 3", got)
		}
	})
}

func TestReplaceKeepsThePoolsOfAProjectThatCannotBeListed(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.cloud.Add("a", 2)
		f.edit(func(g *cloudtest.Group) { g.Scope = "project/zone" })
		f.start()

		// A new client has never seen the group, so it cannot name its zone.
		fresh := cloudtest.New(cloudtest.Named)
		fresh.FailScopes(map[string]error{"project": errOutage})
		f.must(f.store.Replace(f.Context(), []cloud.Cloud{fresh}, nil))
		f.wantInSnapshot(2)
	})
}

func TestLoadingAgainMovesNoPoolToACloudThatIsDown(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		down := cloudtest.New(cloudtest.Counted)
		down.Intercept(cloudtest.FailWith(errOutage))
		f.config.Clouds = []cloud.Cloud{down, f.cloud}
		f.startWith(1)
		f.must(f.store.Load(f.Context()))
		f.must(f.increase(1))
		f.wantInCloud(2)
	})
}

func TestWriteToAPoolThatWasJustDeselected(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(1)
		f.cloud.Intercept(cloudtest.On("Read", func(ctx context.Context, _ cloudtest.Call, apply func()) error {
			apply()
			return f.store.Replace(ctx, nil, nil)
		}))
		f.fails(f.delete("a/1"), pool.ErrUnknownPool)
		f.wantInCloud(1)
	})
}

func TestBounds(t *testing.T) {
	tests := []struct {
		name               string
		min, max           *int
		groupMin, groupMax int
		wantMin, wantMax   int
		warns              bool
	}{
		{"the group's own", nil, nil, 1, 9, 1, 9, false},
		{"narrower", new(2), new(4), 1, 9, 2, 4, false},
		{"wider than the group", new(1), new(4), 3, 3, 3, 3, true},
		{"below the group", nil, new(1), 3, 9, 3, 3, true},
		{"minimum over the maximum", new(12), nil, 0, 9, 9, 9, true},
		{"a group without a real maximum", nil, nil, 0, 1 << 30, 0, pool.MaxSize, true},
	}
	for _, test := range tests {
		inStyle(t, cloudtest.Counted, func(f *fixture) {
			f.cloud.Add("a", 3)
			f.edit(func(g *cloudtest.Group) { g.Min, g.Max = test.groupMin, test.groupMax })
			f.start()
			f.store.Reconfigure(config.PoolRules{{Match: "a", Pool: config.Pool{Min: test.min, Max: test.max}}})
			if p := f.pool("a"); p.Min != test.wantMin || p.Max != test.wantMax || (len(p.Warnings) > 0) != test.warns {
				f.Errorf("%s: %d..%d with warnings %q", test.name, p.Min, p.Max, p.Warnings)
			}
		})
	}
}

func TestSelectionWarnings(t *testing.T) {
	inStyle(t, cloudtest.Counted, func(f *fixture) {
		f.config.Rules = config.PoolRules{{Match: "a"}, {Match: "typo*"}}
		f.start()
		if got := f.store.Snapshot().Warnings().String(); !strings.Contains(got, "no group is selected") {
			f.Errorf("warnings with no groups: %s", got)
		}
		f.cloud.Add("a", 0)
		time.Sleep(82 * time.Second)
		if got := f.store.Snapshot().Warnings(); len(got) != 1 || !strings.Contains(got[0].String(), `"typo*"`) {
			f.Errorf("warnings = %q, want the rule that matches nothing", got)
		}
	})
}

func TestLimits(t *testing.T) {
	inStyle(t, cloudtest.Counted, func(f *fixture) {
		f.cloud.Add("a", 0)
		f.edit(func(g *cloudtest.Group) { g.Target = 1 << 30 })
		f.start()
		f.wantRefusal("over the limit")

		f.addMany(pool.MaxPools, 0)
		f.fails(pool.New(f.config).Load(context.Background()), pool.ErrTooManyPools)
		time.Sleep(81 * time.Second)
		if snapshot := f.store.Snapshot(); len(snapshot.All()) != pool.MaxPools || len(snapshot.Faults()) != 1 {
			f.Errorf("%d pools and faults %q", len(snapshot.All()), snapshot.Faults())
		}
	})
}

func TestPoolChangesOnlyWhenItsGroupDoes(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.cloud.Add("b", 1)
		f.startWith(1)
		a, b := f.pool("a"), f.pool("b")
		f.must(f.delete("a/1"))
		time.Sleep(10 * time.Second)
		if f.pool("b") != b || f.pool("a") == a {
			f.Error("only the pool that was written should be new")
		}
		if a.Target != 1 || a.Instances[0].State != cloud.Running {
			f.Errorf("an earlier snapshot was modified: %+v", a)
		}
	})
}

func TestMetrics(t *testing.T) {
	inStyle(t, cloudtest.Counted, func(f *fixture) {
		registry := prometheus.NewPedanticRegistry()
		f.config.Metrics = registry
		f.cloud.Add("b", 0)
		f.cloud.Edit("b", func(g *cloudtest.Group) { g.Refusal = condition.New(condition.GroupUnsupported, "weights", "") })
		f.startWith(1)
		f.cloud.Intercept(cloudtest.On("Increase", loseReply))
		f.must(f.increase(2))
		f.must(testutil.GatherAndCompare(registry, strings.NewReader(`
# HELP nodeweir_cloud_operations_total Operations on a cloud, each of one or more API calls, by result.
# TYPE nodeweir_cloud_operations_total counter
nodeweir_cloud_operations_total{operation="grow",result="unknown"} 1
nodeweir_cloud_operations_total{operation="list",result="ok"} 1
nodeweir_cloud_operations_total{operation="machine",result="ok"} 1
nodeweir_cloud_operations_total{operation="read",result="ok"} 2
# HELP nodeweir_pool_refused 1 if the pool is not offered to the autoscaler.
# TYPE nodeweir_pool_refused gauge
nodeweir_pool_refused{pool="a"} 0
nodeweir_pool_refused{pool="b"} 1
# HELP nodeweir_pool_target Machines that the pool is meant to have.
# TYPE nodeweir_pool_target gauge
nodeweir_pool_target{pool="a"} 3
nodeweir_pool_target{pool="b"} 0
`), "nodeweir_cloud_operations_total", "nodeweir_pool_refused", "nodeweir_pool_target"))
	})
}
