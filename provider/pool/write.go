package pool

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	// writeTimeout bounds one call that changes a group, and again the reads and
	// resends that settle it. Past it, the poller finds out what happened.
	writeTimeout = 2 * time.Minute
	// rereadInterval is the pause between the reads of one write.
	rereadInterval = time.Second
	shutdownGrace  = 10 * time.Second
)

// write makes attempts at changing a pool, for as long as they fail in passing and
// the caller waits. Each starts from a new read, so none is a blind repeat.
func (s *Store) write(ctx context.Context, id string, attempt func(*entry) error) error {
	e, err := s.entry(id)
	if err != nil {
		return err
	}
	retrying, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	return retry(retrying, func() error { return attempt(e) })
}

// entry is Find for a write.
func (s *Store) entry(id string) (e *entry, err error) {
	if _, err := s.Find(id); err != nil {
		return nil, err
	}
	s.update(func() { e = s.entries[id] })
	if e == nil {
		return nil, fmt.Errorf("%w %q", ErrUnknownPool, id)
	}
	return e, nil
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
		return unanswered(ctx.Err())
	}
}

func unanswered(expired error) error {
	return fmt.Errorf("the cloud has not answered; a request that was sent is followed to its end: %w", expired)
}

// reread brings the pool up to date just before a write, since AWS takes
// absolute sizes and has no precondition.
func (s *Store) reread(ctx context.Context, e *entry) error {
	g, err := e.read(ctx)
	if err != nil {
		return err
	}
	s.locked(func() {
		e.polled(g, time.Now())
		s.publish()
		err = s.checkWritable(e)
	})
	return err
}

// checkWritable needs the lock.
func (s *Store) checkWritable(e *entry) error {
	if s.entries[e.id] != e {
		return fmt.Errorf("%w %q: it is no longer selected", ErrUnknownPool, e.id)
	}
	return refusalOf(e.pool)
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
