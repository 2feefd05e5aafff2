package disruption_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
)

// In these tests a CPU costs $0.05 an hour, or $0.02 in the pool spot.
func priced(t *testing.T, groups []group, rules ...string) func(test func(*fixture)) {
	t.Helper()
	all := []string{`{match: "*", consolidateAfter: 10m}`}
	for _, g := range groups {
		perCPU := map[bool]float64{true: 0.02, false: 0.05}[g.id == poolID]
		all = append(all, fmt.Sprintf("{match: %s, hourlyPrice: %g}", g.id, perCPU*float64(g.cpus)))
	}
	return func(test func(*fixture)) {
		scenarioWithGroups(t, parseRules(t, strings.Join(append(all, rules...), ", ")), groups, func(f *fixture) {
			f.locked(func() { f.autoscaler.unneededFor = 100 * time.Hour })
			test(f)
		})
	}
}

func nodes(count int) []time.Duration { return aged(count, time.Hour) }

// oversized has one large node, and an empty pool of small ones.
var oversized = []group{{"big", "a", 16, nodes(1)}, {"small", "a", 2, nil}}

var onePod = app{replicas: 1, cpu: "500m"}

// wantSizes checks the pools that have nodes, and that no move has left anything behind.
func (f *fixture) wantSizes(want map[string]int) {
	f.t.Helper()
	sizes := map[string]int{}
	for _, g := range f.groups {
		if target := f.cloud.Actual(g.id).Target; target > 0 {
			sizes[g.id] = target
		}
	}
	if !maps.Equal(sizes, want) || len(f.cordoned()) > 0 || f.longestPending > 0 {
		f.t.Errorf("sizes %v, cordons %v and a wait of %s; want %v and none; next move: %s; events: %q",
			sizes, f.cordoned(), f.longestPending, want, f.main.controller.Consolidation().Next, f.api.events)
	}
}

func (f *fixture) wantNext(text string) {
	f.t.Helper()
	report := f.main.controller.Consolidation()
	if said := report.Next + " " + report.Blocked.String(); !strings.Contains(said, text) {
		f.t.Errorf("the report does not say %q: %s", text, said)
	}
}

func TestAnOversizedNodeIsReplacedOnceThatHasBeenWorthwhileForLongEnough(t *testing.T) {
	priced(t, oversized)(func(f *fixture) {
		f.deploy("web", onePod)
		f.advance(9 * time.Minute)
		f.wantSizes(map[string]int{"big": 1})
		const move = "replacing node big/1 by 1 node of small, which moves 1 pod and saves $0.700 an hour"
		f.wantNext(move + ", at ")
		f.advance(5 * time.Minute)
		f.wantSizes(map[string]int{"small": 1})
		f.wantEvent("ConsolidationStarted big/1", move)
		f.wantEvent("Consolidated big/1", "")
		f.wantNext("none, because no cheaper nodes")
	})
}

func TestNewPodsAvoidANodeThatIsExpectedToGo(t *testing.T) {
	priced(t, []group{{"small", "a", 2, nodes(2)}})(func(f *fixture) {
		f.deploy("web", app{replicas: 1, cpu: "1"})
		f.advance(time.Minute)
		f.deploy("late", app{replicas: 1, cpu: "500m"})
		f.advance(15 * time.Minute)
		f.wantSizes(map[string]int{"small": 1})
		f.wantUntouched()
	})
}

func TestLoadThatReturnsRestartsTheWait(t *testing.T) {
	priced(t, oversized)(func(f *fixture) {
		f.deploy("web", app{replicas: 1, cpu: "3900m"})
		f.deploy("api", app{replicas: 0, cpu: "1"})
		f.locked(func() { f.apps["web"].replicas, f.apps["api"].replicas = 0, 1 })
		for range 4 {
			f.advance(7 * time.Minute)
			f.locked(func() { f.apps["web"].replicas = 1 })
			f.advance(time.Minute)
			f.locked(func() { f.apps["web"].replicas = 0 })
		}
		f.wantUntouched()
		f.wantSizes(map[string]int{"big": 1})
	})
}

