package template

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/conversion"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/cloud"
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

	mu        sync.RWMutex
	learned   Learned
	witnesses map[string][]witness
	unsaved   error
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
	ticker := time.NewTicker(learnEvery)
	defer ticker.Stop()
	var dirty bool
	var failedAt time.Time
	savedAt := time.Now()
	for {
		dirty = s.Learn(time.Now()) || dirty || time.Since(savedAt) >= resaveEvery
		if dirty && time.Since(failedAt) >= retrySaveAfter {
			if dirty = !s.save(ctx); dirty {
				failedAt = time.Now()
			} else {
				savedAt = time.Now()
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// Learn looks at the pools' nodes once, and reports whether that changed anything.
func (s *Store) Learn(now time.Time) bool {
	if !s.config.Cluster.Synced() {
		return false
	}
	last := s.shapes()
	learned, seen := Learned{}, map[string][]witness{}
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
		seen[p.ID] = witnesses(p, s.config.Cluster, now)
		shape, known := learn(p, last[p.ID], seen[p.ID], now)
		if learned[p.ID] = shape; !known {
			delete(learned, p.ID)
		}
	}
	changed := !sameShapes.DeepEqual(learned, last)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.learned, s.witnesses = learned, seen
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

func (s *Store) shape(p *pool.Pool) (Shape, bool) {
	shape, known := s.shapes()[p.ID]
	if !known || p.Machine == nil || shape.LaunchConfig != p.Machine.LaunchConfig {
		return Shape{}, false
	}
	return shape, true
}

// Node is the truest template that is known for the pool. The caller owns it.
func (s *Store) Node(p *pool.Pool) (*corev1.Node, error) {
	shape, _ := s.shape(p)
	return build(p, shape)
}

// Settled is what a young node of the pool can be counted on to become, and the
// name of a node that it will resemble, if there is one. Counting on too much
// delays pods, so unlike Node it believes a restriction that has lapsed, or that
// only one node shows.
func (s *Store) Settled(p *pool.Pool) (node *corev1.Node, sibling string, err error) {
	if node, err = s.Node(p); err != nil {
		return nil, "", err
	}
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, cluster.Passing)
	shape, _ := s.shape(p)
	shape.Restrictions.applyTo(node)

	s.mu.RLock()
	all := s.witnesses[p.ID]
	s.mu.RUnlock()
	if proven := provenOf(all); len(proven) > 0 {
		restrictions(node, proven[0], time.Time{}).upheldBy(proven).applyTo(node)
	}
	if len(all) > 0 {
		sibling = all[0].Name
	}
	return node, sibling, nil
}

// Learned reports whether real nodes have shown the pool's present launch configuration.
func (s *Store) Learned(p *pool.Pool) bool {
	_, known := s.shape(p)
	return known
}

// Source is "learned" or "computed".
func (s *Store) Source(p *pool.Pool) string {
	if s.Learned(p) {
		return "learned"
	}
	return "computed"
}

// Correct changes another's idea of the pool's next node where that is known to be
// wrong. The config stands, and so does all that is not certain.
func (s *Store) Correct(p *pool.Pool, node *corev1.Node) {
	// A mixed pool may launch a type that is larger than the one learned.
	if p.Machine == nil || p.Machine.Mixed {
		return
	}
	shape, known := s.shape(p)
	if !known {
		growToPresentType(p.Machine, node)
		return
	}
	shape.resize(node)
	certain := shape.Restrictions.current()
	// A copy of a real node or of our own template had the taints, so the
	// autoscaler has been told that those it now lacks are temporary.
	if node.Spec.ProviderID != "" || node.Annotations[learnedAnnotation] != "" {
		certain.Taints = nil
	}
	certain.applyTo(node)
	maps.Copy(node.Labels, p.Settings.Template.Labels)
	maps.Copy(node.Status.Allocatable, p.Settings.Template.Allocatable)
}

// growToPresentType mends a copy of a node from before its pool changed type,
// which the autoscaler may keep for years.
func growToPresentType(m *cloud.Machine, node *corev1.Node) {
	if was, says := node.Labels[corev1.LabelInstanceTypeStable]; !says || was == m.Type {
		return
	}
	for name, quantity := range m.Allocatable {
		if quantity.Cmp(node.Status.Allocatable[name]) > 0 {
			node.Status.Allocatable[name] = quantity
		}
	}
}
