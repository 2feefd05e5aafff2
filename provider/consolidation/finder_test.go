package consolidation_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/provider/consolidation"
)

func (f *fixture) pool(id string) *consolidation.Pool {
	return f.state.Pools[slices.IndexFunc(f.state.Pools, func(p *consolidation.Pool) bool { return p.ID == id })]
}

// nodeWith adds a node to a pool, with one pod of each workload.
func (f *fixture) nodeWith(poolID string, workloads ...workload) {
	node := f.addNode(f.pool(poolID))
	for _, w := range workloads {
		f.addPod(w, node)
	}
}

// wantRemoved checks how many nodes the moves remove that are ready after a time.
func (f *fixture) wantRemoved(wait time.Duration, want int) {
	f.t.Helper()
	f.find(0, 10)
	var moves []string
	removed := 0
	for _, m := range f.find(wait, 10).Ready {
		moves, removed = append(moves, m.String()), removed+len(m.Remove)
	}
	if removed != want {
		f.t.Errorf("want %d nodes removed, got: %s", want, strings.Join(moves, "; "))
	}
}

func preferApart(key string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{
			Weight: 1, PodAffinityTerm: corev1.PodAffinityTerm{TopologyKey: key, LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels}},
		}}}}
	}
}

func TestSpreadAndMetPreferencesSurvive(t *testing.T) {
	for name, c := range map[string]struct {
		adjust  func(*corev1.Pod)
		pools   string
		removed int
	}{
		"no rule, in one zone":             {nil, "aaa", 2},
		"no rule, in three zones":          {nil, "abc", 0},
		"no rule, with a zone to spare":    {nil, "aabc", 1},
		"a required zone spread":           {spreadOver(corev1.LabelTopologyZone, corev1.DoNotSchedule), "abc", 0},
		"a preferred zone spread":          {spreadOver(corev1.LabelTopologyZone, corev1.ScheduleAnyway), "abc", 0},
		"a preferred host spread":          {spreadOver(corev1.LabelHostname, corev1.ScheduleAnyway), "aaa", 2},
		"a met anti-affinity":              {preferApart(corev1.LabelHostname), "aaa", 0},
		"an anti-affinity that is not met": {preferApart(corev1.LabelTopologyZone), "aaa", 2},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			for _, zone := range c.pools {
				f.nodeWith("2x8-"+string(zone), workload{"web", 100, 100, c.adjust})
			}
			f.wantRemoved(after, c.removed)
		})
	}
}

func TestAnEvictedPodMayHaveToChangeZone(t *testing.T) {
	f := newFixture(t)
	web := workload{"web", 800, 100, spreadOver(corev1.LabelTopologyZone, corev1.DoNotSchedule)}
	full := workload{"full", 1700, 100, nil}
	// Zone a has too many replicas, and no room. Only zone b may take one of them.
	f.nodeWith("2x8-a", web, web)
	f.nodeWith("2x8-a", web)
	f.nodeWith("2x8-b", web)
	f.nodeWith("2x8-c", full)
	f.nodeWith("2x8-c", web, web)
	f.pool("2x8-b").MaxRemove = 0
	f.find(0, 1)
	ready := f.find(3*after, 1).Ready
	if len(ready) != 1 || len(ready[0].Add) > 0 || !slices.Equal(ready[0].Destinations, []string{"2x8-b"}) {
		t.Errorf("got %v, want a node of zone a removed in favour of zone b", ready)
	}
}

func TestPendingPodsKeepTheirRoom(t *testing.T) {
	for cpu, removed := range map[string]int{"100m": 1, "900m": 0} {
		f := newFixture(t)
		f.nodeWith("2x8-a", workload{"web", 800, 100, nil})
		f.nodeWith("2x8-a", workload{"api", 700, 100, nil})
		f.Put(ct.Pod("waiting", "cpu", cpu))
		f.wantRemoved(after, removed)
	}
}

func TestAMoveInProgressKeepsItsRoom(t *testing.T) {
	f := newFixture(t)
	for _, name := range []string{"one", "two", "three"} {
		f.nodeWith("2x8-a", workload{name, 800, 100, nil})
	}
	f.find(0, 1)
	f.state.InProgress = f.find(after, 1).Ready
	if len(f.state.InProgress) != 1 {
		t.Fatalf("got %v, want one move", f.state.InProgress)
	}
	f.wantRemoved(after, 0)
}

func TestAJobsLostWorkCountsAgainstAMove(t *testing.T) {
	for age, removed := range map[time.Duration]int{time.Minute: 1, 24 * time.Hour: 0} {
		f := newFixture(t)
		f.nodeWith("4x16-a", workload{"batch", 1500, 100, func(pod *corev1.Pod) {
			pod.OwnerReferences[0].Kind, pod.CreationTimestamp.Time = "Job", f.now.Add(-age)
		}})
		f.wantRemoved(2*after, removed)
	}
}

