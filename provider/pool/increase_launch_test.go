package pool_test

import (
	"context"
	"fmt"
	"maps"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
	"github.com/nodeweir/nodeweir/provider/pool"
)

type byZone = map[string]int

// launching runs a test on an empty group that can launch in the zones x, y and z.
func launching(t *testing.T, stock byZone, test func(*fixture)) {
	t.Helper()
	inStyle(t, cloudtest.Counted, func(f *fixture) {
		f.cloud.Add("a", 0)
		f.edit(func(g *cloudtest.Group) { g.DirectLaunchZones, g.Stock, g.Max = []string{"x", "y", "z"}, stock, 500 })
		f.start()
		test(f)
	})
}

func (f *fixture) increaseIn(delta int, zones ...string) error {
	return f.store.Increase(f.call(), "a", delta, nil, zones...)
}

// wantZones checks the instances in the cloud and in the snapshot, and that no order is left.
func (f *fixture) wantZones(want byZone) {
	f.Helper()
	actual := f.cloud.Actual("a")
	inCloud, inSnapshot := cloud.LiveByZone(actual.Instances), cloud.LiveByZone(f.pool("a").Instances)
	if !maps.Equal(inCloud, want) || !maps.Equal(inSnapshot, want) {
		f.Fatalf("the cloud has %v and the snapshot %v, want %v", inCloud, inSnapshot, want)
	}
	f.wantInCloud(actual.Live())
	f.wantInSnapshot(actual.Live())
}

func TestLaunchZones(t *testing.T) {
	for name, test := range map[string]struct {
		delta   int
		zones   []string
		stock   byZone
		want    byZone
		soldOut bool
		err     error
	}{
		"evenly":                        {delta: 4, want: byZone{"x": 2, "y": 1, "z": 1}},
		"as asked, and the rest evenly": {delta: 4, zones: []string{"z", "", "z"}, want: byZone{"x": 1, "y": 1, "z": 2}},
		"more zones than instances":     {delta: 1, zones: []string{"y", "z"}, want: byZone{"y": 1}},
		"a zone that the group lacks":   {delta: 1, zones: []string{"w"}, want: byZone{"x": 1}},
		"more than one call takes":      {delta: 330, want: byZone{"x": 110, "y": 110, "z": 110}},
		"around a sold-out zone":        {delta: 7, stock: byZone{"x": 1}, want: byZone{"x": 1, "y": 3, "z": 3}},
		"not in place of a needed zone": {delta: 2, zones: []string{"y"}, stock: byZone{"y": 0}, want: byZone{"x": 1}, soldOut: true},
		"all sold out":                  {delta: 2, stock: byZone{"x": 0, "y": 0, "z": 0}, want: byZone{}, soldOut: true, err: pool.ErrDirectLaunchFailed},
	} {
		t.Run(name, func(t *testing.T) {
			launching(t, test.stock, func(f *fixture) {
				f.fails(f.increaseIn(test.delta, test.zones...), test.err)
				f.wantZones(test.want)
				f.wantCalls("Increase", 0)
				if soldOut := !f.pool("a").DirectLaunchFailedAt.IsZero(); soldOut != test.soldOut {
					f.Errorf("sold out = %v", soldOut)
				}
			})
		})
	}
}

func loseLaunchReply(_ context.Context, _ cloudtest.Call, apply func()) error {
	apply()
	return cloud.ErrSafeToResend
}

func TestLaunchWithLostReply(t *testing.T) {
	for name, test := range map[string]struct {
		stock       byZone
		stale       bool
		calls, want int
	}{
		"a read shows it": {calls: 1, want: 2},
		"reads are stale": {stale: true, calls: 2, want: 2},
		"it fell short":   {stock: byZone{"y": 1}, calls: 2, want: 1},
	} {
		t.Run(name, func(t *testing.T) {
			launching(t, test.stock, func(f *fixture) {
				if test.stale {
					f.cloud.Freeze()
				}
				f.cloud.Intercept(cloudtest.On("LaunchDirectly", once(loseLaunchReply)))
				f.must(f.increaseIn(2, "y", "y"))
				time.Sleep(time.Minute)
				f.wantZones(byZone{"y": test.want})
				f.wantCalls("LaunchDirectly", test.calls)
			})
		})
	}
}

func TestThrottlingDoesNotRepeatEarlierLaunches(t *testing.T) {
	launching(t, nil, func(f *fixture) {
		f.cloud.Intercept(cloudtest.On("LaunchDirectly", func(_ context.Context, _ cloudtest.Call, apply func()) error {
			if f.cloud.Calls("LaunchDirectly") == 2 {
				return cloud.ErrThrottled
			}
			apply()
			return nil
		}))
		f.must(f.increaseIn(2, "z", "y"))
		f.wantZones(byZone{"y": 1, "z": 1})
	})
}

func TestAnIncreaseReplacesAnUnconfirmedLaunch(t *testing.T) {
	launching(t, nil, func(f *fixture) {
		f.cloud.Freeze()
		f.cloud.Intercept(cloudtest.On("LaunchDirectly", loseReply))
		f.must(f.increaseIn(2, "y", "y"))
		time.Sleep(20 * time.Second)
		f.wantInSnapshot(0)
		f.must(f.increase(1))
		f.wantInCloud(2)
		f.wantCalls("LaunchDirectly", 1)
	})
}

