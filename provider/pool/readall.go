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
	var polled []*polledCloud
	s.locked(func() { polled, s.lastReadAllAt = s.clouds, time.Now() })
	return inParallel(polled, func(pc *polledCloud) error {
		err := s.listWithRetries(ctx, pc)
		return errors.Join(err, inParallel(s.withOutdatedInstances(pc), func(e *entry) error { return s.readInstancesWithRetries(ctx, e) }))
	})
}

func (s *Store) listWithRetries(ctx context.Context, pc *polledCloud) error {
	err := retry(ctx, func() error {
		l := s.list(ctx, pc)
		s.lockedAndPublish(func() { s.applyListing(ctx, pc, l) })
		failures := []error{l.err}
		for _, scope := range slices.Sorted(maps.Keys(l.Failed)) {
			failures = append(failures, l.fault(scope))
		}
		// One zone that is down must not delay the groups of the others.
		if l.err == nil && len(l.Failed) > 0 {
			_ = inParallel(s.withOutdatedInstances(pc), func(e *entry) error { return s.pollWhenSlotFree(ctx, e) })
		}
		return errors.Join(failures...)
	})
	if err != nil {
		s.locked(func() {
			pc.backoff = newBackoff(listInterval)
			pc.nextListAt = time.Now().Add(pc.backoff.Step())
		})
	}
	return err
}

// withOutdatedInstances returns the pools of a cloud whose instances are older than their listing.
func (s *Store) withOutdatedInstances(pc *polledCloud) (entries []*entry) {
	s.locked(func() {
		now := time.Now()
		for _, e := range s.entries {
			if e.polledCloud.Load() == pc && e.instancesOutdated(now) {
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
	slots := e.polledCloud.Load().readSlots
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
