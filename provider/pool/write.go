package pool

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"
)

// retryWrite makes attempts at changing a pool, for as long as they fail
// transiently and the caller waits. Each attempt must start from a new read.
func (s *Store) retryWrite(ctx context.Context, id string, attempt func(*entry) error) error {
	e, err := s.findEntry(id)
	if err != nil {
		return err
	}
	retryCtx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	return retry(retryCtx, func() error { return attempt(e) })
}

// findEntry is Find for a write.
func (s *Store) findEntry(id string) (e *entry, err error) {
	if _, err := s.Find(id); err != nil {
		return nil, err
	}
	s.lockedAndPublish(func() { e = s.entries[id] })
	if e == nil {
		return nil, notSelected(id)
	}
	return e, nil
}

// startWrite runs write in a goroutine once it has the pool's write lock, unless
// the caller gives up first. The context of write is never cancelled, because
// interrupting a call to the cloud would leave its outcome unknown.
func (s *Store) startWrite(callerCtx context.Context, e *entry, write func(context.Context)) {
	go func() {
		select {
		case e.writeLock <- struct{}{}:
			defer func() { <-e.writeLock }()
		case <-callerCtx.Done():
			return
		}
		s.locked(func() { e.writing = true })
		defer s.locked(func() { e.writing, e.ignoreReadsUpTo = false, s.logicalClock.Add(1) })
		write(context.WithoutCancel(callerCtx))
	}()
}

func waitForResult(ctx context.Context, done <-chan error) error {
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return noAnswerYet(ctx.Err())
	}
}

func noAnswerYet(ctxErr error) error {
	return fmt.Errorf("the cloud has not answered in time; if the request was sent, it may still take effect: %w", ctxErr)
}

func notSelected(id string) error {
	return fmt.Errorf("%w %q: its group is gone or no longer selected", ErrUnknownPool, id)
}

// reread brings the pool up to date just before a write, since AWS takes
// absolute sizes and has no conditional write.
func (s *Store) reread(ctx context.Context, e *entry) error {
	g, err := e.readGroup(ctx)
	if err != nil {
		return err
	}
	s.locked(func() {
		e.recordSingleRead(g, time.Now())
		s.publish()
		err = s.checkWritable(e)
	})
	return err
}

// checkWritable needs the Store's lock.
func (s *Store) checkWritable(e *entry) error {
	if s.entries[e.id] != e {
		return notSelected(e.id)
	}
	return refusalOf(e.published)
}

// waitForWrites gives the writes that are under way shutdownGrace to finish.
func (s *Store) waitForWrites() {
	var entries []*entry
	s.locked(func() { entries = slices.Collect(maps.Values(s.entries)) })
	grace := time.NewTimer(shutdownGrace)
	defer grace.Stop()
	for _, e := range entries {
		select {
		case e.writeLock <- struct{}{}:
			<-e.writeLock
		case <-grace.C:
			s.log.Warn("stopping before a write has finished; the cloud may still apply it", "pool", e.id)
			return
		}
	}
}
