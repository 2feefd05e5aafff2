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

// cloudSource is one cloud and the state of its discovery.
type cloudSource struct {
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
	var sources []*cloudSource
	s.locked(func() { sources = s.sources })
	listings := s.listAll(ctx, sources)
	if err := checkMaxPools(listings); err != nil {
		return err
	}
	s.useSources(ctx, sources, listings)
	if failures := listErrors(listings); len(failures) == len(listings) {
		return errors.Join(failures...)
	}
	return ctx.Err()
}

// Replace switches to other clouds and rules at once, provided that each cloud
// can be listed. A pool that they select too keeps its state.
func (s *Store) Replace(ctx context.Context, clouds []cloud.Cloud, rules config.PoolRules) error {
	sources := s.newSources(clouds)
	listings := s.listAll(ctx, sources)
	if err := errors.Join(append(listErrors(listings), checkMaxPools(listings))...); err != nil {
		return err
	}
	// The rules come first, or a new pool would be published without its bounds.
	s.Reconfigure(rules)
	s.useSources(ctx, sources, listings)
	return nil
}

func (s *Store) newSources(clouds []cloud.Cloud) []*cloudSource {
	sources := make([]*cloudSource, len(clouds))
	for i, c := range clouds {
		sources[i] = &cloudSource{cloud: instrumentedCloud{c, s.callMetrics}, readSlots: make(chan struct{}, concurrentReads), backoff: newBackoff(listInterval)}
		sources[i].pricer, _ = c.(cloud.Pricer)
	}
	return sources
}

// useSources switches the Store to the sources, and reads what their listings lack.
func (s *Store) useSources(ctx context.Context, sources []*cloudSource, listings []listing) {
	var work sync.WaitGroup
	s.locked(func() {
		now := time.Now()
		s.sources = sources
		for id, e := range s.entries {
			if slices.Contains(sources, e.cloudSource.Load()) {
				continue
			}
			if i := slices.IndexFunc(listings, func(l listing) bool { return l.mayContain(e.group) }); i >= 0 {
				e.cloudSource.Store(sources[i])
			} else {
				s.drop(id)
			}
		}
		// If two groups have the same ID, the one whose cloud is first in the config wins.
		for i, src := range sources {
			s.discover(src, listings[i], now)
		}
		s.startPolls(ctx, &work, now)
	})
	work.Wait()
	s.locked(s.publish)
}

func (s *Store) listAll(ctx context.Context, sources []*cloudSource) []listing {
	var work sync.WaitGroup
	listings := make([]listing, len(sources))
	for i, src := range sources {
		work.Go(func() { listings[i] = s.list(ctx, src) })
	}
	work.Wait()
	return listings
}

// discover takes in a listing, unless a newer one has been taken in already. It needs the Store's lock.
func (s *Store) discover(src *cloudSource, l listing, now time.Time) {
	if l.beganAt < src.ignoreListingsBefore {
		return
	}
	if l.err == nil {
		src.ignoreListingsBefore = l.beganAt
	}
	src.searchSummary = l.SearchSummary
	src.faults, src.nextListAt, s.selectionChanged = nil, now.Add(listInterval), true
	if l.err != nil || len(l.Failed) > 0 {
		src.nextListAt = now.Add(src.backoff.Step())
	} else {
		src.backoff = newBackoff(listInterval)
	}
	for _, scope := range slices.Sorted(maps.Keys(l.Failed)) {
		src.faults = append(src.faults, listFailure(l.fault(scope)))
	}
	s.dropAbsent(src, l)

	err := l.err
	for _, g := range l.Groups {
		e, known := s.entries[g.ID]
		switch {
		case !known && len(s.entries) >= MaxPools:
			err = ErrTooManyPools
		case !known:
			s.entries[g.ID] = newEntry(src, g)
			s.entries[g.ID].recordListed(g, l.beganAt, now)
		case e.group.Scope != g.Scope:
			src.faults = append(src.faults, condition.New(condition.DuplicateGroupID,
				fmt.Sprintf("group %q in %s is not managed: one in %s has the same ID", g.ID, g.Scope, e.group.Scope), "rename one of them, or select only one"))
		case e.cloudSource.Load() == src && e.isNewerRead(l.beganAt):
			e.recordListed(g, l.beganAt, now)
		case e.cloudSource.Load() == src && e.listFault != nil:
			e.listFault, e.dirty = nil, true
		}
	}
	if err != nil {
		src.faults = append(src.faults, listFailure(err))
	}
}

// dropAbsent forgets the groups that are gone, and keeps those whose scope could not be listed.
func (s *Store) dropAbsent(src *cloudSource, l listing) {
	for id, e := range s.entries {
		if e.cloudSource.Load() != src || l.contains(e.group) {
			continue
		}
		if fault := l.fault(e.group.Scope); fault != nil {
			e.listFault, e.dirty = fault, true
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
