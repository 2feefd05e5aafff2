// Package price says what a pool's nodes cost.
package price

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/provider/pool"
)

// Price is what one node costs.
type Price struct {
	// Hourly is in US dollars.
	Hourly float64
	// Estimated is set if the price was worked out from the node's type and size.
	Estimated bool
	// Error is the part of Hourly by which an estimate may be off, either way. It may exceed 1.
	// It leaves out that a whole region may be dearer, which changes no comparison.
	Error float64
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
