package disruption_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
)

const paced = daily + ", min: 2, removals: {minInterval: 30m}"

// twoDue has a second node that is due, which only pacing keeps.
var twoDue = []time.Duration{24 * time.Hour, 23 * time.Hour}

// quick needs a replacement and two rounds of eviction, in few calls.
var quick = app{replicas: 4, cpu: "900m", startup: 5 * time.Second, budgeted: true}

func (w *world) wantOneCleanRotation() {
	w.t.Helper()
	w.pass(8 * time.Minute)
	w.wantReplaced(2)
	if w.autoscaler.bought != 1 || len(w.removals) != 1 || w.longestPending > 0 {
		w.t.Errorf("bought %d, removals %v, a wait of %s for a node; want 1, one and none", w.autoscaler.bought, w.removals, w.longestPending)
	}
}

func TestACrashAtAnyCallLeavesNothingBehind(t *testing.T) {
	var calls []string
	scenario(t, paced, twoDue, func(w *world) {
		w.deploy("web", quick)
		w.wantOneCleanRotation()
		calls = slices.Clone(w.main.calls)
	})
	for i, call := range calls {
		t.Run(fmt.Sprint(i+1, " ", call), func(t *testing.T) {
			scenario(t, paced, twoDue, func(w *world) {
				w.deploy("web", quick)
				w.locked(func() { w.main.diesAt = max(i, len(w.main.calls)) + 1 })
				w.await("the crash", func() bool { return w.main.dead || len(w.deaths) > 0 })
				w.restart(10 * time.Second)
				w.wantOneCleanRotation()
			})
		})
	}
}

func TestACrashAroundACloudWriteLeavesNothingBehind(t *testing.T) {
	for _, method := range []string{"Increase", "Delete"} {
		for _, applied := range []bool{false, true} {
			t.Run(fmt.Sprint(method, " applied ", applied), func(t *testing.T) {
				scenario(t, paced, twoDue, func(w *world) {
					w.deploy("web", quick)
					doomed := w.main
					w.cloud.Intercept(cloudtest.On(method, func(_ context.Context, _ cloudtest.Call, apply func()) error {
						if doomed.crash(); applied {
							apply()
						} else if method == "Increase" {
							w.locked(func() { w.autoscaler.bought-- })
						}
						return context.Canceled
					}))
					w.await("the crash", func() bool { return doomed.dead })
					w.pass(10 * time.Second)
					w.cloud.Intercept(nil)
					w.restart(0)
					w.wantOneCleanRotation()
				})
			})
		}
	}
}

func TestANodeStaysCordonedWhileItsDeleteMayYetTakeEffect(t *testing.T) {
	scenario(t, paced, twoDue, func(w *world) {
		w.deploy("web", quick)
		var late func()
		w.cloud.Intercept(cloudtest.On("Delete", func(_ context.Context, _ cloudtest.Call, apply func()) error {
			w.locked(func() { late, w.api.paused = apply, true })
			return cloud.ErrOutcomeUnknown
		}))
		w.await("the delete", func() bool { return late != nil })
		w.pass(time.Minute)
		if len(w.cordoned()) != 1 {
			t.Fatalf("cordons %v, want the drained node's", w.cordoned())
		}
		late()
		w.wantOneCleanRotation()
	})
}

func TestACrashWhileTheReplacementBootsBuysNoSecond(t *testing.T) {
	for _, down := range []time.Duration{0, 2 * boot} {
		scenario(t, paced, twoDue, func(w *world) {
			w.deploy("web", quick)
			w.await("the order", func() bool { return w.target() == 3 })
			w.restart(down)
			w.wantOneCleanRotation()
		})
	}
}

func TestOnlyTheReplicaThatIsCalledActs(t *testing.T) {
	scenario(t, daily+", min: 2", oneDue, func(w *world) {
		standby := w.startReplica()
		w.deploy("web", full)
		w.wantOneCleanRotation()
		if len(standby.calls) > 0 {
			t.Errorf("the standby called %q", standby.calls)
		}
	})
}

func TestWhenTheAutoscalerChangesReplicaOneActsAtATime(t *testing.T) {
	scenario(t, daily+", min: 2", twoDue, func(w *world) {
		first, second := w.main, w.startReplica()
		w.deploy("web", app{replicas: 4, cpu: "900m", startup: 5 * time.Minute, budgeted: true})
		w.awaitEviction()
		w.locked(func() { w.main = second })

		var callsOfFirst int
		w.await("the second to act", func() bool {
			callsOfFirst = len(first.calls)
			return len(second.calls) > 0
		})
		w.await("both nodes to go", func() bool {
			if len(w.cordoned()) > 1 {
				t.Fatalf("%v are cordoned at once", w.cordoned())
			}
			return len(w.deaths) == 2
		})
		w.pass(15 * time.Minute)
		w.wantReplaced(2)
		if len(first.calls) != callsOfFirst || w.autoscaler.bought != 2 {
			t.Errorf("the first went on to call %q, and %d nodes were bought", first.calls[callsOfFirst:], w.autoscaler.bought)
		}
	})
}

func TestAStandbyUncordonsWhatNobodyResumes(t *testing.T) {
	scenario(t, daily, oneDue, func(w *world) {
		w.startReplica()
		w.deploy("web", full)
		w.awaitEviction()
		w.main.crash()
		w.pass(11 * time.Minute)
		if len(w.cordoned()) > 0 || len(w.evictions) != 1 {
			t.Errorf("cordons %v and %d evictions, want none and 1", w.cordoned(), len(w.evictions))
		}
	})
}

func TestAStandbyDoesNotUncordonANodeThatIsBeingDeleted(t *testing.T) {
	scenario(t, daily, oneDue, func(w *world) {
		w.startReplica()
		// The drain lasts long enough for the standby to take it for abandoned.
		w.deploy("slow", app{replicas: 8, cpu: "200m", startup: 4 * time.Minute, budgeted: true})
		w.locked(func() { w.slowToDie = true })
		w.await("the delete", func() bool { return w.told("Rotated", "") })
		if w.pass(4 * time.Minute); len(w.cordoned()) != 1 {
			t.Errorf("cordons %v, want the dying node's", w.cordoned())
		}
	})
}
