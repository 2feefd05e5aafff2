package price_test

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"math"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/price"
)

const day = 24 * time.Hour

// fixture is a cloud that lists everything at $1, or $0.50 for spot, for a day. It is
// also the storage and the log of the Fetcher in front of it.
type fixture struct {
	*testing.T
	*cloudtest.Cloud
	pools *pool.Store
	stop  func()

	mu sync.Mutex
	// fail is keyed by whether a call is for spot prices. context.DeadlineExceeded makes the call hang.
	fail       map[bool]error
	calls      int
	stored     []byte
	storageErr error
	log        strings.Builder
}

func inVirtualTime(t *testing.T, test func(*fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, Cloud: cloudtest.New(cloudtest.Counted), stop: func() {}, fail: map[bool]error{}}
		defer func() { f.stop() }()
		f.add("on-demand", "m5.large", false)
		test(f)
	})
}

func (f *fixture) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

func (f *fixture) Prices(ctx context.Context, products []cloud.Product) (_ cloud.PriceList, err error) {
	f.locked(func() { f.calls, err = f.calls+1, f.fail[products[0].Spot] })
	if errors.Is(err, context.DeadlineExceeded) {
		<-ctx.Done()
	}
	prices := cloud.PriceList{}
	for _, product := range products {
		prices[product] = cloud.Quote{Hourly: map[bool]float64{false: 1, true: 0.5}[product.Spot], Expires: time.Now().Add(day)}
	}
	return prices, err
}

func (f *fixture) Load(context.Context) (records []price.Record, err error) {
	if f.stored == nil {
		return nil, state.ErrAbsent
	}
	return records, json.Unmarshal(f.stored, &records)
}

func (f *fixture) Save(_ context.Context, records []price.Record) (err error) {
	if f.storageErr != nil {
		return f.storageErr
	}
	f.stored, err = json.Marshal(records)
	return err
}

func (f *fixture) Write(line []byte) (n int, err error) {
	f.locked(func() { n, err = f.log.Write(line) })
	return n, err
}

func (f *fixture) add(id, instanceType string, spot bool) {
	f.Add(id, 0)
	f.Edit(id, func(g *cloudtest.Group) {
		g.MachineSpec.Spot, g.MachineSpec.Billing.Types = spot, []cloud.InstanceType{{Name: instanceType, CPUs: 2, GiB: 8}}
	})
}

// start replaces any earlier process.
func (f *fixture) start(rules ...config.PoolRule) {
	f.Helper()
	f.stop()
	f.pools = pool.New(pool.Config{Clouds: []cloud.Cloud{f}, Rules: rules})
	f.discover()
	fetcher := price.NewFetcher(f.pools, slog.New(slog.NewTextHandler(f, nil)))
	fetcher.Load(f.Context(), f)
	ctx, cancel := context.WithCancel(f.Context())
	var running sync.WaitGroup
	running.Go(func() { fetcher.Run(ctx, f) })
	f.stop = func() { cancel(); running.Wait() }
	synctest.Wait()
}

func (f *fixture) discover() {
	f.Helper()
	if err := f.pools.Load(f.Context()); err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) want(id string, hourly float64, estimated bool) {
	f.Helper()
	p, _ := f.pools.Snapshot().Get(id)
	if got := price.Of(p, nil); math.Abs(got.Hourly-hourly) > 1e-9 || got.Estimated != estimated || (got.Error > 0) != estimated {
		f.Errorf("%s costs %+v, want %v, estimated: %v", id, got, hourly, estimated)
	}
}

func (f *fixture) wantCalls(calls, logLines int) {
	f.Helper()
	f.locked(func() {
		if log := f.log.String(); f.calls != calls || strings.Count(log, "\n") != logLines || strings.Count(log, "level=INFO") != logLines {
			f.Errorf("want %d calls and %d lines of information, got %d and:\n%s", calls, logLines, f.calls, log)
		}
	})
}

func TestPricesAreFetchedOnlyWhenMissingOrExpired(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		f.add("other", "c5.large", false)
		f.add("stated", "m5.large", true)
		f.start(config.PoolRule{Match: "stated", Pool: config.Pool{HourlyPrice: new(0.07)}})
		time.Sleep(day - time.Minute)
		f.want("on-demand", 1, false)
		f.want("stated", 0.07, false)
		f.wantCalls(1, 0)

		time.Sleep(2 * time.Minute)
		f.wantCalls(2, 0)

		f.add("new", "r5.large", false)
		f.discover()
		time.Sleep(10 * time.Second)
		f.want("new", 1, false)
		f.wantCalls(3, 0)
	})
}

func TestHourlyPriceBeatsAListPrice(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		f.add("reserved", "m5.large", false)
		f.start(config.PoolRule{Match: "reserved", Pool: config.Pool{HourlyPrice: new(0.0)}})
		f.want("on-demand", 1, false)
		f.want("reserved", 0, false)
	})
}

func TestPricesOutliveARestartAndAnOutageButNotForEver(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		f.start()
		f.locked(func() { f.fail[false] = cloud.ErrForbidden })
		f.start()
		f.want("on-demand", 1, false)
		f.wantCalls(1, 0)

		time.Sleep(8*day - time.Minute)
		f.want("on-demand", 1, false)
		time.Sleep(2 * time.Minute)
		f.want("on-demand", 0.096, true)
	})
}

func TestFailuresAreQuietAndRare(t *testing.T) {
	for failure, callsInADay := range map[error]int{cloud.ErrForbidden: 4, cloud.ErrThrottled: 12} {
		inVirtualTime(t, func(f *fixture) {
			f.fail[false] = failure
			f.start()
			time.Sleep(day - time.Minute)
			f.want("on-demand", 0.096, true)
			f.wantCalls(callsInADay, 1)

			f.locked(func() { f.fail[false] = nil })
			time.Sleep(6 * time.Hour)
			f.want("on-demand", 1, false)
		})
	}
}

func TestAnEndpointThatHangsDoesNotDelayTheOther(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		f.add("spot", "m5.large", true)
		f.fail[false] = context.DeadlineExceeded
		f.start()
		f.want("spot", 0.5, false)
		f.want("on-demand", 0.096, true)
	})
}

func TestPricesWorkWithoutStorage(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		f.stored, f.storageErr = []byte("damaged"), errors.New("forbidden")
		f.start()
		time.Sleep(2*day + time.Minute)
		f.want("on-demand", 1, false)
		f.wantCalls(3, 2)
	})
}

func TestAMixOfListedAndEstimatedPricesHasTheErrorOfItsEstimatedPart(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		f.Edit("on-demand", func(g *cloudtest.Group) { g.MachineSpec.Billing.SpotShare = 0.5 })
		f.fail[false] = cloud.ErrForbidden
		f.start()
		f.want("on-demand", (0.5+0.096)/2, true)
		p, _ := f.pools.Snapshot().Get("on-demand")
		if got := price.Of(p, nil); math.Abs(got.Hourly*got.Error-0.096/2*0.1) > 1e-9 {
			f.Errorf("got %+v", got)
		}
	})
}
