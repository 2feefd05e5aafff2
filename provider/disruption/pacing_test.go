package disruption_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
)

// pacingTrial runs three hours of surges, lulls and crashes under
// a random policy, and counts the removals that break it.
func pacingTrial(t *testing.T, seed uint64, heedless bool) (byRotation, byAutoscaler int, breaches []string) {
	random := rand.New(rand.NewPCG(seed, 0))
	minutes := func(least, most int) time.Duration {
		return time.Duration(least+random.IntN(most-least+1)) * time.Minute
	}
	interval, opens, lasts := minutes(2, 15), minutes(0, 59), minutes(20, 50)
	rule := fmt.Sprintf(`maxNodeAge: %s, min: 1, warmUp: 2m, removals: {minInterval: %s, windows: [{start: "%d * * * *", duration: %s}]}`,
		minutes(40, 200), interval, int(opens.Minutes()), lasts)

	scenario(t, rule, aged(8, minutes(0, 60)), func(w *world) {
		w.locked(func() { w.autoscaler.unneededFor, w.autoscaler.heedless = minutes(0, 1), heedless })
		w.deploy("web", app{replicas: 3, cpu: "900m", startup: minutes(0, 2), budgeted: true})
		for end := time.Now().Add(3 * time.Hour); time.Now().Before(end); w.pass(time.Duration(random.IntN(600)) * time.Second) {
			switch random.IntN(4) {
			case 0:
				w.restart(time.Duration(random.IntN(40)) * time.Second)
			case 1:
				w.locked(func() { w.apps["web"].replicas = random.IntN(6) })
			case 2:
				w.cloud.Edit(poolID, func(g *cloudtest.Group) { g.Resize(max(g.Target, 6)) })
			default:
				// The next crash comes in the middle of whatever is done next.
				w.locked(func() { w.main.diesAt = len(w.main.calls) + 1 + random.IntN(12) })
			}
			if w.main.dead {
				w.restart(0)
			}
		}

		slices.SortFunc(w.removals, func(a, b happening) int { return a.at.Compare(b.at) })
		for i, removal := range w.removals {
			if intoWindow := removal.at.Add(-opens).Sub(removal.at.Add(-opens).Truncate(time.Hour)); intoWindow >= lasts {
				breaches = append(breaches, fmt.Sprintf("%s: %v is outside the window", rule, removal))
			}
			if i > 0 && removal.at.Sub(w.removals[i-1].at) < interval {
				breaches = append(breaches, fmt.Sprintf("%s: %v is too soon after %v", rule, removal, w.removals[i-1]))
			}
			if w.told("RotationDraining "+removal.node+":", "") {
				byRotation++
			} else {
				byAutoscaler++
			}
		}
	})
	return byRotation, byAutoscaler, breaches
}

func TestSomeoneElsesIncreaseDuringALoopLetsNoMoreNodesGo(t *testing.T) {
	scenario(t, "removals: {minInterval: 30m}", aged(4, time.Hour), func(w *world) {
		w.locked(func() { w.autoscaler.unneededFor = 0 })
		w.await("a loop", func() bool { return !w.main.provider.LastRefresh().IsZero() })
		w.cloud.Edit(poolID, func(g *cloudtest.Group) { g.Resize(6) })
		w.main.pools.PollSoon(poolID)
		w.pass(3 * time.Second)
		if seen := w.main.pool().Target; seen != 6 || len(w.api.marked) > 0 {
			t.Fatalf("target %d and marks %v, want the increase seen before the loop acts", seen, w.api.marked)
		}
		if w.pass(5 * time.Minute); len(w.removals) != 1 {
			t.Errorf("removals %v, want one", w.removals)
		}
	})
}

func TestRemovalsKeepTheIntervalAndTheWindows(t *testing.T) {
	rotated, scaledDown := 0, 0
	for seed := range uint64(8) {
		byRotation, byAutoscaler, breaches := pacingTrial(t, seed, false)
		rotated, scaledDown = rotated+byRotation, scaledDown+byAutoscaler
		for _, breach := range breaches {
			t.Errorf("seed %d: %s", seed, breach)
		}
	}
	if t.Logf("%d removals by rotation, %d by the autoscaler", rotated, scaledDown); min(rotated, scaledDown) < 10 {
		t.Error("too few removals of one kind to show anything")
	}
	if _, _, breaches := pacingTrial(t, 0, true); len(breaches) == 0 {
		t.Error("an autoscaler that ignores the floors broke nothing")
	}
}
