package scheduling

import (
	"context"
	"errors"
	"sync"
)

var errInterrupted = errors.New("interrupted for more urgent work")

// background is the state of the work that gives way to PauseBackgroundSnapshots.
type background struct {
	mu     sync.Mutex
	pauses int
	// running ends when a pause begins, and resumed is closed when the last pause ends.
	running   context.Context
	interrupt context.CancelFunc
	resumed   chan struct{}
}

func newBackground() *background {
	b := &background{resumed: make(chan struct{})}
	b.resume()
	return b
}

func (b *background) resume() {
	b.running, b.interrupt = context.WithCancel(context.Background())
	close(b.resumed)
}

// PauseBackgroundSnapshots interrupts WithBackgroundSnapshot, and holds it back until resume is called.
func (s *Scheduler) PauseBackgroundSnapshots() (resume func()) {
	b := s.background
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.pauses++; b.pauses == 1 {
		b.interrupt()
		b.resumed = make(chan struct{})
	}
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.pauses--; b.pauses == 0 {
			b.resume()
		}
	}
}

// WithBackgroundSnapshot is WithSnapshot for work that can wait. PauseBackgroundSnapshots may
// interrupt the function use, which is then called again later, so it must be safe to repeat.
func (s *Scheduler) WithBackgroundSnapshot(ctx context.Context, use func(*Snapshot) error) error {
	for {
		b := s.background
		b.mu.Lock()
		running, resumed := b.running, b.resumed
		b.mu.Unlock()
		if running.Err() == nil {
			attempt, cancel := context.WithCancelCause(ctx)
			stop := context.AfterFunc(running, func() { cancel(errInterrupted) })
			err := s.WithSnapshot(attempt, use)
			stop()
			if cancel(nil); err == nil || !errors.Is(context.Cause(attempt), errInterrupted) {
				return err
			}
		}
		select {
		case <-resumed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