func TestShapesOfMoves(t *testing.T) {
	for _, c := range []struct {
		name      string
		groups    []group
		app       app
		want      map[string]int
		evictions int
	}{
		{"one node is split", []group{{"big", "a", 16, nodes(1)}, {"small", "a", 2, nil}}, app{replicas: 5, cpu: "1900m"}, map[string]int{"small": 5}, 5},
		{"three become one", []group{{"small", "a", 2, nodes(3)}, {"medium", "a", 4, nil}}, app{replicas: 3, cpu: "1200m"}, map[string]int{"medium": 1}, 3},
		{"none is added", []group{{"small", "a", 2, nodes(4)}}, app{replicas: 4, cpu: "400m"}, map[string]int{"small": 1}, 3},
		{"an empty node goes", []group{{"small", "a", 2, nodes(2)}}, app{replicas: 1, cpu: "1"}, map[string]int{"small": 1}, 0},
		{"full nodes stay", []group{{"small", "a", 2, nodes(2)}, {"medium", "a", 4, nil}}, app{replicas: 4, cpu: "950m"}, map[string]int{"small": 2}, 0},
		{"a workload keeps two zones", []group{{"small", "a", 2, nodes(1)}, {"other", "b", 2, nodes(1)}}, app{replicas: 2, cpu: "100m"}, map[string]int{"small": 1, "other": 1}, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			priced(t, c.groups)(func(f *fixture) {
				f.deploy("web", c.app)
				f.advance(90 * time.Minute)
				f.wantSizes(c.want)
				if len(f.evictions) != c.evictions || f.mostCordoned > 1 {
					t.Errorf("%d evictions from %d nodes at once, want %d from one", len(f.evictions), f.mostCordoned, c.evictions)
				}
			})
		})
	}
}

func TestATenthOfTheNodesAreDrainedAtOnce(t *testing.T) {
	priced(t, []group{{"small", "a", 2, nodes(30)}})(func(f *fixture) {
		f.deploy("web", app{replicas: 30, cpu: "900m"})
		f.advance(40 * time.Minute)
		f.wantSizes(map[string]int{"small": 15})
		if f.mostCordoned != 3 || len(f.evictions) != 15 {
			t.Errorf("%d evictions from %d nodes at once, want 15 from 3", len(f.evictions), f.mostCordoned)
		}
	})
}

func TestWorkReturnsToSpotOnceItCanBeHad(t *testing.T) {
	priced(t, []group{{"regular", "a", 2, nodes(1)}, {poolID, "a", 2, nil}})(func(f *fixture) {
		f.locked(func() { f.soldOut = true })
		f.deploy("web", app{replicas: 2, cpu: "900m"})
		f.await("the failure", func() bool { return f.hasEvent("ConsolidationUndone regular/1", "cannot launch a replacement") })
		f.advance(time.Minute)
		f.wantUntouched()

		// The autoscaler cancels the order, and ignores the pool's minimum during its backoff.
		f.cloud.Edit(poolID, func(g *cloudtest.Group) { g.Resize(0) })
		f.locked(func() { f.soldOut, f.autoscaler.noMinSize = false, true })
		f.advance(30 * time.Minute)
		f.wantEvent("ConsolidationUndone regular/1", "has not ordered")
		if len(f.evictions) > 0 {
			t.Fatalf("evictions %v without a replacement", f.evictions)
		}
		f.locked(func() { f.autoscaler.noMinSize = false })
		f.advance(15 * time.Minute)
		f.wantSizes(map[string]int{poolID: 1})
	})
}

func TestMovesIntoOnePoolWaitForEachOthersNodes(t *testing.T) {
	priced(t, []group{{"regular", "a", 2, nodes(20)}, {poolID, "a", 2, nil}})(func(f *fixture) {
		f.deploy("web", app{replicas: 20, cpu: "1900m"})
		f.await("the orders", func() bool { return len(f.ordered) > 1 })
		f.locked(func() { f.ordered[nodeName(1)] = time.Now().Add(time.Minute) })
		f.advance(40 * time.Minute)
		if f.wantSizes(map[string]int{poolID: 20}); f.hasEvent("ConsolidationUndone", "") {
			t.Errorf("a move was undone: %q", f.api.events)
		}
	})
}

func TestASmallPodDoesNotOvertakeALargeOneThatIsSlowToReturn(t *testing.T) {
	priced(t, []group{{"old", "a", 4, nodes(1)}, {"other", "a", 2, nil}}, "{match: other, min: 2, max: 2}", "{match: old, max: 1}")(func(f *fixture) {
		f.deploy("db", app{replicas: 1, cpu: "1800m", stateful: true})
		f.deploy("web", app{replicas: 1, cpu: "500m"})
		f.await("the other nodes", func() bool { return len(f.Nodes()) == 3 })
		f.locked(func() {
			f.changeNode("other/2", func(node *corev1.Node) { node.Status.Allocatable[corev1.ResourceCPU] = resource.MustParse("600m") })
		})
		f.advance(time.Hour)
		f.wantSizes(map[string]int{"other": 2})
	})
}

