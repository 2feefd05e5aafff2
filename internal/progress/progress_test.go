package progress

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyASlowStepIsShown(t *testing.T) {
	for takes, want := range map[time.Duration]string{1900 * time.Millisecond: "[]", 13 * time.Second: "[2s 7s 12s]"} {
		synctest.Test(t, func(t *testing.T) {
			var shown []time.Duration
			done := Show(func(elapsed time.Duration) { shown = append(shown, elapsed) })
			time.Sleep(takes)
			done()
			time.Sleep(time.Minute)
			if got := fmt.Sprint(shown); got != want {
				t.Errorf("a step of %s was shown at %s, want %s", takes, got, want)
			}
		})
	}
}
