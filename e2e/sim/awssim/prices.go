package awssim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// Price is what an instance type costs with Linux, in US dollars an hour.
type Price struct {
	OnDemand float64
	// Spot is keyed by the suffix of a zone, such as "a".
	Spot map[string]float64
}

// listPrices has the types that a sim.Spec can ask for.
func listPrices() map[string]Price {
	prices := map[string]Price{}
	for name, hourly := range map[string]float64{"m5.large": 0.096, "m5.xlarge": 0.192, "m5.2xlarge": 0.384} {
		prices[name] = Price{OnDemand: hourly, Spot: map[string]float64{"a": 0.4 * hourly, "b": 0.4 * hourly, "c": 0.4 * hourly}}
	}
	return prices
}

// SetPrice lists an instance type at a price.
func (c *Cloud) SetPrice(instanceType string, price Price) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.prices[instanceType] = price
}

func (c *Cloud) priceList() (names []string, prices map[string]Price) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.prices)), maps.Clone(c.prices)
}

// product is an entry of the Price List API.
type product struct {
	attributes map[string]string
	hourly     float64
}

// productsOf returns the plain Linux product, and a dearer one for each attribute that a query must filter on.
func productsOf(name string, hourly float64) []product {
	plain := map[string]string{
		"instanceType": name, "regionCode": Region, "operatingSystem": "Linux", "preInstalledSw": "NA",
		"tenancy": "Shared", "capacitystatus": "Used", "marketoption": "OnDemand",
	}
	products := []product{{plain, hourly}}
	for _, other := range [][2]string{
		{"regionCode", "sa-east-1"}, {"operatingSystem", "Windows"}, {"preInstalledSw", "SQL Web"},
		{"tenancy", "Dedicated"}, {"capacitystatus", "UnusedCapacityReservation"}, {"marketoption", "CapacityBlock"},
	} {
		attributes := maps.Clone(plain)
		attributes[other[0]] = other[1]
		products = append(products, product{attributes, 2 * hourly})
	}
	return products
}

func (p product) encode() string {
	term := func(hourly float64) string {
		return fmt.Sprintf(`{"SKU.TERM":{"priceDimensions":{"SKU.TERM.RATE":{"unit":"Hrs","pricePerUnit":{"USD":"%.10f"}}}}}`, hourly)
	}
	return fmt.Sprintf(`{"product":{"productFamily":"Compute Instance","attributes":%s},"serviceCode":"AmazonEC2","terms":{"OnDemand":%s,"Reserved":%s}}`,
		mustJSON(p.attributes), term(p.hourly), term(0.6*p.hourly))
}

func (c *Cloud) getProducts(q query) (any, *apiError) {
	var input struct {
		ServiceCode, NextToken string
		MaxResults             int
		Filters                []struct{ Type, Field, Value string }
	}
	if err := json.Unmarshal([]byte(q.Get("Body")), &input); err != nil || input.ServiceCode != "AmazonEC2" {
		return nil, badRequest("InvalidParameterException", "Only the service AmazonEC2 is simulated")
	}
	var products []product
	names, prices := c.priceList()
	for _, name := range names {
		products = append(products, productsOf(name, prices[name].OnDemand)...)
	}
	for _, f := range input.Filters {
		if len(f.Value) > 1024 {
			return nil, badRequest("ValidationException", "A filter's value must have length less than or equal to 1024")
		}
		values := []string{f.Value}
		if f.Type == "ANY_OF" {
			values = strings.Split(f.Value, ",")
		}
		products = slices.DeleteFunc(products, func(p product) bool { return !slices.Contains(values, p.attributes[f.Field]) })
	}

	position := query{Values: url.Values{"NextToken": {input.NextToken}, "MaxResults": {fmt.Sprint(cmp.Or(input.MaxResults, 100))}}}
	products, next, apiErr := page(c, position, paging{"MaxResults", 100, 100}, products)
	encoded := make([]string, len(products))
	for i, p := range products {
		encoded[i] = p.encode()
	}
	return struct {
		PriceList []string
		NextToken *string `json:",omitempty"`
	}{encoded, next}, apiErr
}

// describeSpotPrices lists the newest change first. It always adds the one before it,
// as EC2 does if a price changed after the start time.
func (c *Cloud) describeSpotPrices(q query) (any, *apiError) {
	wanted, apiErr := instanceTypesIn(q)
	if apiErr != nil {
		return nil, apiErr
	}
	systems := q.list("ProductDescription")
	var history []ec2types.SpotPrice
	names, prices := c.priceList()
	for _, name := range names {
		for _, zone := range slices.Sorted(maps.Keys(prices[name].Spot)) {
			for _, change := range []struct {
				system string
				factor float64
				age    time.Duration
			}{{"Windows", 2, time.Minute}, {"Linux/UNIX", 1, time.Hour}, {"Linux/UNIX", 1.5, 9 * time.Hour}} {
				if (len(wanted) == 0 || slices.Contains(wanted, name)) && (len(systems) == 0 || slices.Contains(systems, change.system)) {
					history = append(history, ec2types.SpotPrice{
						InstanceType: ec2types.InstanceType(name), AvailabilityZone: aws.String(Region + zone), ProductDescription: ec2types.RIProductDescription(change.system),
						SpotPrice: aws.String(fmt.Sprintf("%.6f", change.factor*prices[name].Spot[zone])), Timestamp: aws.Time(time.Now().Add(-change.age)),
					})
				}
			}
		}
	}
	history, next, apiErr := page(c, q, paging{"MaxResults", 1000, 1000}, history)
	return struct {
		SpotPriceHistorySet []ec2types.SpotPrice
		NextToken           *string
	}{history, next}, apiErr
}
