package contract

import (
	"cmp"
	"log/slog"
	"math"
	"testing"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/price"
)

// prices starts afresh, as a new process does, and returns the price of each pool by name.
func (s subject) prices(t *testing.T) map[string]price.Price {
	t.Helper()
	pools := pool.New(pool.Config{Clouds: []cloud.Cloud{s.Cloud}})
	require.NoError(t, pools.Load(t.Context()))
	price.NewFetcher(pools, slog.New(slog.NewTextHandler(t.Output(), nil))).Fetch(t.Context())
	prices := map[string]price.Price{}
	for _, p := range pools.Snapshot().Pools() {
		if len(p.Faults) > 0 {
			t.Errorf("%s has faults: %v", p.Name, p.Faults)
		}
		prices[p.Name] = price.Of(p, cmp.Or(p.MachineSpec, &cloud.MachineSpec{}).Capacity)
	}
	return prices
}

// wantPrices checks list prices. Zero stands for an estimate.
func (s subject) wantPrices(t *testing.T, want map[string]float64) {
	t.Helper()
	prices := s.prices(t)
	for name, hourly := range want {
		got := prices[name]
		if got.Estimated != (hourly == 0) || got.Estimated != (got.Error > 0) || got.Hourly < 0.01 || hourly > 0 && math.Abs(got.Hourly-hourly) > 1e-6 {
			t.Errorf("%s costs %+v, want %v", name, got, hourly)
		}
	}
}

var priceCalls = sim.Operation("GetProducts", "DescribeSpotPriceHistory", "services.skus.list")

func TestPricesUnderFaults(t *testing.T) {
	for name, c := range map[string]struct {
		fault     sim.Fault
		estimated bool
	}{
		"throttled twice": {sim.Fault{Effect: sim.Throttle, Times: 2}, false},
		"a lost reply":    {sim.Fault{Effect: sim.LoseReply, Times: 1}, false},
		"forbidden":       {sim.Fault{Effect: sim.Forbid}, true},
		"an outage":       {sim.Fault{Effect: sim.Fail}, true},
	} {
		t.Run(name, func(t *testing.T) {
			serveEachCloud(t, func(s *served) {
				s.add(s.T, sim.Spec{Name: "spot", Spot: true})
				c.fault.Match = priceCalls
				removeFault := s.sim.Faults().Inject(c.fault)
				got := s.prices(s.T)
				removeFault()
				for name, listed := range s.prices(s.T) {
					if listed.Estimated || got[name].Estimated != c.estimated || math.Abs(got[name].Hourly-listed.Hourly) > got[name].Hourly*got[name].Error {
						s.Errorf("%s costs %+v, and without the fault %+v", name, got[name], listed)
					}
				}
			})
		})
	}
}

// Moto has no Price List API, and gives every spot instance a token price.
func TestMotoPricesAreEstimated(t *testing.T) {
	m := startMoto(t)
	onDemand, spot := m.add(t, sim.Spec{}), m.add(t, sim.Spec{Name: "spot", Spot: true})
	m.wantPrices(t, map[string]float64{onDemand.Name: 0, spot.Name: 0})
}
