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

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// These limits keep every reply under the 4 MiB that the autoscaler accepts.
const (
	// MaxPools is the most groups that a Store takes on.
	MaxPools = 5000
	// MaxSize is the largest target of one pool.
	MaxSize = 10000
)

// Nodes is what the Store needs to know of the cluster.
type Nodes interface {
	// NodesSynced reports whether the absence of a Node means anything.
	NodesSynced() bool
	Node(providerID string) (*corev1.Node, bool)
	Nodes() []*corev1.Node
}

// Config is what a Store is made from. Only Clouds is required.
type Config struct {
	Clouds []cloud.Cloud
	Rules  config.PoolRules
	// Nodes is nil where there is no cluster, and so no other cluster either.
	Nodes   Nodes
	Log     *slog.Logger
	Metrics prometheus.Registerer
}

// Store keeps a Snapshot of the pools current, and makes every write to them.
type Store struct {
	nodes    Nodes
	log      *slog.Logger
	calls    callMetrics
	snapshot atomic.Pointer[Snapshot]
	// clock orders reads and writes, more finely than time can.
	clock atomic.Uint64
	// running ends with Run, and bounds the increases that outlive their callers.
	running context.Context
	stop    context.CancelFunc

	// mu guards the fields below and those of every source and entry. It is
	// never held across a call to a cloud, and readers of the Snapshot never take it.
	mu      sync.Mutex
	sources []*source
	rules   config.PoolRules
	entries map[string]*entry
	// reselected is set when the groups, the rules or a listing's faults change.
	reselected bool
	// refreshedAt is when Refresh was last called, which outdates earlier reads.
	refreshedAt time.Time
}

// New returns an empty Store. Load fills it and Run keeps it current.
func New(c Config) *Store {
	s := &Store{
		nodes:   c.Nodes,
		log:     cmp.Or(c.Log, slog.New(slog.DiscardHandler)),
		calls:   newCallMetrics(c.Metrics),
		rules:   c.Rules,
		entries: map[string]*entry{},
	}
	s.running, s.stop = context.WithCancel(context.Background())
	s.snapshot.Store(NewSnapshot())
	s.sources = s.newSources(c.Clouds)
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
	if p, offered := snapshot.Get(id); offered {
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
	return fmt.Errorf("%w: pool %q is not managed: %s", ErrRefused, p.ID, p.Refusal)
}

// Reconfigure replaces the pool rules, with effect from the next Snapshot.
func (s *Store) Reconfigure(rules config.PoolRules) {
	s.update(func() {
		s.rules, s.reselected = rules, true
		for _, e := range s.entries {
			e.dirty = true
		}
	})
}

// locked runs change under the lock. The next tick of Run publishes the result.
func (s *Store) locked(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

// update runs change under the lock and publishes the result at once.
func (s *Store) update(change func()) {
	s.locked(func() {
		change()
		s.publish()
	})
}

// publish replaces the Snapshot if anything has changed. It needs the lock.
func (s *Store) publish() {
	now := time.Now()
	s.judgeOwnership(now)
	changed := s.reselected
	for _, e := range s.entries {
		if e.dirty {
			next := e.render(s.rules.For(e.group.Ref()), now)
			s.logChanges(e.pool, next)
			e.pool, e.dirty, changed = next, false, true
		}
	}
	if !changed {
		return
	}

	pools := make([]*Pool, 0, len(s.entries))
	for _, e := range s.entries {
		pools = append(pools, e.pool)
	}
	previous := s.Snapshot()
	next := previous.with(pools)
	next.faults, next.warnings = previous.faults, previous.warnings
	if s.reselected {
		next.faults, next.warnings = s.selectionProblems()
		s.logNew("discovery failed", previous.faults, next.faults)
		s.logNew("check the selection of pools", previous.warnings, next.warnings)
		s.reselected = false
	}
	s.snapshot.Store(next)
}

func (s *Store) selectionProblems() (faults, warnings condition.List) {
	for _, source := range s.sources {
		faults = append(faults, source.faults...)
	}
	groups := make([]config.GroupRef, 0, len(s.entries))
	for _, e := range s.entries {
		groups = append(groups, e.group.Ref())
	}
	for _, pattern := range s.rules.Unmatched(groups) {
		warnings = append(warnings, condition.New(condition.RuleUnmatched, fmt.Sprintf("the pools entry %q matches no pool", pattern), "correct its match, or remove it"))
	}
	if len(groups) == 0 && len(faults) == 0 {
		warnings = append(warnings, condition.New(condition.NoGroupSelected, "no group is selected", "check the region or project, and the tags, names and prefixes that nodeweir selects by"))
	}
	return faults, warnings
}

// logChanges logs each state once, when it begins, however often it is polled.
func (s *Store) logChanges(before, after *Pool) {
	if before == nil {
		before = &Pool{}
	}
	if after.Refusal != before.Refusal && after.Refusal != notYetRead {
		if !after.Refusal.IsZero() {
			s.log.Warn("pool refused", "pool", after.ID, "reason", after.Refusal.String())
		} else if before.Refusal != notYetRead {
			s.log.Info("pool no longer refused", "pool", after.ID)
		}
	}
	if len(before.Faults) == 0 {
		s.logNew("cannot read pool", nil, after.Faults, "pool", after.ID)
	} else if len(after.Faults) == 0 {
		s.log.Info("pool can be read again", "pool", after.ID)
	}
	s.logNew("check the pool", before.Warnings, after.Warnings, "pool", after.ID)
	if failure := firstFailure(after.Instances); failure != nil && before.FailingSince.IsZero() {
		s.log.Warn("launches are failing", "pool", after.ID, "code", failure.Code, "reason", failure.Message)
	}
}

func (s *Store) logNew(message string, before, after condition.List, attrs ...any) {
	for _, problem := range after {
		if !slices.Contains(before, problem) {
			s.log.With(attrs...).Warn(message, "reason", problem.String())
		}
	}
}