func TestLaunchedInstancesOutlastAReadThatLacksThem(t *testing.T) {
	launching(t, nil, func(f *fixture) {
		f.must(f.increaseIn(1, "y"))
		f.edit(func(g *cloudtest.Group) { g.Instances = nil })
		time.Sleep(5 * time.Second)
		if len(f.ids(cloud.Running)) != 1 {
			f.Fatalf("the instances are %v", f.pool("a").Instances)
		}
		time.Sleep(2 * time.Minute)
		if len(f.ids(cloud.Ordered)) != 1 {
			f.Fatalf("the instances are still %v", f.pool("a").Instances)
		}
	})
}

func TestFallbackFromLaunch(t *testing.T) {
	for name, test := range map[string]struct {
		intercept cloudtest.Interceptor
		zones     []string
		want      int
	}{
		"any zone will do":      {cloudtest.FailWith(cloud.ErrCannotLaunchDirectly), nil, 3},
		"zones were counted on": {cloudtest.FailWith(cloud.ErrCannotLaunchDirectly), []string{"y"}, 0},
		"it may have been applied": {func(_ context.Context, _ cloudtest.Call, apply func()) error {
			apply()
			return fmt.Errorf("%w: %w", cloud.ErrCannotLaunchDirectly, cloud.ErrOutcomeUnknown)
		}, nil, 3},
	} {
		t.Run(name, func(t *testing.T) {
			launching(t, nil, func(f *fixture) {
				f.cloud.Intercept(cloudtest.On("LaunchDirectly", func(ctx context.Context, call cloudtest.Call, apply func()) error {
					f.edit(func(g *cloudtest.Group) { g.DirectLaunchZones = nil })
					return test.intercept(ctx, call, apply)
				}))
				f.must(f.increaseIn(3, test.zones...))
				f.wantInCloud(test.want)
				f.wantInSnapshot(test.want)
				if p := f.pool("a"); p.CanChooseZones || len(p.Warnings) > 0 {
					f.Errorf("chooses zones = %v, warnings %v", p.CanChooseZones, p.Warnings)
				}
			})
		})
	}
}

func TestFallbackFromLaunchReadsAgain(t *testing.T) {
	launching(t, nil, func(f *fixture) {
		f.cloud.Intercept(cloudtest.On("LaunchDirectly", func(context.Context, cloudtest.Call, func()) error {
			f.resize(5)
			f.launch(5)
			return cloud.ErrCannotLaunchDirectly
		}))
		f.must(f.increase(2))
		f.wantInCloud(7)
	})
}

func TestThrottledLaunchIsNoFailureOfItsZone(t *testing.T) {
	launching(t, nil, func(f *fixture) {
		f.edit(func(g *cloudtest.Group) { g.ThrottledLaunches = 1 })
		f.must(f.increaseIn(1, "y"))
		f.wantZones(byZone{"y": 1})
	})
}

func TestLaunchIsNotResentPastTheMaximum(t *testing.T) {
	launching(t, nil, func(f *fixture) {
		f.cloud.Intercept(cloudtest.On("LaunchDirectly", once(func(context.Context, cloudtest.Call, func()) error {
			f.resize(499)
			return cloud.ErrSafeToResend
		})))
		f.must(f.increaseIn(2, "y", "y"))
		time.Sleep(time.Minute)
		f.wantInCloud(499)
	})
}

// slowFleet keeps the first launch in progress for a time. Its repeats get no result until then.
func slowFleet(d time.Duration) cloudtest.Interceptor {
	var started, finished atomic.Bool
	return cloudtest.On("LaunchDirectly", func(_ context.Context, _ cloudtest.Call, apply func()) error {
		if finished.Load() {
			apply()
			return nil
		}
		if !started.Swap(true) {
			time.AfterFunc(d, func() {
				apply()
				finished.Store(true)
			})
		}
		return cloud.ErrSafeToResend
	})
}

func TestUnconfirmedLaunchIsResentBeforeTheNextIncrease(t *testing.T) {
	for name, test := range map[string]struct {
		fleetTime time.Duration
		stock     byZone
		next      int
		want      byZone
	}{
		"the same again":       {fleetTime: 3 * time.Minute, next: 2, want: byZone{"y": 2}},
		"more":                 {fleetTime: 3 * time.Minute, next: 3, want: byZone{"x": 1, "y": 2}},
		"it falls short":       {fleetTime: 3 * time.Minute, stock: byZone{"y": 1}, next: 2, want: byZone{"x": 1, "y": 1}},
		"it fails":             {fleetTime: 3 * time.Minute, stock: byZone{"y": 0}, next: 1, want: byZone{"x": 1}},
		"a part has shown":     {fleetTime: 125 * time.Second, stock: byZone{"y": 1}, next: 1, want: byZone{"x": 1, "y": 1}},
		"it outlasts the next": {fleetTime: 5 * time.Minute, next: 2, want: byZone{"y": 2}},
	} {
		t.Run(name, func(t *testing.T) {
			launching(t, test.stock, func(f *fixture) {
				f.cloud.Intercept(slowFleet(test.fleetTime))
				f.must(f.increaseIn(2, "y", "y"))
				time.Sleep(150 * time.Second)
				f.must(f.increase(test.next))
				time.Sleep(5 * time.Minute)
				f.wantZones(test.want)
				f.wantCalls("Increase", 0)
			})
		})
	}
}
