package plan_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/plan"
	"github.com/nodeweir/nodeweir/internal/scheduling"
)

func randomFixture(t *testing.T, seed uint64) *fixture {
	r := rand.New(rand.NewPCG(seed, 4))
	f := newFixture(t)
	for i := range r.IntN(5) {
		n := ct.RandomNode(r, fmt.Sprint("node-", i))
		if f.Put(n); r.IntN(2) == 0 {
			f.upcoming = append(f.upcoming, n.Name)
		}
	}
	for i := range 1 + r.IntN(6) {
		f.pools = append(f.pools, plan.Pool{ID: fmt.Sprint(i), Template: ct.RandomNode(r, "template"), Cost: 1 + r.Float64(), Max: r.IntN(30)})
	}
	for workload := range 1 + r.IntN(5) {
		f.pending(ct.RandomPods(r, workload, 1+r.IntN(12))...)
	}
	return f
}

func TestPlansAreValidAndRepeatable(t *testing.T) {
	placed, missed := 0, 0
	for seed := range uint64(200) {
		f := randomFixture(t, seed)
		f.withProblem(func(snapshot *scheduling.Snapshot, problem plan.Problem) {
			p := plan.Solve(snapshot, problem)
			if again := plan.Solve(snapshot, problem); !reflect.DeepEqual(p.NewNodes, again.NewNodes) {
				t.Fatalf("seed %d: got %v, and then %v", seed, counts(p), counts(again))
			}
			for _, pool := range problem.Pools {
				if p.Count(pool.ID) > pool.Max {
					t.Fatalf("seed %d: %d nodes of a pool that may add %d", seed, p.Count(pool.ID), pool.Max)
				}
			}
			nodeOf := addPlannedNodes(snapshot, problem, p)
			if rejected := checkPlacements(snapshot, problem.Pods, nodeOf); rejected > 0 {
				t.Errorf("seed %d: the filters reject %d of the plan's placements", seed, rejected)
			}
			placed += len(problem.Pods) - unplaced(p)
			missed += couldStillBePlaced(snapshot, problem, p)
		})
	}
	t.Logf("placed %d pods, and missed %d", placed, missed)
	if placed < 2000 || missed*100 > placed {
		t.Error("want over 2,000 placed, and at most 1% missed")
	}
}

func TestTheZonesOfAPoolShareItsLimit(t *testing.T) {
	for seed := range uint64(100) {
		f, limit := randomFixture(t, seed), int(seed%5)
		f.growthBudget = float64(seed % 3)
		for i := range f.pools[1:] {
			f.pools[1+i].ID, f.pools[1+i].Max = "multi-zone", limit
		}
		if got := f.solve().Count("multi-zone"); got > limit {
			t.Errorf("seed %d: %d nodes of a pool that may add %d", seed, got, limit)
		}
	}
}

func addPlannedNodes(snapshot *scheduling.Snapshot, problem plan.Problem, p plan.Plan) []*scheduling.Node {
	nodeOf := make([]*scheduling.Node, len(problem.Pods))
	for i, placement := range p.Placements {
		nodeOf[i] = placement.ReadyOrUpcoming
	}
	for i, n := range p.NewNodes {
		pool := problem.Pools[slices.IndexFunc(problem.Pools, func(pool plan.Pool) bool { return pool.ID == n.Pool })]
		added := snapshot.AddNode(scheduling.NodeFromTemplate(pool.Template, fmt.Sprint("new-", i)), pool.DaemonPods, "")
		for _, pod := range n.Pods {
			nodeOf[pod] = added
		}
	}
	return nodeOf
}

// checkPlacements puts each pod on its planned node, by the filters with no shortcut, and
// counts those that they reject. It leaves out spread and affinity, whose answers depend
// on the order of placement; the real scheduler checks those in e2e/verdict.
func checkPlacements(snapshot *scheduling.Snapshot, pods []plan.Pod, nodeOf []*scheduling.Node) (rejected int) {
	for i, n := range nodeOf {
		if n == nil {
			continue
		}
		pod := pods[i].DeepCopy()
		if pod.Spec.TopologySpreadConstraints = nil; pod.Spec.Affinity != nil {
			pod.Spec.Affinity.PodAffinity = nil
		}
		if snapshot.CheckPredicates(scheduling.NewPod(pod), n) != nil {
			rejected++
		}
		snapshot.AssumePod(pods[i].Pod, n)
	}
	return rejected
}

// couldStillBePlaced counts the unplaced pods that one more node would take.
func couldStillBePlaced(snapshot *scheduling.Snapshot, problem plan.Problem, p plan.Plan) (count int) {
	for i, pod := range problem.Pods {
		if p.Placements[i] == (plan.Placement{}) && slices.ContainsFunc(problem.Pools, func(pool plan.Pool) (fits bool) {
			snapshot.Fork(func() {
				n := snapshot.AddNode(scheduling.NodeFromTemplate(pool.Template, "one-more"), pool.DaemonPods, "")
				fits = p.Count(pool.ID) < pool.Max && snapshot.CheckPredicates(pod.Pod, n) == nil
			})
			return fits
		}) {
			count++
		}
	}
	return count
}
