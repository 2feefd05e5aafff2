package replay

import "math"

// lowerBound is a bill in US dollars that no fleet can beat if it runs each of the day's pods on time.
func (d day) lowerBound() float64 {
	bound, times := 0.0, d.changes()
	for i, end := range times[1:] {
		bound += leastHourlyPrice(d.demandAt(times[i])) * inHours(end-times[i])
	}
	return bound
}

// leastHourlyPrice is the price of the cheapest fleet with room for demand, if nodes could be
// bought in fractions and pods split among them. Every real fleet is also such a fleet, so none is cheaper.
//
// That is a linear program with two constraints, CPU and memory, so some optimum has at most two instance types.
func leastHourlyPrice(demand resources) float64 {
	least := math.Inf(1)
	for i, a := range catalogue {
		least = min(least, demand.shareOf(a.room())*a.hourlyPrice)
		for _, b := range catalogue[:i] {
			// Cramer's rule gives the amounts of both types that meet both constraints exactly.
			if divisor := determinant(a.room(), b.room()); divisor != 0 {
				ofA, ofB := determinant(demand, b.room())/divisor, determinant(a.room(), demand)/divisor
				if ofA >= 0 && ofB >= 0 {
					least = min(least, ofA*a.hourlyPrice+ofB*b.hourlyPrice)
				}
			}
		}
	}
	return least
}

func determinant(a, b resources) float64 {
	return float64(a.milliCPU)*float64(b.memoryMiB) - float64(b.milliCPU)*float64(a.memoryMiB)
}
