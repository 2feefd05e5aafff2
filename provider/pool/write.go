package pool

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

const (
	// writeTimeout bounds one call that changes a group, and again the reads
	// that settle it. Past it, the poller finds out what happened.
	writeTimeout = 2 * time.Minute
	// rereadInterval is the pause between the reads of one write.
	rereadInterval = time.Second
	// throttledAttempts is how often a write is tried while the cloud throttles it.
	throttledAttempts = 3
	shutdownGrace     = 10 * time.Second
)

// write makes an attempt at changing a pool, and again while it is throttled.
// Each attempt starts from a new read, so none is a blind repeat.
func (s *Store) write(ctx context.Context, id string, attempt func(*entry) error) error {
	if _, err := s.Find(id); err != nil {
		return err
	}
	var e *entry
	s.update(func() { e = s.entries[id] })
	if e == nil {
		return fmt.Errorf("%w %q", ErrUnknownPool, id)
	}
	for tries := 1; ; tries++ {
		err := attempt(e)
		if !errors.Is(err, cloud.ErrThrottled) || tries == throttledAttempts || !sleep(ctx, rereadInterval) {
			return err
		}
	}
}

// takeTurn runs change in the background as the pool's only write, unless the
// caller leaves first. Once begun, it no longer depends on the caller.
func (s *Store) takeTurn(caller context.Context, e *entry, change func(context.Context)) {
	go func() {
		select {
		case e.turn <- struct{}{}:
			defer func() { <-e.turn }()
		case <-caller.Done():
			return
		}
		s.locked(func() { e.writing = true })
		defer s.locked(func() { e.writing, e.asOf = false, s.clock.Add(1) })
		change(context.WithoutCancel(caller))
	}()
}

func await(ctx context.Context, done <-chan error) error {
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return fmt.Errorf("the cloud has not answered; a request that was sent is followed to its end: %w", ctx.Err())
	}
}

// reread brings the pool up to date just before a write, since AWS takes
// absolute sizes and has no precondition.
func (s *Store) reread(ctx context.Context, e *entry) error {
	g, err := e.read(ctx)
	if err != nil {
		return err
	}
	s.locked(func() {
		if s.entries[e.id] != e {
			err = fmt.Errorf("%w %q: it is no longer selected", ErrUnknownPool, e.id)
			return
		}
		e.polled(g, time.Now())
		s.publish()
		err = refusalOf(e.pool)
	})
	return err
}

// send makes one call that changes the group. If the cloud leaves the outcome
// open, reads decide it: shows tells whether a group reflects the change.
func (s *Store) send(ctx context.Context, e *entry, call func(context.Context) error, shows func(cloud.Group) bool) error {
	calling, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	err := call(calling)
	if err == nil || definite(err) {
		return err
	}

	s.log.Warn("outcome of a write is unknown; reading the group", "pool", e.id, "error", err)
	settling, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	conclusive := time.Now().Add(replicaLag)
	for {
		late := time.Now().After(conclusive)
		if g, readErr := e.read(settling); readErr == nil && shows(g) {
			return nil
		} else if readErr == nil && late {
			return fmt.Errorf("the group does not show the change: %w", err)
		}
		if !sleep(settling, rereadInterval) {
			return fmt.Errorf("the group cannot be read to settle the change: %w", err)
		}
	}
}

// definite reports whether an error says for certain that a call was not applied.
func definite(err error) bool {
	return !errors.Is(err, cloud.ErrOutcomeUnknown) &&
		(denied(err) || errors.Is(err, cloud.ErrNotFound) || errors.Is(err, cloud.ErrThrottled))
}

// denied reports whether the cloud would say no again.
func denied(err error) bool {
	return errors.Is(err, cloud.ErrRejected) || errors.Is(err, cloud.ErrForbidden)
}

func (s *Store) awaitWrites() {
	var entries []*entry
	s.locked(func() { entries = slices.Collect(maps.Values(s.entries)) })
	grace := time.NewTimer(shutdownGrace)
	defer grace.Stop()
	for _, e := range entries {
		select {
		case e.turn <- struct{}{}:
			<-e.turn
		case <-grace.C:
			s.log.Warn("stopping with a write under way", "pool", e.id)
			return
		}
	}
}

// sleep reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
