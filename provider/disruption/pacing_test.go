package disruption_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
)

// pacingTrial runs three hours of load changes and crashes under
// a random policy, and counts the removals that break it.
func pacingTrial(t *testing.T, seed uint64, ignoresMinimums bool) (byRotation, byAutoscaler int, violations []string) {
	random := rand.New(rand.NewPCG(seed, 0))
	minutes := func(least, most int) time.Duration {
		return time.Duration(least+random.IntN(most-least+1)) * time.Minute
	}
	interval, opens, lasts := minutes(2, 15), minutes(0, 59), minutes(20, 50)
	rule := fmt.Sprintf(`maxNodeAge: %s, min: 1, warmUp: 2m, removals: {minInterval: %s, windows: [{start: "%d * * * *", duration: %s}]}`,
		minutes(40, 200), interval, int(opens.Minutes()), lasts)

	scenario(t, rule, aged(8, minutes(0, 60)), func(f *fixture) {
		f.locked(func() { f.autoscaler.unneededFor, f.autoscaler.ignoresMinimums = minutes(0, 1), ignoresMinimums })
		f.deploy("web", app{replicas: 3, cpu: "900m", startup: minutes(0, 2), budgeted: true})
		for end := time.Now().Add(3 * time.Hour); time.Now().Before(end); f.advance(time.Duration(random.IntN(600)) * time.Second) {
			switch random.IntN(4) {
			case 0:
				f.restart(time.Duration(random.IntN(40)) * time.Second)
			case 1:
				f.locked(func() { f.apps["web"].replicas = random.IntN(6) })
			case 2:
				f.cloud.Edit(poolID, func(g *cloudtest.Group) { g.Resize(max(g.Target, 6)) })
			default:
				// The next crash comes in the middle of whatever is done next.
				f.locked(func() { f.main.crashesAt = len(f.main.calls) + 1 + random.IntN(12) })
			}
			if f.main.crashed {
				f.restart(0)
			}
		}

		slices.SortFunc(f.removals, func(a, b nodeEvent) int { return a.at.Compare(b.at) })
		for i, removal := range f.removals {
			if intoWindow := removal.at.Add(-opens).Sub(removal.at.Add(-opens).Truncate(time.Hour)); intoWindow >= lasts {
				violations = append(violations, fmt.Sprintf("%s: %v is outside the window", rule, removal))
			}
			if i > 0 && removal.at.Sub(f.removals[i-1].at) < interval {
				violations = append(violations, fmt.Sprintf("%s: %v is too soon after %v", rule, removal, f.removals[i-1]))
			}
			if f.hasEvent("RotationDraining "+removal.node+":", "") {
				byRotation++
			} else {
				byAutoscaler++
			}
		}
	})
	return byRotation, byAutoscaler, violations
}

func TestSomeoneElsesIncreaseDuringALoopLetsNoMoreNodesGo(t *testing.T) {
	scenario(t, "removals: {minInterval: 30m}", aged(4, time.Hour), func(f *fixture) {
		f.locked(func() { f.autoscaler.unneededFor = 0 })
		f.await("a loop", func() bool { return !f.main.provider.LastRefresh().IsZero() })
		f.cloud.Edit(poolID, func(g *cloudtest.Group) { g.Resize(6) })
		f.main.pools.PollSoon(poolID)
		f.advance(3 * time.Second)
		if seen := f.main.pool().Target; seen != 6 || len(f.api.marked) > 0 {
			t.Fatalf("target %d and marks %v, want the increase seen before the loop acts", seen, f.api.marked)
		}
		if f.advance(5 * time.Minute); len(f.removals) != 1 {
			t.Errorf("removals %v, want one", f.removals)
		}
	})
}

func TestRemovalsKeepTheIntervalAndTheWindows(t *testing.T) {
	rotated, scaledDown := 0, 0
	for seed := range uint64(8) {
		byRotation, byAutoscaler, violations := pacingTrial(t, seed, false)
		rotated, scaledDown = rotated+byRotation, scaledDown+byAutoscaler
		for _, violation := range violations {
			t.Errorf("seed %d: %s", seed, violation)
		}
	}
	if t.Logf("%d removals by rotation, %d by the autoscaler", rotated, scaledDown); min(rotated, scaledDown) < 10 {
		t.Error("too few removals of one kind to show anything")
	}
	if _, _, violations := pacingTrial(t, 0, true); len(violations) == 0 {
		t.Error("an autoscaler that ignores the scale-down minimums broke nothing")
	}
}
