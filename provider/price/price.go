// Package price says what a pool's nodes cost.
package price

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/provider/pool"
)

// Price is what a node costs, or several together.
type Price struct {
	// Hourly is in US dollars.
	Hourly float64 `json:"hourly"`
	// Estimated is set if the price was worked out from the node's type and size.
	Estimated bool `json:"estimated,omitempty"`
	// Error is the part of Hourly by which an estimate may be off, either way. It may exceed 1.
	// It leaves out that a whole region may be dearer, which changes no comparison.
	Error float64 `json:"-"`
}

// Plus adds some nodes that each have the other price. The sum has the larger Error.
func (p Price) Plus(nodes int, each Price) Price {
	return Price{Hourly: p.Hourly + float64(nodes)*each.Hourly, Estimated: p.Estimated || each.Estimated, Error: max(p.Error, each.Error)}
}

func (p Price) String() string {
	if p.Estimated {
		return fmt.Sprintf("an estimated $%.3f an hour", p.Hourly)
	}
	return fmt.Sprintf("$%.3f an hour", p.Hourly)
}

// Of returns the pool's hourlyPrice, or else an estimate for a node with the capacity.
// The pool is nil for one that nodeweir does not manage.
func Of(p *pool.Pool, capacity corev1.ResourceList) Price {
	switch {
	case p != nil && p.Settings.HourlyPrice != nil:
		return Price{Hourly: *p.Settings.HourlyPrice}
	case p == nil || p.Machine == nil:
		return estimate(withSize("", capacity), false)
	}
	return estimate(withSize(p.Machine.Type, capacity), p.Machine.Spot)
}
