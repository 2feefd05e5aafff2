package pool

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// ReadAll lists every cloud now, reads the groups that the listings show to
// have changed, and publishes the result. It may be called while Run is running.
//
// It retries transient faults until ctx is done. What it could not read keeps its
// last known state, and Run tries it again within seconds.
func (s *Store) ReadAll(ctx context.Context) error {
	var sources []*cloudSource
	s.locked(func() { sources, s.distrustReadsBefore = s.sources, time.Now() })
	return inParallel(sources, func(src *cloudSource) error {
		err := s.listWithRetries(ctx, src)
		return errors.Join(err, inParallel(s.withOutdatedInstances(src), func(e *entry) error { return s.readInstancesWithRetries(ctx, e) }))
	})
}

func (s *Store) listWithRetries(ctx context.Context, src *cloudSource) error {
	err := retry(ctx, func() error {
		l := s.list(ctx, src)
		s.lockedAndPublish(func() { s.applyListing(ctx, src, l) })
		failures := []error{l.err}
		for _, scope := range slices.Sorted(maps.Keys(l.Failed)) {
			failures = append(failures, l.fault(scope))
		}
		// One zone that is down must not delay the groups of the others.
		if l.err == nil && len(l.Failed) > 0 {
			_ = inParallel(s.withOutdatedInstances(src), func(e *entry) error { return s.pollWhenSlotFree(ctx, e) })
		}
		return errors.Join(failures...)
	})
	if err != nil {
		s.locked(func() {
			src.backoff = newBackoff(listInterval)
			src.nextListAt = time.Now().Add(src.backoff.Step())
		})
	}
	return err
}

// withOutdatedInstances returns the pools of a cloud whose instances are older than their listing.
func (s *Store) withOutdatedInstances(src *cloudSource) (entries []*entry) {
	s.locked(func() {
		now := time.Now()
		for _, e := range s.entries {
			if e.cloudSource.Load() == src && e.instancesOutdated(now) {
				entries = append(entries, e)
			}
		}
	})
	return entries
}

func (s *Store) readInstancesWithRetries(ctx context.Context, e *entry) error {
	err := retry(ctx, func() error {
		err := s.pollWhenSlotFree(ctx, e)
		s.locked(func() {
			if err == nil && e.instancesOutdated(time.Now()) {
				err = errors.New("the group changed while it was read")
			}
		})
		return err
	})
	if err == nil {
		return nil
	}
	s.locked(func() {
		e.poll.readBackoff = newBackoff(listInterval)
		e.poll.nextRetryAt = time.Now().Add(e.poll.readBackoff.Step())
	})
	return fmt.Errorf("pool %q: %w", e.id, err)
}

// pollWhenSlotFree reads a pool as soon as its cloud has a slot free, and publishes it.
func (s *Store) pollWhenSlotFree(ctx context.Context, e *entry) error {
	slots := e.cloudSource.Load().readSlots
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	defer s.locked(s.publish)
	return s.poll(ctx, e)
}

func inParallel[T any](items []T, do func(T) error) error {
	var work sync.WaitGroup
	failures := make([]error, len(items))
	for i, item := range items {
		work.Go(func() { failures[i] = do(item) })
	}
	work.Wait()
	return errors.Join(failures...)
}
