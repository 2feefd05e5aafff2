package gcesim

import (
	"encoding/json"
	"math"
	"slices"

	"google.golang.org/api/cloudbilling/v1"
)

// ListSKUs is the name by which sim.Faults knows calls to the Cloud Billing Catalog.
const ListSKUs = "services.skus.list"

// SKU is an entry of the catalog.
type SKU struct {
	Description string
	// Usage is "OnDemand", "Preemptible" or a kind of commitment.
	Usage  string
	Region string
	// Dollars is the price of one Unit, such as "h" or "GiBy.h".
	Dollars float64
	Unit    string
}

// AddSKUs adds to the catalog.
func (c *Cloud) AddSKUs(skus ...SKU) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range skus {
		units, fraction := math.Modf(s.Dollars)
		price := &cloudbilling.Money{CurrencyCode: "USD", Units: int64(units), Nanos: int64(math.Round(fraction * 1e9))}
		c.skus = append(c.skus, &cloudbilling.Sku{
			Description: s.Description, Category: &cloudbilling.Category{UsageType: s.Usage}, ServiceRegions: []string{s.Region},
			PricingInfo: []*cloudbilling.PricingInfo{{PricingExpression: &cloudbilling.PricingExpression{
				UsageUnit: s.Unit, TieredRates: []*cloudbilling.TierRate{{UnitPrice: price}},
			}}},
		})
	}
}

// addListPrices prices the types that a sim.Spec can ask for, among SKUs that only look like theirs.
func (c *Cloud) addListPrices() {
	c.AddSKUs(
		SKU{"E2 Instance Core running in Americas", "OnDemand", Region, 0.02181159, "h"},
		SKU{"E2 Instance Ram running in Americas", "OnDemand", Region, 0.00292353, "GiBy.h"},
		SKU{"E2 Instance Core running in Frankfurt", "OnDemand", "europe-west3", 0.028, "h"},
		SKU{"Commitment v1: E2 Cpu in Americas for 1 Year", "Commit1Yr", Region, 0.0137, "h"},
		SKU{"E2 Custom Instance Core running in Americas", "OnDemand", Region, 0.0229, "h"},
		SKU{"Spot Preemptible E2 Instance Core running in Americas", "Preemptible", Region, 0.009, "h"},
		SKU{"Spot Preemptible E2 Instance Ram running in Americas", "Preemptible", Region, 0.0012, "GiBy.h"},
	)
}

// listSKUs ignores the parameter fields: its SKUs have few of them anyway.
func (c *Cloud) listSKUs(r request) (json.Marshaler, *apiError) {
	c.mu.Lock()
	skus := slices.Clone(c.skus)
	c.mu.Unlock()
	skus, next, err := page(r, c.behaving().PageSize, skus)
	return &cloudbilling.ListSkusResponse{Skus: skus, NextPageToken: next}, err
}
