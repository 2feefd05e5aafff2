// Package price says what a pool's nodes cost: the pool's hourlyPrice, else the cloud's list
// price, else an estimate. A Fetcher keeps the list prices current, so asking never waits for a cloud.
package price

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// Price is what a node costs, or several together.
type Price struct {
	// Hourly is in US dollars.
	Hourly float64 `json:"hourly"`
	// Estimated is set if the price was worked out from the node's type and size.
	Estimated bool `json:"estimated,omitempty"`
	// Error is the fraction of Hourly by which an estimate may be off, either way. It may exceed 1.
	// It ignores price differences between regions, since they affect the compared prices alike.
	Error float64 `json:"-"`
}

// Plus returns p plus the price of some nodes that cost each apiece. The sum's Error is the
// average of the two, weighted by cost.
func (p Price) Plus(nodes int, each Price) Price {
	added := float64(nodes) * each.Hourly
	sum := Price{Hourly: p.Hourly + added, Estimated: p.Estimated || each.Estimated}
	if sum.Hourly > 0 {
		sum.Error = (p.Hourly*p.Error + added*each.Error) / sum.Hourly
	}
	return sum
}

func (p Price) String() string {
	if p.Estimated {
		return fmt.Sprintf("an estimated $%.3f an hour", p.Hourly)
	}
	return fmt.Sprintf("$%.3f an hour", p.Hourly)
}

// Of returns the price of the pool's next node. The capacity of that node is used only if the
// cloud has not described its type. The pool is nil for one that nodeweir does not manage.
func Of(p *pool.Pool, capacity corev1.ResourceList) Price {
	switch {
	case p != nil && p.Settings.HourlyPrice != nil:
		return Price{Hourly: *p.Settings.HourlyPrice}
	case p == nil || p.MachineSpec == nil:
		return estimate(instanceTypeOf("", capacity), false)
	case len(p.MachineSpec.Billing.Types) == 0:
		return estimate(instanceTypeOf(p.MachineSpec.Type, capacity), p.MachineSpec.Spot)
	}
	share := SpotShare(p)
	return ofTypes(p, true).times(share).Plus(1, ofTypes(p, false).times(1-share))
}

// SpotShare is the chance that the next instance of the pool, which has a MachineSpec, is a spot instance.
func SpotShare(p *pool.Pool) float64 {
	switch billing := p.MachineSpec.Billing; {
	case p.Target < billing.OnDemandBase:
		return 0
	case p.MachineSpec.Spot:
		return 1
	default:
		return billing.SpotShare
	}
}

// products are those that a spot or an on-demand instance of a pool may be billed as.
func products(m *cloud.MachineSpec, spot bool) []cloud.Product {
	var all []cloud.Product
	for _, t := range m.Billing.Types {
		all = append(all, cloud.Product{Type: t, Region: m.Region, Spot: spot})
		if !spot && m.Billing.OnDemandChoice == cloud.FirstType {
			break
		}
	}
	return all
}

// ofTypes returns the mean spot or on-demand price of the pool's instance types, or the lowest
// on-demand price if the group launches its cheapest type. If only some types have a list price,
// it leaves out the others: the cloud most likely does not sell them in the pool's zones.
func ofTypes(p *pool.Pool, spot bool) Price {
	var prices, estimates []Price
	for _, product := range products(p.MachineSpec, spot) {
		if price, listed := meanOverZones(p.Prices[product], p.MachineSpec.Zones); listed {
			prices = append(prices, price)
		} else {
			estimates = append(estimates, estimate(product.Type, spot))
		}
	}
	if len(prices) == 0 {
		prices = estimates
	}
	if !spot && p.MachineSpec.Billing.OnDemandChoice == cloud.CheapestType {
		return slices.MinFunc(prices, func(a, b Price) int { return cmp.Compare(a.Hourly, b.Hourly) })
	}
	return mean(prices)
}

// leastListPrice is far below the smallest spot instance's. An emulator of a cloud may
// answer with a token price, which would make a pool look free.
const leastListPrice = 0.0001

// meanOverZones returns the mean, because a group spreads its instances evenly over its zones.
func meanOverZones(quote cloud.Quote, zones []string) (_ Price, listed bool) {
	var prices []Price
	for _, zone := range zones {
		if hourly := cmp.Or(quote.ByZone[zone], quote.Hourly); hourly >= leastListPrice {
			prices = append(prices, Price{Hourly: hourly})
		}
	}
	return mean(prices), len(prices) > 0
}

func mean(prices []Price) (sum Price) {
	for _, price := range prices {
		sum = sum.Plus(1, price)
	}
	return sum.times(1 / float64(max(1, len(prices))))
}

func (p Price) times(factor float64) Price {
	if factor == 0 {
		return Price{}
	}
	p.Hourly *= factor
	return p
}
