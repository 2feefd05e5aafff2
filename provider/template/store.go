package template

import (
	"context"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/util/wait"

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
type Cluster interface {
	Synced() bool
	Node(providerID string) (*corev1.Node, bool)
	PodsOn(nodeName string) []*corev1.Pod
}

// Memory keeps what was learned across restarts.
type Memory interface {
	Load(ctx context.Context) (Learned, error)
	Save(ctx context.Context, learned Learned) error
}

// Config is what a Store needs.
type Config struct {
	Pools   Pools
	Cluster Cluster
	Memory  Memory
	Log     *slog.Logger
}

// Store learns from real nodes and gives out templates. It is safe for concurrent use.
type Store struct {
	config Config

	mu      sync.RWMutex
	learned Learned
	looks   map[string]look
	unsaved error
}

// New returns a Store that has learned nothing yet.
func New(config Config) *Store { return &Store{config: config} }

// Load recalls what was learned before. After an error the Store starts afresh.
func (s *Store) Load(ctx context.Context) error {
	learned, err := s.config.Memory.Load(ctx)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.learned = learned
	return nil
}

// Run learns, and saves what it learns, until the context ends.
func (s *Store) Run(ctx context.Context) {
	var dirty bool
	var failedAt time.Time
	savedAt := time.Now()
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		dirty = s.Learn(time.Now()) || dirty || time.Since(savedAt) >= resaveEvery
		if dirty && time.Since(failedAt) >= retrySaveAfter {
			if dirty = !s.save(ctx); dirty {
				failedAt = time.Now()
			} else {
				savedAt = time.Now()
			}
		}
	}, learnEvery)
}

// Learn looks at the pools' nodes once, and reports whether that changed anything.
func (s *Store) Learn(now time.Time) bool {
	if !s.config.Cluster.Synced() {
		return false
	}
	last := s.shapes()
	learned, looks := Learned{}, map[string]look{}
	for id, shape := range last {
		if shape.MissingSince.IsZero() {
			shape.MissingSince = now.UTC()
		}
		if now.Sub(shape.MissingSince) < missingLife {
			learned[id] = shape
		}
	}
	for _, p := range s.config.Pools.Snapshot().Pools() {
		if p.Machine == nil {
			continue
		}
		if l := s.lastLook(p); l.stillHolds(p, s.config.Cluster, now) {
			looks[p.ID], learned[p.ID] = l, last[p.ID]
			continue
		}
		looks[p.ID] = look{p, now, witnesses(p, s.config.Cluster, now)}
		shape, known := learn(p, last[p.ID], looks[p.ID].witnesses, now)
		if learned[p.ID] = shape; !known {
			delete(learned, p.ID)
		}
	}
	changed := !sameShapes.DeepEqual(learned, last)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.learned, s.looks = learned, looks
	return changed
}

func (s *Store) save(ctx context.Context) bool {
	err := s.config.Memory.Save(ctx, s.shapes())
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil && s.unsaved == nil && ctx.Err() == nil {
		s.config.Log.Warn("cannot save learned templates; they are kept in memory and lost at a restart", "error", err)
	}
	s.unsaved = err
	return err == nil
}

// Unsaved says why what was learned is in memory only, or is nil.
func (s *Store) Unsaved() error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.unsaved
}

func (s *Store) shapes() Learned {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.learned
}

func (s *Store) lastLook(p *pool.Pool) look {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.looks[p.ID]
}

func (s *Store) shape(p *pool.Pool) (Shape, bool) {
	shape, known := s.shapes()[p.ID]
	if !known || p.Machine == nil || shape.LaunchConfig != p.Machine.LaunchConfig {
		return Shape{}, false
	}
	return shape, true
}
