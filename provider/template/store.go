package template

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
)

const (
	learnEvery = time.Second
	// retrySaveAfter keeps a missing permission from causing an API call every second.
	retrySaveAfter = time.Minute
	// resaveEvery restores a stored copy that someone has deleted or damaged.
	resaveEvery = 10 * time.Minute
	// keepMissingFor is how long the record of an unlisted pool is kept, so that it
	// survives a cloud outage.
	keepMissingFor = 24 * time.Hour
)

var recordEquality = conversion.EqualitiesOrDie(resource.Quantity.Equal, time.Time.Equal)

// Pools provides the current pools. *pool.Store is one.
type Pools interface {
	Snapshot() *pool.Snapshot
}

// Cluster shows the pools' real nodes.
type Cluster = lifecycle.Cluster

// Storage keeps what was learned across restarts.
type Storage interface {
	Load(ctx context.Context) (Records, error)
	Save(ctx context.Context, learned Records) error
}

// Config is what a Store needs.
type Config struct {
	Pools   Pools
	Cluster Cluster
	Storage Storage
	Log     *slog.Logger
}

// Store learns from real nodes and returns templates. It also owns the
// lifecycle.Tracker, because the two depend on each other: the template says when a node
// has finished starting, and nodes that have started correct the template. It is safe
// for concurrent use.
type Store struct {
	config Config

	// trackerMu is locked for all of PoolsAndNodes, and protects tracker.
	trackerMu sync.Mutex
	tracker   *lifecycle.Tracker
	// unsaved is set while something that was learned is not saved.
	unsaved atomic.Bool

	mu          sync.RWMutex
	learned     Records
	samplings   map[string]sampling
	assumptions OptimisticAssumptions
	saveErr     error
}

// New returns a Store that has learned nothing yet. With no Cluster it never does.
func New(config Config) *Store {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	s := &Store{config: config}
	s.tracker = lifecycle.NewTracker(config.Cluster, s.expectation)
	return s
}

// Load reads the stored records. After an error the Store starts with none.
func (s *Store) Load(ctx context.Context) error {
	learned, err := s.config.Storage.Load(ctx)
	if err != nil {
		return err
	}
	s.trackerMu.Lock()
	defer s.trackerMu.Unlock()
	// The tracker's history was built without these records, so it starts again.
	s.tracker = lifecycle.NewTracker(s.config.Cluster, s.expectation)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.learned, s.samplings = learned, nil
	return nil
}

// Run learns, and saves what it learns, until the context ends.
func (s *Store) Run(ctx context.Context) {
	var failedAt time.Time
	savedAt := time.Now()
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		s.PoolsAndNodes(time.Now())
		if time.Since(failedAt) < retrySaveAfter || !s.unsaved.Swap(false) && time.Since(savedAt) < resaveEvery {
			return
		}
		if s.save(ctx) {
			savedAt = time.Now()
		} else {
			failedAt = time.Now()
			s.unsaved.Store(true)
		}
	}, learnEvery)
}

// PoolsAndNodes updates the life cycle of the pools' nodes, learns from them, and returns the
// pools with the phase of each node.
func (s *Store) PoolsAndNodes(now time.Time) *lifecycle.Snapshot {
	if s.config.Cluster == nil {
		return &lifecycle.Snapshot{Pools: pool.NewSnapshot()}
	}
	s.trackerMu.Lock()
	defer s.trackerMu.Unlock()
	nodes := s.tracker.Observe(s.config.Pools.Snapshot(), now)
	if s.config.Cluster.Synced() {
		s.learn(nodes, now)
	}
	return nodes
}

// StopWaitingForSlowNodes stops waiting for the pool's slow nodes. What they lack is then
// learned as a restriction, until one of them disproves it.
func (s *Store) StopWaitingForSlowNodes(p *pool.Pool) {
	s.trackerMu.Lock()
	defer s.trackerMu.Unlock()
	s.tracker.StopWaitingForSlowNodes(p.ID)
}

// learn updates every pool's record from its nodes, and drops the records of pools that are long gone.
func (s *Store) learn(poolsAndNodes *lifecycle.Snapshot, now time.Time) {
	last := s.records()
	learned, samplings := make(Records, len(last)), make(map[string]sampling, len(last))
	changed := false
	for id, record := range last {
		if p, listed := poolsAndNodes.Pools.Get(id); listed && p.MachineSpec != nil {
			continue
		}
		if record.MissingSince.IsZero() {
			record.MissingSince, changed = now.UTC(), true
		}
		if now.Sub(record.MissingSince) < keepMissingFor {
			learned[id] = record
		}
	}
	for _, p := range poolsAndNodes.Pools.Pools() {
		if p.MachineSpec == nil {
			continue
		}
		record, sampled := last[p.ID], s.lastSampling(p)
		if members := poolsAndNodes.MembersOf(p.ID); !sampled.isFresh(p, members, now) {
			record, sampled = s.learnPool(p, record, members, now)
			changed = changed || !recordEquality.DeepEqual(record, last[p.ID])
			s.logBackoff(p, last[p.ID].Restrictions, record.Restrictions)
		}
		if samplings[p.ID] = sampled; record.LaunchConfig != "" {
			learned[p.ID] = record
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.learned, s.samplings = learned, samplings; changed {
		s.unsaved.Store(true)
	}
}

func (s *Store) learnPool(p *pool.Pool, record Record, members []*lifecycle.Member, now time.Time) (Record, sampling) {
	launched := p
	if record.LaunchConfig != p.MachineSpec.LaunchConfig {
		// Outdated nodes still show what a new launch configuration is likely to keep.
		launched = asLaunched(p, members)
	}
	firstRecord := record.LaunchConfig != launched.MachineSpec.LaunchConfig || record.Type == ""
	samples := sampleNodes(launched, members, s.config.Cluster, firstRecord)
	sampled := sampling{pool: p, members: members, at: now}
	if launched == p {
		sampled.sampleNodes = samples
	}
	return learn(launched, record, samples, now), sampled
}

func (s *Store) save(ctx context.Context) bool {
	err := s.config.Storage.Save(ctx, s.records())
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil && s.saveErr == nil && ctx.Err() == nil {
		s.config.Log.Warn("cannot save learned templates; they will be lost at a restart unless nodeweir can create and update its templates ConfigMap", "error", err)
	}
	s.saveErr = err
	return err == nil
}

// SaveError returns the error of the last attempt to save, or nil.
func (s *Store) SaveError() error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.saveErr
}

func (s *Store) records() Records {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.learned
}

func (s *Store) lastSampling(p *pool.Pool) sampling {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.samplings[p.ID]
}

// record returns what applies of the pool's record, and reports whether it was learned
// from the current launch configuration.
func (s *Store) record(p *pool.Pool) (Record, bool) {
	if p.MachineSpec == nil {
		return Record{}, false
	}
	record, current := s.records()[p.ID]
	if current {
		record, current = record.forMachine(p.MachineSpec)
	}
	if !current {
		record.UnverifiedSpecTaints = slices.DeleteFunc(slices.Clone(p.MachineSpec.UnverifiedTaints), func(taint corev1.Taint) bool {
			return cluster.HasTaint(record.RemovedTaints, taint) || cluster.HasTaint(p.Settings.Template.Taints, taint)
		})
	}
	return record.cappedByOtherTypes(p.MachineSpec), current
}
