package template

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
)

const (
	learnEvery = time.Second
	// retrySaveAfter keeps a missing permission from costing a call a second.
	retrySaveAfter = time.Minute
	// resaveEvery mends a stored copy that someone has deleted or damaged.
	resaveEvery = 10 * time.Minute
	// missingLife lets a shape outlast an outage of its pool's cloud.
	missingLife = 24 * time.Hour
)

var sameShapes = conversion.EqualitiesOrDie(resource.Quantity.Equal, time.Time.Equal)

// Pools are the pools to describe.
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

// Store learns from real nodes and gives out templates. It also runs the nodes'
// life cycle, as each goes by the other. It is safe for concurrent use.
type Store struct {
	config Config

	// observing is held for the whole of Observe, and guards tracker.
	observing sync.Mutex
	tracker   *lifecycle.Tracker
	// changed is set while something that was learned is not saved.
	changed atomic.Bool

	mu        sync.RWMutex
	learned   Records
	looks     map[string]look
	overrides Overrides
	unsaved   error
}

// New returns a Store that has learned nothing yet. With no Cluster it never does.
func New(config Config) *Store {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	s := &Store{config: config}
	s.tracker = lifecycle.NewTracker(config.Cluster, s.expectation)
	return s
}

// Load recalls what was learned before. After an error the Store starts afresh.
func (s *Store) Load(ctx context.Context) error {
	learned, err := s.config.Storage.Load(ctx)
	if err != nil {
		return err
	}
	s.observing.Lock()
	defer s.observing.Unlock()
	// What it made of the nodes so far, it made without this knowledge.
	s.tracker = lifecycle.NewTracker(s.config.Cluster, s.expectation)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.learned, s.looks = learned, nil
	return nil
}

// Run learns, and saves what it learns, until the context ends.
func (s *Store) Run(ctx context.Context) {
	var failedAt time.Time
	savedAt := time.Now()
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		s.Observe(time.Now())
		if time.Since(failedAt) < retrySaveAfter || !s.changed.Swap(false) && time.Since(savedAt) < resaveEvery {
			return
		}
		if s.save(ctx) {
			savedAt = time.Now()
		} else {
			failedAt = time.Now()
			s.changed.Store(true)
		}
	}, learnEvery)
}

// Observe looks at the pools' nodes, learns from them, and returns where each stands.
func (s *Store) Observe(now time.Time) *lifecycle.Snapshot {
	if s.config.Cluster == nil {
		return &lifecycle.Snapshot{Pools: pool.NewSnapshot()}
	}
	s.observing.Lock()
	defer s.observing.Unlock()
	nodes := s.tracker.Observe(s.config.Pools.Snapshot(), now)
	if s.config.Cluster.Synced() {
		s.learn(nodes, now)
	}
	return nodes
}

// ExpireSlowNodes stops waiting for the pool's slow nodes. What they lack is then learned,
// until one of them proves it wrong.
func (s *Store) ExpireSlowNodes(p *pool.Pool) {
	s.observing.Lock()
	defer s.observing.Unlock()
	s.tracker.ExpireSlowNodes(p.ID)
}

func (s *Store) learn(nodes *lifecycle.Snapshot, now time.Time) {
	last := s.shapes()
	learned, looks := make(Records, len(last)), make(map[string]look, len(last))
	changed := false
	for id, shape := range last {
		if p, listed := nodes.Pools.Get(id); listed && p.Machine != nil {
			continue
		}
		if shape.MissingSince.IsZero() {
			shape.MissingSince, changed = now.UTC(), true
		}
		if now.Sub(shape.MissingSince) < missingLife {
			learned[id] = shape
		}
	}
	for _, p := range nodes.Pools.Pools() {
		if p.Machine == nil {
			continue
		}
		shape, l := last[p.ID], s.lastLook(p)
		if members := nodes.Of(p.ID); !l.stillHolds(p, members, now) {
			shape, l = s.learnPool(p, shape, members, now)
			changed = changed || !sameShapes.DeepEqual(shape, last[p.ID])
			s.logBackoff(p, last[p.ID].Restrictions, shape.Restrictions)
		}
		if looks[p.ID] = l; shape.LaunchConfig != "" {
			learned[p.ID] = shape
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.learned, s.looks = learned, looks; changed {
		s.changed.Store(true)
	}
}

func (s *Store) learnPool(p *pool.Pool, shape Record, members []*lifecycle.Member, now time.Time) (Record, look) {
	taught := p
	if shape.LaunchConfig != p.Machine.LaunchConfig {
		// Outdated nodes still show what a new launch configuration is likely to keep.
		taught = asLaunched(p, members)
	}
	firstLook := shape.LaunchConfig != taught.Machine.LaunchConfig || shape.Type == ""
	all := witnesses(taught, members, s.config.Cluster, firstLook)
	l := look{pool: p, members: members, at: now}
	if taught == p {
		l.witnesses = all
	}
	return learn(taught, shape, all, now), l
}

func (s *Store) save(ctx context.Context) bool {
	err := s.config.Storage.Save(ctx, s.shapes())
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil && s.unsaved == nil && ctx.Err() == nil {
		s.config.Log.Warn("cannot save learned templates; they are kept in memory and lost at a restart", "error", err)
	}
	s.unsaved = err
	return err == nil
}

// SaveError says why what was learned is in memory only, or is nil.
func (s *Store) SaveError() error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.unsaved
}

func (s *Store) shapes() Records {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.learned
}

func (s *Store) lastLook(p *pool.Pool) look {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.looks[p.ID]
}

// shape reports whether nodes of the present launch configuration have shown it.
func (s *Store) shape(p *pool.Pool) (Record, bool) {
	shape, stored := s.shapes()[p.ID]
	if !stored || p.Machine == nil {
		return Record{}, false
	}
	return shape.of(p.Machine)
}
