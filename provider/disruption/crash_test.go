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

func (f *fixture) wantOneCleanRotation() {
	f.t.Helper()
	f.advance(8 * time.Minute)
	f.wantReplaced(2)
	if f.autoscaler.added != 1 || len(f.removals) != 1 || f.longestPending > 0 {
		f.t.Errorf("added %d, removals %v, a wait of %s for a node; want 1, one and none", f.autoscaler.added, f.removals, f.longestPending)
	}
}

func TestACrashAtAnyCallLeavesNothingBehind(t *testing.T) {
	var calls []string
	scenario(t, paced, twoDue, func(f *fixture) {
		f.deploy("web", quick)
		f.wantOneCleanRotation()
		calls = slices.Clone(f.main.calls)
	})
	for i, call := range calls {
		t.Run(fmt.Sprint(i+1, " ", call), func(t *testing.T) {
			scenario(t, paced, twoDue, func(f *fixture) {
				f.deploy("web", quick)
				f.locked(func() { f.main.crashesAt = max(i, len(f.main.calls)) + 1 })
				f.await("the crash", func() bool { return f.main.crashed || len(f.terminations) > 0 })
				f.restart(10 * time.Second)
				f.wantOneCleanRotation()
			})
		})
	}
}

func TestACrashAroundACloudWriteLeavesNothingBehind(t *testing.T) {
	for _, method := range []string{"Increase", "Delete"} {
		for _, applied := range []bool{false, true} {
			t.Run(fmt.Sprint(method, " applied ", applied), func(t *testing.T) {
				scenario(t, paced, twoDue, func(f *fixture) {
					f.deploy("web", quick)
					leader := f.main
					f.cloud.Intercept(cloudtest.On(method, func(_ context.Context, _ cloudtest.Call, apply func()) error {
						if leader.crash(); applied {
							apply()
						} else if method == "Increase" {
							f.locked(func() { f.autoscaler.added-- })
						}
						return context.Canceled
					}))
					f.await("the crash", func() bool { return leader.crashed })
					f.advance(10 * time.Second)
					f.cloud.Intercept(nil)
					f.restart(0)
					f.wantOneCleanRotation()
				})
			})
		}
	}
}

func TestANodeStaysCordonedWhileItsDeleteMayYetTakeEffect(t *testing.T) {
	scenario(t, paced, twoDue, func(f *fixture) {
		f.deploy("web", quick)
		var late func()
		f.cloud.Intercept(cloudtest.On("Delete", func(_ context.Context, _ cloudtest.Call, apply func()) error {
			f.locked(func() { late, f.api.paused = apply, true })
			return cloud.ErrOutcomeUnknown
		}))
		f.await("the delete", func() bool { return late != nil })
		f.advance(time.Minute)
		if len(f.cordoned()) != 1 {
			t.Fatalf("cordons %v, want the drained node's", f.cordoned())
		}
		late()
		f.wantOneCleanRotation()
	})
}

func TestACrashWhileTheReplacementBootsBuysNoSecond(t *testing.T) {
	for _, down := range []time.Duration{0, 2 * boot} {
		scenario(t, paced, twoDue, func(f *fixture) {
			f.deploy("web", quick)
			f.await("the order", func() bool { return f.target() == 3 })
			f.restart(down)
			f.wantOneCleanRotation()
		})
	}
}

func TestOnlyTheReplicaThatIsCalledActs(t *testing.T) {
	scenario(t, daily+", min: 2", oneDue, func(f *fixture) {
		standby := f.startReplica()
		f.deploy("web", full)
		f.wantOneCleanRotation()
		if len(standby.calls) > 0 {
			t.Errorf("the standby called %q", standby.calls)
		}
	})
}

func TestWhenTheAutoscalerChangesReplicaOneActsAtATime(t *testing.T) {
	scenario(t, daily+", min: 2", twoDue, func(f *fixture) {
		first, second := f.main, f.startReplica()
		f.deploy("web", app{replicas: 4, cpu: "900m", startup: 5 * time.Minute, budgeted: true})
		f.awaitEviction()
		f.locked(func() { f.main = second })

		var callsOfFirst int
		f.await("the second to act", func() bool {
			callsOfFirst = len(first.calls)
			return len(second.calls) > 0
		})
		f.await("both nodes to go", func() bool {
			if len(f.cordoned()) > 1 {
				t.Fatalf("%v are cordoned at once", f.cordoned())
			}
			return len(f.terminations) == 2
		})
		f.advance(15 * time.Minute)
		f.wantReplaced(2)
		if len(first.calls) != callsOfFirst || f.autoscaler.added != 2 {
			t.Errorf("the first went on to call %q, and %d nodes were added", first.calls[callsOfFirst:], f.autoscaler.added)
		}
	})
}

func TestAStandbyUncordonsWhatNobodyResumes(t *testing.T) {
	scenario(t, daily, oneDue, func(f *fixture) {
		f.startReplica()
		f.deploy("web", full)
		f.awaitEviction()
		f.main.crash()
		f.advance(11 * time.Minute)
		if len(f.cordoned()) > 0 || len(f.evictions) != 1 {
			t.Errorf("cordons %v and %d evictions, want none and 1", f.cordoned(), len(f.evictions))
		}
	})
}

func TestAStandbyDoesNotUncordonANodeThatIsBeingDeleted(t *testing.T) {
	scenario(t, daily, oneDue, func(f *fixture) {
		f.startReplica()
		// The drain lasts long enough for the standby to take it for a leftover.
		f.deploy("slow", app{replicas: 8, cpu: "200m", startup: 4 * time.Minute, budgeted: true})
		f.locked(func() { f.slowToTerminate = true })
		f.await("the delete", func() bool { return f.hasEvent("Rotated", "") })
		if f.advance(4 * time.Minute); len(f.cordoned()) != 1 {
			t.Errorf("cordons %v, want the terminating node's", f.cordoned())
		}
	})
}
