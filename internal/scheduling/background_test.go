package scheduling

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestBackgroundWorkGivesWayAndIsRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, attempts, done := newFixture(t), 0, make(chan error)
		go func() {
			done <- f.scheduler.WithBackgroundSnapshot(t.Context(), func(snap *Snapshot) error {
				attempts++
				for end := time.Now().Add(time.Minute); !snap.ContextDone() && time.Now().Before(end); {
					time.Sleep(time.Millisecond)
				}
				return nil
			})
		}()
		time.Sleep(time.Second)

		asked, resume := time.Now(), f.scheduler.PauseBackgroundSnapshots()
		f.snapshot(func(*Snapshot) {})
		time.Sleep(time.Second)
		f.snapshot(func(*Snapshot) {})
		if took := time.Since(asked); took > time.Second+time.Millisecond || attempts != 1 {
			t.Errorf("two urgent calls a second apart took %s, with %d attempts in the background", took, attempts)
		}
		resume()
		if err := <-done; err != nil || attempts != 2 {
			t.Errorf("got %v after %d attempts, want a second that succeeds", err, attempts)
		}
	})
}