func TestASmallSavingWaitsLonger(t *testing.T) {
	for wait, removed := range map[time.Duration]int{after: 0, 6 * after: 1} {
		f := newFixture(t)
		f.nodeWith("4x32-a", slices.Repeat([]workload{{"web", 900, 1000, nil}}, 4)...)
		f.wantRemoved(wait, removed)
	}
}

func TestTheMoveWithFewerEvictionsIsPreferred(t *testing.T) {
	f := newFixture(t)
	f.nodeWith("2x8-a", slices.Repeat([]workload{{"web", 200, 100, nil}}, 4)...)
	f.nodeWith("2x8-a", workload{"api", 800, 100, nil})
	f.find(0, 1)
	if ready := f.find(after, 1).Ready; len(ready) != 1 || ready[0].Pods != 1 {
		t.Errorf("got %v, want the node with one pod removed", ready)
	}
}

func TestAMoveThatFailedWaitsLongerEachTime(t *testing.T) {
	f := newFixture(t)
	f.nodeWith("8x64-a", workload{"web", 100, 100, nil})
	var waits []time.Duration
	for last := f.now; len(waits) < 4; {
		if ready := f.find(after, 1).Ready; len(ready) > 0 {
			waits, last = append(waits, f.now.Sub(last)), f.now
			f.finder.BackOff(ready[0].Remove, f.now)
		}
	}
	if want := []time.Duration{2 * after, after, 2 * after, 4 * after}; !slices.Equal(waits, want) {
		t.Errorf("got %v, want %v", waits, want)
	}
}

func TestWhileLoadGrowsOnlyNearlyEmptyNodesGo(t *testing.T) {
	for growing, removed := range map[bool]int{false: 1, true: 0} {
		f := newFixture(t)
		f.nodeWith("2x8-a", slices.Repeat([]workload{{"web", 400, 100, nil}}, 3)...)
		f.nodeWith("4x8-a", slices.Repeat([]workload{{"api", 400, 100, nil}}, 6)...)
		if growing {
			f.pool("8x32-b").OrderedAt = []time.Time{f.now.Add(after)}
		}
		f.wantRemoved(after, removed)
	}
}

func TestNoPodMovesToANodeThatIsAboutToBeDueItself(t *testing.T) {
	f := newFixture(t)
	f.nodeWith("4x16-a", workload{"web", 1500, 100, nil})
	f.find(0, 1)
	f.nodeWith("4x16-a")
	if ready := f.find(after, 1).Ready; len(ready) != 1 || len(ready[0].Add) != 1 {
		t.Errorf("got %v, want a smaller node and not the empty one", ready)
	}
}

func TestTheClustersLimitHolds(t *testing.T) {
	for limit, removed := range map[int]int{0: 0, 1: 1} {
		f := newFixture(t)
		f.nodeWith("8x64-a", workload{"web", 100, 100, nil})
		f.state.MaxAdd = &limit
		f.wantRemoved(after, removed)
	}
}

// The planner proposes hundreds of ways to merge the large nodes, and each would take the cheap pool past its target.
func TestRejectedVariantsOfOneMoveDoNotHideAnother(t *testing.T) {
	f := newFixture(t)
	for _, p := range f.state.Pools {
		p.MaxAdd = 0
	}
	cheap := f.pool("8x32-a")
	cheap.MaxAdd, cheap.Price.Hourly, cheap.TargetUtilization = 100, 0.05, 0.25
	for i := range 24 {
		f.nodeWith("4x16-a", workload{fmt.Sprint("app-", i), 2000, 100, nil})
	}
	f.nodeWith("2x8-a")
	f.wantRemoved(6*after, 1)
}

func inZone(zone string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: zone} }
}

// Simulated in turn, both moves work. But with both new nodes ready, a pod of 1500m goes to
// the larger one, and leaves no room for the other pod.
func TestMovesThatStartTogetherWorkTogether(t *testing.T) {
	for largePod, removed := range map[int64]int{2200: 2, 3500: 1} {
		f := newFixture(t)
		for _, p := range f.state.Pools {
			p.MaxAdd = 0
		}
		f.pool("2x8-a").MaxAdd, f.pool("4x16-a").MaxAdd = 1, 1
		f.pool("2x8-b").Price.Hourly, f.pool("4x16-b").Price.Hourly = 1, 0.9
		f.nodeWith("2x8-b", workload{"small", 1500, 100, inZone("a")})
		f.nodeWith("4x16-b", workload{"large", largePod, 12000, inZone("a")})
		f.wantRemoved(6*after, removed)
	}
}

func TestOnlyUnderSteadyLoadMovesThatAddNoNodeGoFirst(t *testing.T) {
	for steadyFor, moves := range map[time.Duration]int{after: 1, time.Minute: 2} {
		f := newFixture(t)
		f.nodeWith("8x64-a", workload{"web", 100, 100, inZone("a")})
		f.nodeWith("2x8-b")
		f.find(0, 10)
		f.state.SteadySince = f.now.Add(after - steadyFor)
		if ready := f.find(after, 10).Ready; len(ready) != moves || len(ready[moves-1].Add) > 0 {
			t.Errorf("after %s of steady load, got %v, want %d moves that end with the empty node", steadyFor, ready, moves)
		}
	}
}

