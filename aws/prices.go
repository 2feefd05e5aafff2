package aws

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/pricing"
	pricingtypes "github.com/aws/aws-sdk-go-v2/service/pricing/types"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

const (
	onDemandPriceTTL = 24 * time.Hour
	spotPriceTTL     = time.Hour
	// typesPerPriceCall keeps a filter of GetProducts under its limit of 1,024 characters.
	typesPerPriceCall = 40
)

var _ cloud.Pricer = (*Cloud)(nil)

// newPricingClient uses the nearest of the three regions that serve the Price List API.
// An endpoint in the config or in AWS_ENDPOINT_URL applies to it, as to the other clients.
func newPricingClient(sdk aws.Config) *pricing.Client {
	return pricing.NewFromConfig(sdk, func(o *pricing.Options) {
		switch {
		case hasAnyPrefix(sdk.Region, "ap-"):
			o.Region = "ap-south-1"
		case hasAnyPrefix(sdk.Region, "eu-", "af-", "il-", "me-"):
			o.Region = "eu-central-1"
		default:
			o.Region = "us-east-1"
		}
	})
}

func hasAnyPrefix(region string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(region, prefix) })
}

// Prices implements cloud.Pricer.
func (c *Cloud) Prices(ctx context.Context, products []cloud.Product) (cloud.PriceList, error) {
	var names []string
	spot := false
	for _, product := range products {
		names, spot = append(names, product.Type.Name), product.Spot
	}
	fetch, ttl := c.onDemandPrices, onDemandPriceTTL
	switch {
	case hasAnyPrefix(c.region, "cn-", "eusc-"):
		return nil, fmt.Errorf("region %s has no prices in US dollars", c.region)
	case spot:
		fetch, ttl = c.spotPrices, spotPriceTTL
	case hasAnyPrefix(c.region, "us-gov-", "us-iso", "eu-iso"):
		return nil, fmt.Errorf("the credentials of region %s are not valid for the public Price List API", c.region)
	}

	byName := map[string]cloud.Quote{}
	for batch := range slices.Chunk(names, typesPerPriceCall) {
		if err := fetch(ctx, batch, byName); err != nil {
			return nil, err
		}
	}
	prices := cloud.PriceList{}
	expires := time.Now().Add(ttl)
	for _, product := range products {
		quote := byName[product.Type.Name]
		quote.Expires = expires
		prices[product] = quote
	}
	return prices, nil
}

// priceListItem is the part of a product in the Price List API that nodeweir reads.
type priceListItem struct {
	Product struct {
		Attributes struct{ InstanceType string }
	}
	Terms struct {
		OnDemand map[string]struct {
			PriceDimensions map[string]struct {
				PricePerUnit struct {
					USD json.Number
				}
			}
		}
	}
}

func (c *Cloud) onDemandPrices(ctx context.Context, names []string, into map[string]cloud.Quote) error {
	filters := []pricingtypes.Filter{{Type: pricingtypes.FilterTypeAnyOf, Field: aws.String("instanceType"), Value: aws.String(strings.Join(names, ","))}}
	// Without these, a type has a product for each licence, tenancy and kind of reservation.
	for field, value := range map[string]string{
		"regionCode": c.region, "operatingSystem": "Linux", "preInstalledSw": "NA", "tenancy": "Shared", "capacitystatus": "Used", "marketoption": "OnDemand",
	} {
		filters = append(filters, pricingtypes.Filter{Type: pricingtypes.FilterTypeTermMatch, Field: &field, Value: &value})
	}
	query := pricing.GetProductsInput{ServiceCode: aws.String("AmazonEC2"), Filters: filters, MaxResults: aws.Int32(100)}
	for pages := pricing.NewGetProductsPaginator(c.pricing, &query); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return readError("pricing:GetProducts", err)
		}
		for _, text := range page.PriceList {
			var item priceListItem
			if err := json.Unmarshal([]byte(text), &item); err != nil {
				return fmt.Errorf("pricing:GetProducts: decode a product: %w", err)
			}
			name := item.Product.Attributes.InstanceType
			for _, term := range item.Terms.OnDemand {
				for _, dimension := range term.PriceDimensions {
					into[name] = cloud.Quote{Hourly: max(into[name].Hourly, dollars(dimension.PricePerUnit.USD))}
				}
			}
		}
	}
	return nil
}

func (c *Cloud) spotPrices(ctx context.Context, names []string, into map[string]cloud.Quote) error {
	query := ec2.DescribeSpotPriceHistoryInput{
		Filters:             []ec2types.Filter{{Name: aws.String("instance-type"), Values: names}},
		ProductDescriptions: []string{"Linux/UNIX", "Linux/UNIX (Amazon VPC)"},
		// DescribeSpotPriceHistory includes the last change before the start time, which is the present price.
		StartTime:  aws.Time(time.Now()),
		MaxResults: aws.Int32(1000),
	}
	var changes []ec2types.SpotPrice
	for pages := ec2.NewDescribeSpotPriceHistoryPaginator(c.catalog.ec2, &query); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return readError("ec2:DescribeSpotPriceHistory", err)
		}
		changes = append(changes, page.SpotPriceHistory...)
	}
	slices.SortStableFunc(changes, func(a, b ec2types.SpotPrice) int { return aws.ToTime(a.Timestamp).Compare(aws.ToTime(b.Timestamp)) })
	for _, change := range changes {
		name := string(change.InstanceType)
		if into[name].ByZone == nil {
			into[name] = cloud.Quote{ByZone: map[string]float64{}}
		}
		into[name].ByZone[aws.ToString(change.AvailabilityZone)] = dollars(json.Number(aws.ToString(change.SpotPrice)))
	}
	return nil
}

// dollars returns zero, which is no price, for what is not a finite number.
func dollars(text json.Number) (amount float64) {
	_ = json.Unmarshal([]byte(text), &amount)
	return amount
}
