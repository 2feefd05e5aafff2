package compare

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/testenv/autoscaler"
	"github.com/nodeweir/nodeweir/e2e/testenv/nodeweir"
	"github.com/nodeweir/nodeweir/e2e/testenv/replica"
)

var (
	firstSeed = flag.Int64("seed", 0, "the first seed; 0 picks one")
	seeds     = flag.Int("seeds", 0, "how many seeds to compare")
	atOnce    = flag.Int("at-once", 1, "how many seeds to run at a time")
)

func TestCompare(t *testing.T) {
	if autoscaler.Released() == "" || *seeds == 0 {
		t.Skip("set CLUSTER_AUTOSCALER to a released binary, and run make compare")
	}
	require.NoError(t, replica.RequireLoopbackOnly())
	binary := require.Value(nodeweir.Binary())(t)
	dir := require.Value(os.MkdirTemp("", "compare"))(t) // Not the test's own, since logs outlive it.
	defer func() { _ = os.Remove(dir) }()                // It fails if any were kept.
	runner := NewRunner(dir, max(*atOnce, 1))
	defer runner.Close()

	first := *firstSeed
	if first == 0 {
		first = 1 + rand.Int64N(1e9)
	}
	fmt.Printf("Comparing %s with %s.\nSEED=%d SEEDS=%d. Each takes up to seven minutes, %d at a time. Logs are in %s.\n",
		binary, autoscaler.Describe(), first, *seeds, *atOnce, dir)

	reports := make([]Report, *seeds)
	var comparing sync.WaitGroup
	for i := range reports {
		c := Generate(first + int64(i))
		comparing.Go(func() {
			reports[i] = runner.Compare(t.Context(), c, func(suspected []Finding) {
				fmt.Printf("seed %d: rerunning it %d times, to confirm: %s\n", c.Seed, reruns, strings.Join(lines(suspected), "; "))
			})
			fmt.Println(reports[i])
			if reports[i].Failed() {
				t.Fail()
			}
		})
	}
	comparing.Wait()
	fmt.Println(Summary(reports))
}