// The new node has room for both pods of old/1. But if the small one came first, it would go
// there and not to kept/1, and leave no room for the pod of old/2.
func TestASmallPodDoesNotTakeTheRoomOfTheMovesNextNode(t *testing.T) {
	groups := []group{{"old", "a", 3, nodes(2)}, {"kept", "a", 2, nodes(1)}, {poolID, "a", 4, nil}}
	priced(t, groups, "{match: kept, min: 1, max: 1}")(func(f *fixture) {
		for _, p := range []struct{ app, cpu, node string }{
			{"a-small", "500m", "old/1"}, {"b-large", "2300m", "old/1"}, {"c-next", "1400m", "old/2"}, {"d-kept", "600m", "kept/1"},
		} {
			f.deployOn(p.node, p.app, app{cpu: p.cpu})
		}
		f.keepLoadChanging("kept/1")
		f.advance(26 * time.Minute)
		f.wantEvent("ConsolidationStarted old/1", "replacing nodes old/1 and old/2 by 1 node of spot")
		f.wantSizes(map[string]int{"kept": 1, poolID: 1})
	})
}

func TestAMoveStartsAfterTheLeaseHolderHasCrashed(t *testing.T) {
	priced(t, []group{{"big", "a", 16, nodes(2)}, {"small", "a", 2, nil}}, "{match: small, max: 0}")(func(f *fixture) {
		f.deploy("web", onePod)
		f.await("the empty node to go", func() bool { return len(f.Nodes()) == 1 })
		f.rules = append(f.rules, parseRules(t, "{match: small, max: 5}")...)
		f.restart(0)
		f.advance(15 * time.Minute)
		f.wantSizes(map[string]int{"small": 1})
	})
}

func TestWhatKeepsANode(t *testing.T) {
	annotated := func(annotations map[string]string) app {
		return app{replicas: 1, cpu: "500m", adjust: func(pod *corev1.Pod) { pod.Annotations = annotations }}
	}
	for _, c := range []struct {
		name, rule string
		app        app
		want       string
	}{
		{"its pool does not ask", `{match: big, consolidateAfter: "off"}`, onePod, "none"},
		{"the other pool does not ask", `{match: small, consolidateAfter: "off"}`, onePod, "none"},
		{"the other pool is full", `{match: small, max: 0}`, onePod, "none"},
		{"a minimum", `{match: big, min: 1}`, onePod, "above its minimum"},
		{"a schedule", `{match: big, schedules: [{start: "0 0 * * *", duration: 12h, min: 1}]}`, onePod, "above its minimum"},
		{"the other pool's headroom", `{match: small, targetUtilization: 0.2}`, onePod, "none"},
		{"a closed window", `{match: big, removals: {windows: [{start: "0 12 * * *", duration: 1h}]}}`, onePod, "no removal window is open"},
		{"a saving that is too small", `{match: small, hourlyPrice: 0.79}`, onePod, "save enough"},
		{"a budget", "", app{replicas: 1, cpu: "500m", frozen: true}, "PodDisruptionBudget"},
		{"safe-to-evict", "", annotated(map[string]string{"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "nodeweir.io/safe-to-rotate": "true"}), "not safe to evict"},
		{"a deadline", "", app{replicas: 1, cpu: "500m", adjust: func(pod *corev1.Pod) { pod.Spec.ActiveDeadlineSeconds = new(int64(3500)) }}, "ends by"},
		{"a preference that is met", `{match: small, template: {labels: {tier: slow}}}`, app{replicas: 1, cpu: "500m", adjust: func(pod *corev1.Pod) {
			pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{
				Weight: 1, Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "tier", Operator: corev1.NodeSelectorOpDoesNotExist}}},
			}}}}
		}}, "none"},
	} {
		t.Run(c.name, func(t *testing.T) {
			priced(t, oversized, c.rule)(func(f *fixture) {
				f.deploy("web", c.app)
				f.advance(50 * time.Minute)
				f.wantUntouched()
				f.wantSizes(map[string]int{"big": 1})
				f.wantNext(c.want)
			})
		})
	}
}

