package gce

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	"google.golang.org/api/cloudbilling/v1"
	"google.golang.org/api/option"
)

const (
	computeService = "services/6F81-5844-456A"
	// catalogTTL is long because the catalog cannot be filtered, and has tens of thousands
	// of SKUs. Spot prices change at most once a day.
	catalogTTL = 12 * time.Hour
	skuFields  = "nextPageToken,skus(description,serviceRegions,category/usageType,pricingInfo/pricingExpression(usageUnit,tieredRates/unitPrice))"
)

// priceCatalog reads and caches Compute Engine's prices in the Cloud Billing Catalog.
type priceCatalog struct {
	skus *cloudbilling.ServicesSkusService

	// lock is held while the catalog is read. It is a channel so that a caller can stop waiting.
	lock    chan struct{}
	cached  skuRates
	expires time.Time
}

type sku struct {
	name, region string
	spot         bool
}

// skuRates are US dollars an hour for one unit.
type skuRates map[sku]float64

// connectPriceCatalog uses the host of the configured endpoint, if there is one, so that an
// installation that avoids Google's public endpoints does not call them for prices.
func connectPriceCatalog(ctx context.Context, endpoint string, overrides []option.ClientOption) (*priceCatalog, error) {
	options, err := clientOptions(cloudbilling.CloudBillingReadonlyScope, endpoint, "/")
	if err != nil {
		return nil, err
	}
	service, err := cloudbilling.NewService(context.WithoutCancel(ctx), append(options, overrides...)...)
	if err != nil {
		return nil, fmt.Errorf("preparing the client of the Cloud Billing Catalog: %w", err)
	}
	return &priceCatalog{skus: service.Services.Skus, lock: make(chan struct{}, 1)}, nil
}

func (c *priceCatalog) rates(ctx context.Context) (_ skuRates, expires time.Time, _ error) {
	select {
	case c.lock <- struct{}{}:
		defer func() { <-c.lock }()
	case <-ctx.Done():
		return nil, time.Time{}, ctx.Err()
	}
	if time.Now().Before(c.expires) {
		return c.cached, c.expires, nil
	}
	rates := skuRates{}
	for token, more := "", true; more; more = token != "" {
		page, err := retry(ctx, retryReadsFor, func(ctx context.Context) (*cloudbilling.ListSkusResponse, error) {
			return c.skus.List(computeService).CurrencyCode("USD").Fields(skuFields).PageToken(token).Context(ctx).Do()
		})
		if err != nil {
			return nil, time.Time{}, classify(err)
		}
		for _, listed := range page.Skus {
			rates.add(listed)
		}
		token = page.NextPageToken
	}
	c.cached, c.expires = rates, time.Now().Add(catalogTTL)
	return c.cached, c.expires, nil
}

// hoursIn has the number of hours in each usage unit that the parts of an instance are priced in.
var hoursIn = map[string]float64{"h": 1, "GiBy.h": 1, "GBy.h": 1, "GiBy.mo": 730}

func (r skuRates) add(listed *cloudbilling.Sku) {
	if listed.Category == nil || len(listed.PricingInfo) == 0 {
		return
	}
	name, spot := skuName(listed.Description)
	usage, price := listed.Category.UsageType, listed.PricingInfo[0].PricingExpression
	if !partName.MatchString(name) || usage != "OnDemand" && usage != "Preemptible" || price == nil || hoursIn[price.UsageUnit] == 0 {
		return
	}
	// Taking the highest skips a free tier, and settles which of two SKUs for one region applies.
	for _, tier := range price.TieredRates {
		if tier.UnitPrice == nil {
			continue
		}
		rate := (float64(tier.UnitPrice.Units) + float64(tier.UnitPrice.Nanos)/1e9) / hoursIn[price.UsageUnit]
		for _, region := range listed.ServiceRegions {
			key := sku{name, region, spot || usage == "Preemptible"}
			r[key] = max(r[key], rate)
		}
	}
}

var (
	spotWords = regexp.MustCompile(`^(spot )?preemptible | attached to (spot )?preemptible vms`)
	// otherWords are the place, and the words that only some series have.
	otherWords = regexp.MustCompile(`( running)? in .*| (instance|amd|arm)\b`)
	partName   = regexp.MustCompile(` (core|ram|gpu|local ssd|local storage)$`)
)

// skuName shortens "Spot Preemptible N2D AMD Instance Core running in Paris" to "n2d core".
// Nothing but its description says what a SKU is for.
func skuName(description string) (name string, spot bool) {
	description = strings.ToLower(description)
	return otherWords.ReplaceAllString(spotWords.ReplaceAllString(description, ""), ""), spotWords.MatchString(description)
}
