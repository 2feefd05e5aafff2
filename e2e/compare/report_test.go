package compare

import (
	"errors"
	"testing"

	"github.com/nodeweir/nodeweir/e2e/require"
)

func TestReports(t *testing.T) {
	report := func(seed int64, rounds ...Round) Report {
		c := Case{Seed: seed, Teams: []Team{red}, Steps: []Step{{scanInterval, killLeader{}}}}
		return Report{Case: c, Rounds: rounds, Suspected: Evaluate(c, rounds[0].Baseline, rounds[0].Ours), Confirmed: Confirm(c, rounds), Logs: "/logs"}
	}
	good := outcomeOf(1, ran(30))
	worse := report(7, Round{good, outcomeOf(0, stuck(150))})
	noisy := report(8, Round{good, outcomeOf(2, ran(30))}, Round{good, good}, Round{good, good})
	broken := Report{Case: Case{Seed: 9}, Err: errors.New("nodeweir exited")}

	if !worse.Failed() || noisy.Failed() || !broken.Failed() {
		t.Errorf("failed: worse %t, noisy %t, broken %t", worse.Failed(), noisy.Failed(), broken.Failed())
	}
	require.NoError(t, require.Lacks(worse.String(), "seed 7: WORSE", "waited 150 s (still Pending) against 30 s", "10 s  the leading pod dies", "150+", "logs: /logs"))
	require.NoError(t, require.Lacks(noisy.String(), "seed 8: ok after reruns", "launched 2 against 1", "nodeweir-3"))
	require.NoError(t, require.Lacks(Summary([]Report{worse, noisy, broken}),
		"Worse: 1 [7]. Errors: 1 [9]. Suspected but not confirmed: 1 [8].",
		"Baseline: 2 instances, mean wait 30 s, 0 of 2", "nodeweir: 2 instances, mean wait 90 s, 1 of 2"))
}
