package disruption

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/config/configtest"
	"github.com/nodeweir/nodeweir/provider/pool"
)

var midnight = time.Date(2030, time.June, 3, 0, 0, 0, 0, time.UTC)

func poolUnder(t *testing.T, rule string) *pool.Pool {
	t.Helper()
	parsed, err := configtest.ParsePools("[{match: a, " + rule + "}]")
	if err != nil {
		t.Fatal(err)
	}
	return &pool.Pool{Settings: parsed.Pools[0].Pool}
}

func createdAt(count int, creation func() time.Time) []*corev1.Node {
	nodes := make([]*corev1.Node, count)
	for i := range nodes {
		nodes[i] = ct.Node(fmt.Sprint("node-", i))
		nodes[i].CreationTimestamp = metav1.NewTime(creation())
	}
	return nodes
}

func TestExpiriesAreInRangeAndDoNotDependOnTheOrderOfNodes(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		age := time.Duration(1+random.IntN(200)) * time.Hour
		p := poolUnder(t, fmt.Sprintf(`maxNodeAge: %s, removals: {minInterval: %dm, windows: [{start: "0 %d * * *", duration: %dh}]}`,
			age, 1+random.IntN(60), random.IntN(24), 1+random.IntN(24)))
		spread := 1 + random.IntN(int(age.Seconds()))>>random.IntN(20)
		nodes := createdAt(1+random.IntN(40), func() time.Time { return midnight.Add(-time.Duration(random.IntN(spread)) * time.Second) })

		first := newExpiryPlan(p, nodes, midnight).expiries
		random.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
		for i, e := range newExpiryPlan(p, nodes, midnight).expiries {
			if e.Expiry != first[i].Expiry || e.At.Before(e.earliest) || e.At.After(e.deadline) {
				t.Fatalf("seed %d: %v, where the first plan had %v and the range is %s to %s", seed, e.Expiry, first[i].Expiry, e.earliest, e.deadline)
			}
		}
	}
}

func TestExpiriesComeEarlyToMeetAWindow(t *testing.T) {
	// Born at 02:00, the nodes may go from 14:00 until the window closes at 20:00.
	created := midnight.Add(2 * time.Hour)
	p := poolUnder(t, `maxNodeAge: 24h, removals: {minInterval: 30m, windows: [{start: "0 6 * * *", duration: 14h}]}`)
	plan := newExpiryPlan(p, createdAt(6, func() time.Time { return created }), created)
	for i, e := range plan.expiries {
		if hour := e.At.Sub(midnight).Hours(); hour < 14 || hour >= 20 || i > 0 && e.At.Sub(plan.expiries[i-1].At) < 35*time.Minute {
			t.Errorf("expiry %d of %v", i, plan.expiries)
		}
	}
	if warnings := plan.report(time.Time{}, created).Warnings; len(warnings) > 0 {
		t.Errorf("warnings %q", warnings)
	}
}

func TestTooManyNodesForTheIntervalGetAWarning(t *testing.T) {
	p := poolUnder(t, "maxNodeAge: 24h, removals: {minInterval: 30m}")
	// From 12 to 24 hours there are 21 starts 35 minutes apart.
	for count, want := range map[int]int{21: 0, 22: 1, 60: 39} {
		if late := newExpiryPlan(p, createdAt(count, func() time.Time { return midnight }), midnight).late(midnight); late != want {
			t.Errorf("%d of %d nodes are late, want %d", late, count, want)
		}
	}
}

func TestAnAnnotatedExpiryIsKeptWhileMaxNodeAgeAllowsIt(t *testing.T) {
	for annotation, want := range map[string]time.Duration{
		"2030-06-03T13:00:00Z":      13 * time.Hour,
		"2030-06-03T15:00:00+02:00": 13 * time.Hour,
		"2030-06-03T11:00:00Z":      22 * time.Hour,
		"2030-06-05T00:00:00Z":      22 * time.Hour,
		"never":                     22 * time.Hour,
	} {
		nodes := createdAt(1, func() time.Time { return midnight })
		nodes[0].Annotations = map[string]string{ExpiryAnnotation: annotation}
		if got := newExpiryPlan(poolUnder(t, "maxNodeAge: 24h"), nodes, midnight).expiries[0].At.Sub(midnight); got != want {
			t.Errorf("%s: due at age %s, want %s", annotation, got, want)
		}
	}
}
