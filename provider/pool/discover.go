package pool

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// concurrentReads is the most groups of one cloud that are read at a time.
const concurrentReads = 64

// ErrTooManyPools means that the selection is over MaxPools.
var ErrTooManyPools = fmt.Errorf("more than %d groups are selected: narrow the selection", MaxPools)

// polledCloud is one cloud and the state of its discovery.
type polledCloud struct {
	cloud cloud.Cloud
	// pricer is nil if the cloud is not one.
	pricer cloud.Pricer
	// readSlots is a semaphore of size concurrentReads.
	readSlots chan struct{}

	// ignoreListingsBefore is the Store's logicalClock when the newest accepted listing began.
	ignoreListingsBefore uint64
	faults               condition.List
	// searchSummary is the SearchSummary of the newest listing.
	searchSummary  string
	listInProgress bool
	nextListAt     time.Time
	backoff        wait.Backoff
}

// Load discovers the pools and reads each once. It fails only if no cloud can
// be listed or the selection is too large; anything less is a fault in the
// Snapshot, and Run tries again. It may be called again.
func (s *Store) Load(ctx context.Context) error {
	var polled []*polledCloud
	s.locked(func() { polled = s.clouds })
	listings := s.listAll(ctx, polled)
	if err := checkMaxPools(listings); err != nil {
		return err
	}
	s.useClouds(ctx, polled, listings)
	if failures := listErrors(listings); len(failures) == len(listings) {
		return errors.Join(failures...)
	}
	return ctx.Err()
}

// Replace switches to other clouds and rules at once, provided that each cloud
// can be listed. A pool that they select too keeps its state.
func (s *Store) Replace(ctx context.Context, clouds []cloud.Cloud, rules config.PoolRules) error {
	polled := s.newPolledClouds(clouds)
	listings := s.listAll(ctx, polled)
	if err := errors.Join(append(listErrors(listings), checkMaxPools(listings))...); err != nil {
		return err
	}
	// The rules come first, or a new pool would be published without its bounds.
	s.Reconfigure(rules)
	s.useClouds(ctx, polled, listings)
	return nil
}

func (s *Store) newPolledClouds(clouds []cloud.Cloud) []*polledCloud {
	polled := make([]*polledCloud, len(clouds))
	for i, c := range clouds {
		polled[i] = &polledCloud{cloud: instrumentedCloud{c, s.callMetrics}, readSlots: make(chan struct{}, concurrentReads), backoff: newBackoff(listInterval)}
		polled[i].pricer, _ = c.(cloud.Pricer)
	}
	return polled
}

// useClouds switches the Store to other clouds, and reads what their listings lack.
func (s *Store) useClouds(ctx context.Context, polled []*polledCloud, listings []listing) {
	var work sync.WaitGroup
	s.locked(func() {
		now := time.Now()
		s.clouds = polled
		for id, e := range s.entries {
			if slices.Contains(polled, e.polledCloud.Load()) {
				continue
			}
			if i := slices.IndexFunc(listings, func(l listing) bool { return l.mayContain(e.group) }); i >= 0 {
				e.polledCloud.Store(polled[i])
			} else {
				s.drop(id)
			}
		}
		// If two groups have the same ID, the one whose cloud is first in the config wins.
		for i, pc := range polled {
			s.discover(pc, listings[i], now)
		}
		s.startPolls(ctx, &work, now)
	})
	work.Wait()
	s.locked(s.publish)
}

func (s *Store) listAll(ctx context.Context, polled []*polledCloud) []listing {
	var work sync.WaitGroup
	listings := make([]listing, len(polled))
	for i, pc := range polled {
		work.Go(func() { listings[i] = s.list(ctx, pc) })
	}
	work.Wait()
	return listings
}

// discover takes in a listing, unless a newer one has been taken in already. It needs the Store's lock.
func (s *Store) discover(pc *polledCloud, l listing, now time.Time) {
	if l.beganAt < pc.ignoreListingsBefore {
		return
	}
	if l.err == nil {
		pc.ignoreListingsBefore = l.beganAt
	}
	pc.searchSummary = l.SearchSummary
	pc.faults, pc.nextListAt, s.selectionChanged = nil, now.Add(listInterval), true
	if l.err != nil || len(l.Failed) > 0 {
		pc.nextListAt = now.Add(pc.backoff.Step())
	} else {
		pc.backoff = newBackoff(listInterval)
	}
	for _, scope := range slices.Sorted(maps.Keys(l.Failed)) {
		pc.faults = append(pc.faults, listFailure(l.fault(scope)))
	}
	s.dropAbsent(pc, l)

	err := l.err
	for _, g := range l.Groups {
		e, known := s.entries[g.ID]
		switch {
		case !known && len(s.entries) >= MaxPools:
			err = ErrTooManyPools
		case !known:
			s.entries[g.ID] = newEntry(pc, g)
			s.entries[g.ID].recordListed(g, l.beganAt, now)
		case e.group.Scope != g.Scope:
			pc.faults = append(pc.faults, condition.New(condition.DuplicateGroupID,
				fmt.Sprintf("group %q in %s is not managed: one in %s has the same ID", g.ID, g.Scope, e.group.Scope), "rename one of them, or select only one"))
		case e.polledCloud.Load() == pc && e.isNewerRead(l.beganAt):
			e.recordListed(g, l.beganAt, now)
		case e.polledCloud.Load() == pc && e.listFault != nil:
			e.listFault, e.needsPublish = nil, true
		}
	}
	if err != nil {
		pc.faults = append(pc.faults, listFailure(err))
	}
}

// dropAbsent forgets the groups that are gone, and keeps those whose scope could not be listed.
func (s *Store) dropAbsent(pc *polledCloud, l listing) {
	for id, e := range s.entries {
		if e.polledCloud.Load() != pc || l.contains(e.group) {
			continue
		}
		if fault := l.fault(e.group.Scope); fault != nil {
			e.listFault, e.needsPublish = fault, true
		} else if !e.writing {
			if s.nodes != nil {
				s.deselected[id] = e.group
			}
			s.drop(id)
		}
	}
}

func (s *Store) drop(id string) {
	delete(s.entries, id)
	s.log.Info("pool is gone or no longer selected", "pool", id)
}
