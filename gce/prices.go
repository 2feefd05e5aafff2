package gce

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

var _ cloud.Pricer = (*Cloud)(nil)

// Prices implements cloud.Pricer. Compute Engine bills each part of an instance as a SKU of its own.
func (c *Cloud) Prices(ctx context.Context, products []cloud.Product) (cloud.PriceList, error) {
	rates, expires, err := c.priceCatalog.rates(ctx)
	if err != nil {
		return nil, fmt.Errorf("reading the Cloud Billing Catalog: %w", err)
	}
	prices := cloud.PriceList{}
	for _, product := range products {
		prices[product] = cloud.Quote{Hourly: rates.priceOf(product), Expires: expires}
	}
	return prices, nil
}

// priceOf returns zero unless every part has a price.
func (r skuRates) priceOf(product cloud.Product) (hourly float64) {
	for _, part := range partsOf(product.Type) {
		var rate float64
		for _, name := range part.skus {
			rate = cmp.Or(rate, r[sku{name, product.Region, product.Spot}])
		}
		if rate == 0 {
			return 0
		}
		hourly += rate * part.amount
	}
	return hourly
}

// part is one billed part of an instance, such as its cores. It is priced by the first of skus that
// the catalog has. See skuName for their names.
type part struct {
	amount float64
	skus   []string
}

var (
	// seriesSKUs are the series that the catalog does not call by their own name.
	seriesSKUs = map[string]string{
		"n1": "n1 predefined", "c2": "compute optimized", "m1": "memory-optimized", "m3": "m3 memory-optimized",
	}
	// sharedCores are the CPUs that an E2 shared-core type pays for.
	sharedCores = map[string]float64{"micro": 0.25, "small": 0.5, "medium": 1}
	gpuSKUs     = map[string]string{
		"nvidia-tesla-p4": "nvidia tesla p4 gpu", "nvidia-tesla-p100": "nvidia tesla p100 gpu", "nvidia-tesla-v100": "nvidia tesla v100 gpu",
		"nvidia-tesla-t4": "nvidia tesla t4 gpu", "nvidia-tesla-a100": "nvidia tesla a100 gpu", "nvidia-a100-80gb": "nvidia tesla a100 80gb gpu",
		"nvidia-l4": "nvidia l4 gpu", "nvidia-h100-80gb": "nvidia h100 80gb gpu",
	}
)

// partsOf returns none for a type that is billed by rules of its own: extended memory, the
// largest M4, and Z3, whose local SSDs have a size that the machine type does not give.
func partsOf(t cloud.InstanceType) []part {
	words := strings.Split(t.Name, "-")
	series, cpus := words[0], t.CPUs
	if series == "z3" || t.Name == "m4-ultramem-224" || strings.HasSuffix(t.Name, "-ext") {
		return nil
	}
	prefix := cmp.Or(seriesSKUs[series], series)
	for _, word := range words[1:] {
		if word == "custom" {
			prefix = series + " custom"
		}
		cpus = cmp.Or(sharedCores[word], cpus)
	}

	parts := []part{{cpus, []string{prefix + " core"}}, {t.GiB, []string{prefix + " ram"}}}
	if t.AcceleratorModel != "" {
		parts = append(parts, part{t.Accelerators, []string{gpuSKUs[t.AcceleratorModel]}})
	}
	if t.LocalSSDGiB > 0 {
		parts = append(parts, part{t.LocalSSDGiB, []string{series + " local ssd", "ssd backed local storage"}})
	}
	return parts
}
