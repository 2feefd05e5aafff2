package pool

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

const (
	// listInterval leaves a quarter of one call a minute for keeping machines current.
	listInterval = 80 * time.Second
	// readTimeout bounds one listing or read, with its pages and retries.
	readTimeout = 30 * time.Second
	// concurrentReads is the most groups of one cloud that are read at a time.
	concurrentReads = 64
)

// ErrTooManyPools means that the selection is over MaxPools.
var ErrTooManyPools = fmt.Errorf("more than %d groups are selected: narrow the selection", MaxPools)

// source is one cloud and the state of its discovery.
type source struct {
	cloud cloud.Cloud
	slots chan struct{}

	// asOf is the Store's clock when the newest listing that was taken in began.
	asOf    uint64
	faults  condition.List
	listing bool
	listDue time.Time
	backoff backoff
}

// Load discovers the pools and reads each once. It fails only if no cloud can
// be listed or the selection is too large; anything less is a fault in the
// Snapshot, which Run goes on trying to mend. It may be called again.
func (s *Store) Load(ctx context.Context) error {
	var sources []*source
	s.locked(func() { sources = s.sources })
	listings := s.listAll(ctx, sources)
	if err := checkCount(listings); err != nil {
		return err
	}
	s.adopt(ctx, sources, listings)
	if failures := failuresOf(listings); len(failures) == len(listings) {
		return errors.Join(failures...)
	}
	return ctx.Err()
}

// Replace switches to other clouds and rules at once, provided that each cloud
// can be listed. A pool that they select too keeps its state.
func (s *Store) Replace(ctx context.Context, clouds []cloud.Cloud, rules config.PoolRules) error {
	sources := s.newSources(clouds)
	listings := s.listAll(ctx, sources)
	if err := errors.Join(append(failuresOf(listings), checkCount(listings))...); err != nil {
		return err
	}
	// The rules come first, or a new pool would be offered without its bounds.
	s.Reconfigure(rules)
	s.adopt(ctx, sources, listings)
	return nil
}

func (s *Store) newSources(clouds []cloud.Cloud) []*source {
	sources := make([]*source, len(clouds))
	for i, c := range clouds {
		sources[i] = &source{cloud: measuredCloud{c, s.calls}, slots: make(chan struct{}, concurrentReads)}
	}
	return sources
}

// adopt makes the sources the Store's, and reads what their listings leave open.
func (s *Store) adopt(ctx context.Context, sources []*source, listings []listing) {
	var work sync.WaitGroup
	s.locked(func() {
		now := time.Now()
		s.sources = sources
		for id, e := range s.entries {
			if slices.Contains(sources, e.source.Load()) {
				continue
			}
			if i := slices.IndexFunc(listings, func(l listing) bool { return l.mayHold(e.group) }); i >= 0 {
				e.source.Store(sources[i])
			} else {
				s.drop(id)
			}
		}
		// In the order of the config, which so decides between groups of one ID.
		for i, src := range sources {
			s.discover(src, listings[i], now)
		}
		s.startPolls(ctx, &work, now)
	})
	work.Wait()
	s.locked(s.publish)
}

func (s *Store) listAll(ctx context.Context, sources []*source) []listing {
	var work sync.WaitGroup
	listings := make([]listing, len(sources))
	for i, src := range sources {
		work.Go(func() { listings[i] = s.list(ctx, src) })
	}
	work.Wait()
	return listings
}

// discover takes in a listing, unless a newer one has overtaken it. It needs the lock.
func (s *Store) discover(src *source, l listing, now time.Time) {
	if l.began < src.asOf {
		return
	}
	if l.err == nil {
		src.asOf = l.began
	}
	src.faults, src.listDue, s.reselected = nil, now.Add(listInterval), true
	if l.err != nil || len(l.Failed) > 0 {
		src.listDue = now.Add(src.backoff.next(listInterval))
	} else {
		src.backoff = 0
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
			s.entries[g.ID].listed(g, l.began, now)
		case e.group.Scope != g.Scope:
			src.faults = append(src.faults, condition.New(condition.DuplicateGroupID,
				fmt.Sprintf("group %q in %s is not managed: one in %s has the same ID", g.ID, g.Scope, e.group.Scope), "rename either"))
		case e.source.Load() == src && e.accepts(l.began):
			e.listed(g, l.began, now)
		case e.source.Load() == src && e.listFault != nil:
			e.listFault, e.dirty = nil, true
		}
	}
	if err != nil {
		src.faults = append(src.faults, listFailure(err))
	}
}

// dropAbsent forgets the groups that are gone, and keeps those that are unknown.
func (s *Store) dropAbsent(src *source, l listing) {
	for id, e := range s.entries {
		if e.source.Load() != src || l.holds(e.group) {
			continue
		}
		if fault := l.fault(e.group.Scope); fault != nil {
			e.listFault, e.dirty = fault, true
		} else if !e.writing {
			s.drop(id)
		}
	}
}

func (s *Store) drop(id string) {
	delete(s.entries, id)
	s.log.Info("pool is gone or no longer selected", "pool", id)
}
