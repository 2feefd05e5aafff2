package savings_test

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/nodeweir/nodeweir/internal/status"
)

func TestWhatWasSavedIsKeptApartFromWhatWasObserved(t *testing.T) {
	var f fixture
	f.pool("web", 2, 1, 0.1).ID = "id-of-web"
	f.SetPools(status.Status{Pools: f.Pools, Saved: status.Saved{Since: time.Date(2027, 1, 2, 3, 0, 0, 0, time.UTC), Entries: []status.Saving{
		{Pool: "gone", Cause: status.Consolidating, Dollars: 1200},
		{Pool: "id-of-web", Cause: status.Observed, Dollars: 7, NodeHours: 70},
		{Pool: "id-of-web", Cause: status.ScaleUpAvoided, Dollars: 0.5, NodeHours: 5, Estimated: true},
	}}}, nil)
	report := f.analyze(t)
	for _, write := range []func(io.Writer) error{report.WriteText, report.WriteHTML} {
		var out strings.Builder
		if err := write(&out); err != nil {
			t.Fatal(err)
		}
		for _, want := range []string{
			"Since 2027-01-02 nodeweir has saved at least $1,200.50", "in pool gone: consolidation",
			"~$0.50 and 5.0 node-hours in pool web: vetoed scale-ups", "would have saved at least $7.00",
		} {
			if !strings.Contains(out.String(), want) {
				t.Errorf("%q is missing from:\n%s", want, &out)
			}
		}
	}
}