func TestAMoveThatASequenceMadePossibleDoesNotWaitAgain(t *testing.T) {
	for name, c := range map[string]struct {
		before, later func(*fixture)
		moves         int
	}{
		"after a sequence":          {moves: 1},
		"after no sequence":         {later: func(f *fixture) { f.state.FollowsSequence = false }},
		"after the load has fallen": {later: func(f *fixture) { f.state.SteadySince = f.now.Add(-after / 2) }},
		"after a minimum has ended": {before: func(f *fixture) { f.pool("2x8-b").MaxRemove = 0 }, later: func(f *fixture) { f.pool("2x8-b").MaxRemove = 1 }},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.nodeWith("2x8-a")
			f.nodeWith("2x8-b", workload{"web", 1500, 100, inZone("b")})
			if c.before != nil {
				c.before(f)
			}
			f.wantRemoved(after, 1)

			// The price stands for whatever a sequence changes about a node that stays.
			f.pool("2x8-a").Nodes, f.pool("2x8-b").Nodes[0].Price.Hourly = nil, 10
			f.nodeWith("2x8-c") // No sequence added this one.
			if f.state.FollowsSequence = true; c.later != nil {
				c.later(f)
			}
			if ready := f.find(time.Minute, 10).Ready; len(ready) != c.moves || len(ready) > 0 && ready[0].Pods == 0 {
				t.Errorf("got %v, want %d moves", ready, c.moves)
			}
		})
	}
}

// The autoscaler orders a move's node a little later, so the order is still recent when the move no longer is.
func TestAMovesOwnOrderIsNoGrowth(t *testing.T) {
	for orders, removed := range map[int]int{1: 1, 5: 0} {
		f := newFixture(t)
		f.nodeWith("8x64-c", workload{"lone", 5000, 100, inZone("c")})
		f.pool("8x64-c").Nodes[0].Price.Hourly = 5
		f.find(0, 1)
		started := f.find(2*after, 1).Ready[0]
		started.Add[0].OrderedAt = slices.Repeat([]time.Time{f.now.Add(10 * time.Second)}, orders)
		f.pool("8x64-c").Nodes, f.now = nil, f.now.Add(after+5*time.Second)

		f.nodeWith("2x8-a", slices.Repeat([]workload{{"web", 400, 100, nil}}, 3)...)
		f.nodeWith("4x8-a", slices.Repeat([]workload{{"api", 400, 100, nil}}, 6)...)
		f.wantRemoved(after, removed)
	}
}

func TestNodesThatCannotBeDrainedDoNotHideAMerge(t *testing.T) {
	f := newFixture(t)
	f.finder = consolidation.NewFinder(f.scheduler, func(_ context.Context, n *consolidation.Node) error {
		if n.Pool.ID == "8x64-a" {
			return errors.New("it is protected")
		}
		return nil
	})
	for i := range 20 {
		f.nodeWith("8x64-a", workload{fmt.Sprint("protected-", i), 100, 100, inZone("a")})
	}
	for i := range 3 {
		f.nodeWith("2x8-b", workload{fmt.Sprint("app-", i), 1000, 100, inZone("b")})
	}
	f.wantRemoved(6*after, 3)
}

// The pod would take 45% of the room that the DaemonSet leaves, and both together 69% of the node.
func TestDaemonSetsDoNotCountTowardsATargetUtilization(t *testing.T) {
	for target, removed := range map[float64]int{0.5: 1, 0.4: 0} {
		f := newFixture(t)
		for _, p := range f.state.Pools {
			p.MaxAdd = 0
		}
		f.pool("2x8-a").MaxAdd, f.pool("2x8-a").TargetUtilization = 1, target
		f.Put(ct.DaemonSet("agent", "cpu", "770m"))
		f.nodeWith("8x64-a", workload{"web", 450, 100, nil})
		f.wantRemoved(after, removed)
	}
}

// The first pod scores the same on both nodes, and only one of them has the second pod's zone.
func TestAMoveMustNotDependOnHowATieIsBroken(t *testing.T) {
	for secondPod, removed := range map[int64]int{200: 1, 900: 0} {
		f := newFixture(t)
		for _, p := range f.state.Pools {
			p.MaxAdd = 0
		}
		f.nodeWith("4x16-c", workload{"first", 1500, 100, nil}, workload{"second", secondPod, 100, inZone("b")})
		f.nodeWith("2x8-a")
		f.nodeWith("2x8-b")
		f.pool("2x8-a").MaxRemove, f.pool("2x8-b").MaxRemove = 0, 0
		f.wantRemoved(6*after, removed)
	}
}