func TestAnEstimatedSavingMustExceedItsError(t *testing.T) {
	// A type that is not in the table of families may cost nearly twice its estimate, or a tenth.
	for types, want := range map[[2]string]string{{"m5.4xlarge", "m5.large"}: "small", {"zz9.4xlarge", "zz8.large"}: "big"} {
		scenarioWithGroups(t, parseRules(t, `{match: "*", consolidateAfter: 10m}`), oversized, func(f *fixture) {
			for i, g := range oversized {
				f.cloud.Edit(g.id, func(g *cloudtest.Group) { g.MachineSpec.Type = types[i] })
			}
			f.restart(0)
			f.deploy("web", onePod)
			f.advance(90 * time.Minute)
			f.wantSizes(map[string]int{want: 1})
		})
	}
}

func TestPauseUndoesAMove(t *testing.T) {
	priced(t, oversized)(func(f *fixture) {
		f.deploy("web", onePod)
		f.await("the order", func() bool { return len(f.ordered) > 0 })
		f.locked(func() { f.api.paused = true })
		f.advance(time.Hour)
		f.wantEvent("ConsolidationUndone big/1", "paused")
		f.wantUntouched()
		f.wantNext("paused")
	})
}

func TestPendingPodsGetTheReplacementFirst(t *testing.T) {
	priced(t, oversized)(func(f *fixture) {
		f.deploy("web", onePod)
		f.await("the order", func() bool { return len(f.ordered) > 0 })
		f.deploy("urgent", app{replicas: 1, cpu: "1800m"})
		f.locked(func() { f.apps["urgent"].replicas = 0 })
		f.deploy("filler", app{replicas: 1, cpu: "13500m"})
		f.locked(func() { f.apps["urgent"].replicas = 2 })
		f.advance(5 * time.Minute)
		f.wantEvent("ConsolidationUndone big/1", "fits no node")
		f.wantUntouched()
	})
}

func TestACrashAtAnyCallOfAMoveLeavesNothingBehind(t *testing.T) {
	groups := []group{{"small", "a", 2, nodes(3)}, {"medium", "a", 4, nil}}
	for call, crashed := 1, true; crashed; call += 3 {
		priced(t, groups, `{match: "*", consolidateAfter: 2m}`)(func(f *fixture) {
			f.deploy("web", app{replicas: 3, cpu: "1200m"})
			f.await("the move", func() bool { return f.hasEvent("ConsolidationStarted", "") })
			f.locked(func() { f.main.crashesAt = len(f.main.calls) + call })
			f.advance(5 * time.Minute)
			if crashed = f.main.crashed; crashed {
				f.restart(0)
			}
			f.advance(10 * time.Minute)
			if f.wantSizes(map[string]int{"medium": 1}); len(f.evictions) != 3 {
				t.Errorf("a crash at call %d: %d evictions, want 3", call, len(f.evictions))
			}
		})
	}
}

func TestSteadyLoadComesToRest(t *testing.T) {
	var before, after float64
	for seed := range uint64(12) {
		r := rand.New(rand.NewPCG(seed, 1))
		groups := []group{{"small", "a", 2, nodes(2 + r.IntN(4))}, {"medium", "a", 4, nodes(1 + r.IntN(3))}, {"big", "a", 16, nodes(2)}}
		priced(t, groups, `{match: "*", consolidateAfter: 5m}`)(func(f *fixture) {
			cpus := func() (total float64) {
				for _, g := range groups {
					total += float64(g.cpus * f.cloud.Actual(g.id).Target)
				}
				return total
			}
			for i := range 4 {
				f.deploy(fmt.Sprint("app-", i), app{replicas: 1 + r.IntN(4), cpu: fmt.Sprint(100*(1+r.IntN(18)), "m"), budgeted: r.IntN(2) == 0})
			}
			before += cpus()
			f.advance(90 * time.Minute)
			settled, events := cpus(), slices.Clone(f.api.events)
			f.advance(90 * time.Minute)
			if after += settled; len(f.api.events) > len(events) || f.longestPending > 0 || len(f.cordoned()) > 0 {
				t.Errorf("seed %d: a wait of %s, cordons %v, and late events %q", seed, f.longestPending, f.cordoned(), f.api.events[len(events):])
			}
		})
	}
	if t.Logf("%g CPUs became %g", before, after); after > before/3 {
		t.Error("too little was saved to show anything")
	}
}
