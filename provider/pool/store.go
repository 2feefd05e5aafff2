package pool

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// These limits keep every reply under the 4 MiB that the autoscaler's gRPC client accepts.
const (
	// MaxPools is the most groups that a Store manages.
	MaxPools = 5000
	// MaxSize is the largest target of one pool.
	MaxSize = 10000
)

// Nodes is what the Store needs to know of the cluster.
type Nodes interface {
	// NodesSynced reports whether the list of Nodes is complete.
	NodesSynced() bool
	Node(providerID string) (*corev1.Node, bool)
	Nodes() []*corev1.Node
}

// Config is what a Store is made from. Only Clouds is required.
type Config struct {
	Clouds []cloud.Cloud
	Rules  config.PoolRules
	// Nodes is nil if there is no cluster to ask. No group is then taken for another cluster's.
	Nodes   Nodes
	Log     *slog.Logger
	Metrics prometheus.Registerer
}

// Store keeps a Snapshot of the pools current, and makes every write to them.
type Store struct {
	nodes       Nodes
	log         *slog.Logger
	callMetrics callMetrics
	snapshot    atomic.Pointer[Snapshot]
	// logicalClock is a counter that orders reads and writes, since two of them can have the same timestamp.
	logicalClock atomic.Uint64
	// runCtx is cancelled when Run stops, and bounds the increases that outlive their callers.
	runCtx context.Context
	stop   context.CancelFunc

	// mu guards the fields below and those of every polledCloud and entry. It is
	// never held across a call to a cloud, and readers of the Snapshot never take it.
	mu      sync.Mutex
	clouds  []*polledCloud
	rules   config.PoolRules
	prices  cloud.PriceList
	entries map[string]*entry
	// deselected holds the groups that have left the listing, as they last were.
	deselected map[string]cloud.Group
	// selectionChanged is set when the groups, the rules or a listing's faults change.
	selectionChanged bool
	// lastReadAllAt is when ReadAll was last called. Another replica may have
	// written before that, so an increase does not rely on an earlier read.
	lastReadAllAt time.Time
}

// New returns an empty Store. Load fills it and Run keeps it current.
func New(c Config) *Store {
	s := &Store{
		nodes:       c.Nodes,
		log:         cmp.Or(c.Log, slog.New(slog.DiscardHandler)),
		callMetrics: newCallMetrics(c.Metrics),
		rules:       c.Rules,
		entries:     map[string]*entry{}, deselected: map[string]cloud.Group{},
	}
	s.runCtx, s.stop = context.WithCancel(context.Background())
	s.snapshot.Store(NewSnapshot())
	s.clouds = s.newPolledClouds(c.Clouds)
	if c.Metrics != nil {
		c.Metrics.MustRegister(newSnapshotCollector(s))
	}
	return s
}

// Snapshot returns the pools as they are now known. It never blocks.
func (s *Store) Snapshot() *Snapshot { return s.snapshot.Load() }

// Find returns one of the pools that the autoscaler may use, or says why it is not one.
func (s *Store) Find(id string) (*Pool, error) {
	snapshot := s.Snapshot()
	if p, managed := snapshot.Get(id); managed {
		return p, nil
	}
	if i := slices.IndexFunc(snapshot.All(), func(p *Pool) bool { return p.ID == id }); i >= 0 {
		return nil, refusalOf(snapshot.All()[i])
	}
	return nil, fmt.Errorf("%w %.200q", ErrUnknownPool, id)
}

func refusalOf(p *Pool) error {
	if p.Refusal.IsZero() {
		return nil
	}
	return fmt.Errorf("%w: pool %q is not managed: %s", ErrUnsafe, p.ID, p.Refusal)
}

// Reconfigure replaces the pool rules, with effect from the next Snapshot.
func (s *Store) Reconfigure(rules config.PoolRules) {
	s.lockedAndPublish(func() {
		s.rules, s.selectionChanged = rules, true
		for _, e := range s.entries {
			e.needsPublish = true
		}
	})
}

// locked runs change under the lock. Run publishes the result within publishInterval.
func (s *Store) locked(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

// lockedAndPublish runs change under the lock and publishes the result at once.
func (s *Store) lockedAndPublish(change func()) {
	s.locked(func() {
		change()
		s.publish()
	})
}
