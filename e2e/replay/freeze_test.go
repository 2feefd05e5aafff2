package replay

import (
	"testing"
	"time"
)

func TestAFrozenDayFollowsItsDayAndThenStays(t *testing.T) {
	for seed := range int64(50) {
		d, end := generate(seed), freezeTime(seed)
		frozen := d.frozenAt(end)
		for at := time.Duration(0); at < dayLength; at += time.Second {
			if got, want := frozen.demandAt(at), d.demandAt(min(end-leadUp+at, end)); got != want {
				t.Fatalf("seed %d, after %s: the demand is %s, want %s", seed, at, got, want)
			}
		}
	}
}
