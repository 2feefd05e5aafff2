package replay

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/testenv/autoscaler"
	"github.com/nodeweir/nodeweir/e2e/testenv/replica"
)

var (
	firstSeed   = flag.Int64("seed", 0, "the first seed; 0 picks one")
	seedCount   = flag.Int("seeds", 0, "how many days to play")
	atOnce      = flag.Int("at-once", 1, "how many days to play at a time")
	subjectList = flag.String("subjects", "", "the subjects, separated by commas")
)

func chosenSeeds() []int64 {
	seeds := []int64{cmp.Or(*firstSeed, 1+rand.Int64N(1e9))}
	for len(seeds) < *seedCount {
		seeds = append(seeds, seeds[0]+int64(len(seeds)))
	}
	return seeds
}

func TestReplay(t *testing.T) {
	if *seedCount == 0 {
		t.Skip("run make replay")
	}
	require.NoError(t, replica.RequireLoopbackOnly())
	names := strings.Split(*subjectList, ",")
	for i, name := range names {
		if subjects[name] == nil || slices.Contains(names[:i], name) {
			t.Fatalf("%q is unknown or repeated: set SUBJECTS to some of %s", name, strings.Join(slices.Sorted(maps.Keys(subjects)), ","))
		}
		if name != "karpenter" && autoscaler.Released() == "" {
			t.Fatalf("the subject %s needs Cluster Autoscaler: set CLUSTER_AUTOSCALER to a released binary", name)
		}
	}

	seeds := chosenSeeds()
	dir := require.Value(os.MkdirTemp("", "replay"))(t) // The logs outlive the test.
	fmt.Printf("SEED=%d SEEDS=%d. A day takes about 12 minutes, %d at a time. Logs are in %s.\n", seeds[0], len(seeds), *atOnce, dir)

	var rows []row
	for batch := range slices.Chunk(seeds, max(*atOnce, 1)) {
		rows = append(rows, playTogether(t.Context(), batch, names, dir)...)
	}
	fmt.Print(report(rows, names))
	for _, r := range rows {
		if r.err != nil {
			t.Error(r.err)
		}
	}
}
