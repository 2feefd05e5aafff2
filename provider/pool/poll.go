package pool

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// Run keeps the Snapshot current until ctx is done, and then gives the writes
// that are under way a moment to finish.
func (s *Store) Run(ctx context.Context) {
	var work sync.WaitGroup
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		s.lockedAndPublish(func() {
			now := time.Now()
			s.startListings(ctx, &work, now)
			s.startPolls(ctx, &work, now)
		})
	}, publishInterval)
	s.stop()
	work.Wait()
	s.waitForWrites()
}

// PollSoon has a pool read every few seconds for the next half minute, for a
// caller that expects someone else to change it.
func (s *Store) PollSoon(id string) {
	s.locked(func() {
		if e, known := s.entries[id]; known {
			e.pollSoon(time.Now())
		}
	})
}

// PollNow is PollSoon for some pools, and also waits for one read of each.
func (s *Store) PollNow(ctx context.Context, ids []string) error {
	return inParallel(ids, func(id string) error {
		e, err := s.findEntry(id)
		if err != nil {
			return err
		}
		// PollSoon is deferred, or Run would start a second read during this one.
		defer s.PollSoon(id)
		return s.pollWhenSlotFree(ctx, e)
	})
}

func (s *Store) startListings(ctx context.Context, work *sync.WaitGroup, now time.Time) {
	for _, pc := range s.clouds {
		if pc.listInProgress || now.Before(pc.nextListAt) {
			continue
		}
		pc.listInProgress = true
		work.Go(func() {
			l := s.list(ctx, pc)
			s.locked(func() {
				pc.listInProgress = false
				s.applyListing(ctx, pc, l)
			})
		})
	}
}

// applyListing ignores a listing that ctx cut short, and one of a cloud that has
// since been replaced. It needs the Store's lock.
func (s *Store) applyListing(ctx context.Context, pc *polledCloud, l listing) {
	if ctx.Err() == nil && slices.Contains(s.clouds, pc) {
		s.discover(pc, l, time.Now())
	}
}

// startPolls gives each pool that is due a goroutine of its own, so that one
// that hangs delays no other.
func (s *Store) startPolls(ctx context.Context, work *sync.WaitGroup, now time.Time) {
	spacing := map[*polledCloud]time.Duration{}
	for _, e := range s.entries {
		if e.polledOften(now) {
			spacing[e.polledCloud.Load()] += minReadSpacing
		}
	}
	for _, e := range s.entries {
		readDue := e.readDue(now, max(fastPollInterval, spacing[e.polledCloud.Load()]))
		if e.poll.polling || !readDue && !e.machineSpecDue(now) {
			continue
		}
		e.poll.polling = true
		work.Go(func() {
			slots := e.polledCloud.Load().readSlots
			slots <- struct{}{}
			defer func() { <-slots }()
			if readDue {
				_ = s.poll(ctx, e) // The pool shows the fault.
			}
			s.lookUpMachineSpec(ctx, e)
			s.locked(func() { e.poll.polling = false })
		})
	}
}

func (s *Store) poll(ctx context.Context, e *entry) error {
	beganAt := s.logicalClock.Add(1)
	g, err := e.readGroup(ctx)
	if ctx.Err() != nil {
		return cmp.Or(err, ctx.Err())
	}
	s.locked(func() {
		now := time.Now()
		if err != nil {
			e.readFault, e.needsPublish = err, true
			e.poll.nextRetryAt = now.Add(e.poll.readBackoff.Step())
		} else if e.isNewerRead(beganAt) {
			e.ignoreReadsUpTo = beganAt
			e.recordSingleRead(g, now)
		}
	})
	return err
}

func (e *entry) readGroup(ctx context.Context) (cloud.Group, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	g, err := e.cloud().Read(ctx, e.id)
	if err != nil {
		return cloud.Group{}, fmt.Errorf("reading the group: %w", err)
	}
	return g, nil
}

// recordSingleRead takes in a read of this group alone, as opposed to a listing of all groups.
func (e *entry) recordSingleRead(g cloud.Group, now time.Time) {
	e.recordRead(g, now)
	e.readFault = nil
	e.poll.polledAt, e.poll.nextRetryAt, e.poll.readBackoff = now, time.Time{}, newBackoff(listInterval)
	if !e.poll.instancesOutdatedAt.IsZero() {
		e.poll.instancesOutdatedAt = jittered(now, instanceReadInterval)
	}
}
