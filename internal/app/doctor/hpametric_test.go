package doctor

import (
	"math"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"
)

func TestThresholdsAreTheEdgesOfTheBand(t *testing.T) {
	for _, tolerance := range []float64{0, 0.05, defaultTolerance} {
		for replicas := int32(2); replicas <= 25; replicas++ {
			for target := int64(1); target <= 150; target++ {
				for current := range target {
					r := metric{current: current, target: target}
					if r.ratio() >= 1-tolerance || r.shrinks(replicas, tolerance) {
						continue
					}
					shrinks := func(current, target int64) bool {
						return metric{current: current, target: target}.shrinks(replicas, tolerance)
					}
					use, raised := r.thresholds(replicas, tolerance)
					if !shrinks(use, target) || shrinks(use+1, target) || !shrinks(current, raised) || shrinks(current, raised-1) {
						t.Fatalf("%d replicas at %d of %d, tolerance %g: got %d and %d", replicas, current, target, tolerance, use, raised)
					}
				}
			}
		}
	}
}

func TestThresholdsInBytesAreRoundedToTheirSafeSide(t *testing.T) {
	r := metric{}.withValues(new(resource.MustParse("1000Mi")), new(resource.MustParse("701Mi")))
	use, target := r.thresholds(3, defaultTolerance)
	if use, target := r.formatValue(use, math.Floor), r.formatValue(target, math.Ceil); use != "666Mi" || target != "1052Mi" {
		t.Errorf("got %s and %s, want 666Mi and 1052Mi", use, target)
	}
}
