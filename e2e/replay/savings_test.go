package replay

import (
	"flag"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"text/tabwriter"

	"golang.org/x/sync/errgroup"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/testenv/autoscaler"
	"github.com/nodeweir/nodeweir/e2e/testenv/replica"
	"github.com/nodeweir/nodeweir/internal/app/savings"
)

var earlierLogs = flag.String("from", "", "the logs of an earlier TestSavings, whose frozen clusters are to be consolidated again")

func TestSavings(t *testing.T) {
	if *seedCount == 0 {
		t.Skip("run make replay-savings")
	}
	require.NoError(t, replica.RequireLoopbackOnly())
	if autoscaler.Released() == "" {
		t.Fatal("this needs Cluster Autoscaler: set CLUSTER_AUTOSCALER to a released binary")
	}
	seeds := chosenSeeds()
	dir := require.Value(os.MkdirTemp("", "savings"))(t) // The logs outlive the test.
	fmt.Printf("SEED=%d SEEDS=%d. A day takes about 15 minutes, %d at a time. Logs are in %s.\n", seeds[0], len(seeds), *atOnce, dir)

	predictions := make([]prediction, len(seeds))
	var playing errgroup.Group
	playing.SetLimit(max(*atOnce, 1))
	for i, seed := range seeds {
		playing.Go(func() error {
			name, from := strconv.FormatInt(seed, 10), ""
			if *earlierLogs != "" {
				from = filepath.Join(*earlierLogs, name)
			}
			predictions[i] = predict(t.Context(), seed, filepath.Join(dir, name), from)
			return nil
		})
	}
	_ = playing.Wait() // Each prediction has its own error.

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "SEED\tFROZEN AT\tNODES\tCOST\tACHIEVED\tPREDICTED\tWITH INFERRED POOLS")
	var achieved, predicted, inferred float64
	for _, p := range predictions {
		if p.err != nil {
			t.Errorf("seed %d: %v", p.seed, p.err)
			continue
		}
		achieved, predicted, inferred = achieved+p.achieved(), predicted+p.report.Saving(), inferred+p.inferred.Saving()
		fmt.Fprintf(table, "%d\t%.1f h\t%d to %d\t$%.3f\t$%.3f\t%s\t%s\n",
			p.seed, inHours(freezeTime(p.seed)), p.before.nodes, p.after.nodes, p.before.cost, p.achieved(),
			against(p.report.Saving(), p.achieved()), against(p.inferred.Saving(), p.achieved()))
		p.check(t)
	}
	fmt.Fprintf(table, "all\t\t\t\t$%.3f\t%s\t%s\n", achieved, against(predicted, achieved), against(inferred, achieved))
	require.NoError(t, table.Flush())
}

func against(predicted, achieved float64) string {
	return fmt.Sprintf("$%.3f, %+.1f%%", predicted, 100*(predicted/achieved-1))
}

func (p prediction) check(t *testing.T) {
	t.Helper()
	const rounding = 1e-5
	if p.report.Inferred || !p.inferred.Inferred {
		t.Errorf("seed %d: want only the second report to infer its pools", p.seed)
	}
	// The report with inferred pools has no limit, since it knows neither the prices nor the empty pools.
	if math.Abs(p.report.Saving()-p.achieved()) > 0.1*p.achieved()+rounding {
		t.Errorf("seed %d: the prediction is off by more than 10%%", p.seed)
	}
	for _, r := range []savings.Report{p.report, p.inferred} {
		sum := 0.0
		for _, cause := range r.Causes {
			sum += cause.HourlySaving
		}
		if math.Abs(sum-r.Saving()) > rounding {
			t.Errorf("seed %d: the causes add up to %f, but the saving is %f", p.seed, sum, r.Saving())
		}
	}
}
