package disruption_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// deployOn starts an app of one pod on a node. A pod that is recreated may go anywhere.
func (f *fixture) deployOn(node, name string, a app) {
	a.replicas, a.adjust = 1, func(pod *corev1.Pod) { pod.Spec.NodeName = node }
	f.deploy(name, a)
	f.locked(func() { f.apps[name].adjust = nil })
}

// keepLoadChanging has a tiny pod come and go on a node, so that no moves form a sequence.
func (f *fixture) keepLoadChanging(node string) {
	f.deploy("tiny", app{cpu: "1m", adjust: func(pod *corev1.Pod) { pod.Spec.NodeName = node }})
	f.every(3*time.Minute, func(context.Context) { f.locked(func() { f.apps["tiny"].replicas = 1 - f.apps["tiny"].replicas }) })
}

// withTwoDrains has enough nodes for two drains at once, and two nodes that can go.
func withTwoDrains(t *testing.T, test func(*fixture)) {
	t.Helper()
	groups := []group{{"old", "a", 4, nodes(2)}, {"kept", "a", 2, nodes(20)}}
	priced(t, groups, "{match: kept, min: 20, max: 20}")(func(f *fixture) {
		for _, node := range []string{"old/1", "old/2"} {
			for i := range 3 {
				f.deployOn(node, fmt.Sprint("app-", node[len(node)-1:], i), app{cpu: fmt.Sprint(1000+100*i, "m")})
			}
		}
		test(f)
	})
}

func (f *fixture) drainsOverlapped() bool {
	return len(slices.CompactFunc(slices.Clone(f.evictions), func(a, b nodeEvent) bool { return a.node == b.node })) > 2
}

func TestUnderSteadyLoadDrainsTakeTurns(t *testing.T) {
	for _, steady := range []bool{true, false} {
		withTwoDrains(t, func(f *fixture) {
			if !steady {
				f.keepLoadChanging("kept/1")
			}
			f.advance(90 * time.Minute)
			if f.wantSizes(map[string]int{"kept": 20}); f.drainsOverlapped() == steady {
				t.Errorf("with steady load %t, the evictions were %v", steady, f.evictions)
			}
		})
	}
}

func TestASlowDrainHoldsUpASequenceForOneConsolidateAfter(t *testing.T) {
	withTwoDrains(t, func(f *fixture) {
		f.await("the first eviction", func() bool { return len(f.evictions) > 0 })
		first := f.evictions[0]
		// One more pod is evicted after eight minutes, so the drain is slow but never stuck.
		freeze := func(frozen bool) {
			f.locked(func() {
				for name, a := range f.apps {
					a.frozen = frozen && name[len("app-")] == first.node[len("old/")]
				}
			})
		}
		freeze(true)
		f.advance(8 * time.Minute)
		freeze(false)
		f.await("the second eviction", func() bool { return len(f.evictions) > 1 })
		freeze(true)
		f.wantNext("until the moves that have started are done")

		f.advance(5 * time.Minute)
		if len(f.terminations) != 1 || f.terminations[0].node == first.node || f.hasEvent("ConsolidationUndone", "") {
			t.Errorf("terminated %v, want the other node while %s still drains; events: %q", f.terminations, first.node, f.api.events)
		}
	})
}
