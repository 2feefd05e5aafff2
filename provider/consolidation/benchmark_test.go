package consolidation_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/nodeweir/nodeweir/provider/consolidation"
)

// BenchmarkFind times the search that returns the first moves, once their wait is over.
func BenchmarkFind(b *testing.B) {
	for _, nodes := range []int{40, 500, 5000} {
		b.Run(fmt.Sprint(nodes, "-nodes"), func(b *testing.B) {
			f := newFixture(b)
			f.populate(1, nodes)
			var ready []consolidation.Move
			for b.Loop() {
				b.StopTimer()
				f.finder = consolidation.NewFinder(f.scheduler, func(context.Context, *consolidation.Node) error { return nil })
				f.find(0, 0)
				b.StartTimer()
				ready = f.find(after, min(28, 3+nodes/10)).Ready
			}
			if len(ready) == 0 {
				b.Fatal("no move was found")
			}
			saving := 0.0
			for _, m := range ready {
				saving += m.Saving
			}
			b.ReportMetric(float64(len(ready)), "moves")
			b.ReportMetric(saving, "$/h")
		})
	}
}
