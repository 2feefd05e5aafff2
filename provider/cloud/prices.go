package cloud

import (
	"context"
	"time"
)

// Pricer is a Cloud that can look up list prices.
type Pricer interface {
	// Prices returns a quote for each of the products, which are either all spot or all on-demand.
	// It may be slow. ErrForbidden is usual, because the permissions are optional.
	Prices(ctx context.Context, products []Product) (PriceList, error)
}

// Billing is what the instances of a group are billed as.
type Billing struct {
	// Types are those that a new instance is likely to have, in the group's order of preference.
	Types []InstanceType
	// OnDemandChoice is how the cloud picks one for an on-demand instance. A spot instance may have any.
	OnDemandChoice TypeChoice
	// The first OnDemandBase instances are on-demand. SpotShare is the part of the others that is spot.
	OnDemandBase int
	SpotShare    float64
}

// TypeChoice is how a cloud picks among a group's instance types.
type TypeChoice int

// The ways to pick an instance type.
const (
	AnyType TypeChoice = iota
	FirstType
	CheapestType
)

// InstanceType is all that the price of an instance depends on, apart from where and how it is bought.
type InstanceType struct {
	Name string  `json:"name"`
	CPUs float64 `json:"cpus"`
	GiB  float64 `json:"gib"`
	// Accelerators counts GPUs and similar devices.
	Accelerators float64 `json:"accelerators,omitempty"`
	// AcceleratorModel and LocalSSDGiB are set by a cloud that bills for those separately.
	AcceleratorModel string  `json:"acceleratorModel,omitempty"`
	LocalSSDGiB      float64 `json:"localSSDGiB,omitempty"`
}

// Product is something that has a list price.
type Product struct {
	Type   InstanceType `json:"type"`
	Region string       `json:"region"`
	Spot   bool         `json:"spot,omitempty"`
}

// Quote is the list price of a product in US dollars an hour, without disks or licences.
// It has no price if the cloud lists none.
type Quote struct {
	// Hourly applies to the whole region. A price that differs by zone is in ByZone instead.
	Hourly float64            `json:"hourly,omitempty"`
	ByZone map[string]float64 `json:"byZone,omitempty"`
	// Expires is when to ask again. The Cloud chooses the time, since it knows what asking costs.
	Expires time.Time `json:"expires"`
}

// PriceList is never modified once it is shared.
type PriceList map[Product]Quote
