// Package price says what a pool's nodes cost.
package price

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/provider/pool"
)

// These hourly rates in US dollars are close to those of general-purpose instances on
// either cloud. They are good enough to rank pools, but not to predict a bill.
const (
	cpuRate = 0.032
	gibRate = 0.004
	gpuRate = 0.70
	// spotShare is the part of the price that a spot instance costs.
	spotShare = 0.35
)

// Price is what one node costs.
type Price struct {
	// Hourly is in US dollars.
	Hourly float64
	// Estimated is set if the price was worked out from the node's size.
	Estimated bool
}

// Of returns the pool's hourlyPrice, or else an estimate for a node with the capacity.
// The pool is nil for one that nodeweir does not manage.
func Of(p *pool.Pool, capacity corev1.ResourceList) Price {
	if p != nil && p.Settings.HourlyPrice != nil {
		return Price{Hourly: *p.Settings.HourlyPrice}
	}
	estimate := Estimate(capacity)
	if p != nil && p.Machine != nil && p.Machine.Spot {
		estimate *= spotShare
	}
	return Price{Hourly: estimate, Estimated: true}
}

// Estimate is the hourly on-demand price of an instance with exactly these resources.
func Estimate(resources corev1.ResourceList) float64 {
	price := cpuRate*resources.Cpu().AsApproximateFloat64() + gibRate*resources.Memory().AsApproximateFloat64()/(1<<30)
	for _, name := range []corev1.ResourceName{"nvidia.com/gpu", "amd.com/gpu", "habana.ai/gaudi", "aws.amazon.com/neuron"} {
		count := resources[name]
		price += gpuRate * count.AsApproximateFloat64()
	}
	return price
}
