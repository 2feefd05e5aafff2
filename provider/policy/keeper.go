// Package policy turns a pool's settings into the two numbers by which a
// provider can steer the autoscaler: the minimum that it grows a pool to, and
// the floor below which it removes no node. It changes no pool itself.
package policy

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// observeEvery is well under the five seconds that the autoscaler leaves
// between marking a node and draining it.
const observeEvery = time.Second

// Pools gives the pools as they are now. *pool.Store is one.
type Pools interface {
	Snapshot() *pool.Snapshot
}

// Cluster gives the nodes and their pods. *cluster.Cluster is one.
type Cluster interface {
	Synced() bool
	Node(providerID string) (*corev1.Node, bool)
	PodsOn(nodeName string) []*corev1.Pod
}

// Config is what a Keeper is made from. Log is optional.
type Config struct {
	Pools   Pools
	Cluster Cluster
	Storage Storage
	Log     *slog.Logger
}

// Controller keeps each pool's minimum and floor. It implements provider.Minimums,
// and is safe for concurrent use.
type Controller struct {
	pools   Pools
	cluster Cluster
	memory  Storage
	log     *slog.Logger
	// saving orders the writes to memory.
	saving sync.Mutex

	// mu is never held across I/O, or a walk over pods.
	mu      sync.Mutex
	states  map[string]*poolState
	history history
}

// poolState is one pool with a policy, as of the last look.
type poolState struct {
	pool       *pool.Pool
	observed   time.Time
	synced     bool
	windowOpen bool

	scheduled  Minimum
	headroom   headroom
	used       usages
	measured   time.Time
	removals   removals
	claim      *claim
	shortSince time.Time
	logged     Report
}

// New returns a Keeper. Run keeps it current, and Remember saves it.
func New(c Config) *Controller {
	return &Controller{
		pools: c.Pools, cluster: c.Cluster, memory: c.Storage, log: cmp.Or(c.Log, slog.New(slog.DiscardHandler)),
		states: map[string]*poolState{}, history: history{started: time.Now()},
	}
}

// Applies reports whether a pool has any policy.
func Applies(p *pool.Pool) bool {
	s := &p.Settings
	return s.TargetUtilization > 0 || len(s.Schedules) > 0 || s.MaxNodeAge > 0 || s.Removals.MinInterval > 0 || len(s.Removals.Windows) > 0
}

// NodesOf are the Nodes of those of a pool's machines that count towards its target.
func NodesOf(p *pool.Pool, c Cluster) []*corev1.Node {
	var nodes []*corev1.Node
	for _, instance := range p.Instances {
		if node, joined := c.Node(instance.ID); joined && instance.State.Live() {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// ScaleUpMinimum is the size that the autoscaler should bring the pool up to.
func (k *Controller) ScaleUpMinimum(p *pool.Pool) int {
	if !Applies(p) {
		return p.Min
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.current(p, time.Now()).inForce().Nodes
}

// ScaleDownMinimum is the size at or below which the node must not be removed.
func (k *Controller) ScaleDownMinimum(p *pool.Pool, providerID string) int {
	if !Applies(p) {
		return 0
	}
	// Clearing away a machine that failed, or never joined, disturbs nothing.
	if node, joined := k.cluster.Node(providerID); (!joined || !cluster.IsReady(node)) && k.cluster.Synced() {
		return 0
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	now := time.Now()
	return k.floor(k.current(p, now), now)
}

// Run keeps the minimums current until the context ends.
func (k *Controller) Run(ctx context.Context) { wait.Until(k.Update, observeEvery, ctx.Done()) }

// Update takes one look at every pool that has a policy.
func (k *Controller) Update() {
	snapshot := k.pools.Snapshot()
	for _, p := range snapshot.Pools() {
		if Applies(p) {
			k.update(p, time.Now())
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	maps.DeleteFunc(k.states, func(id string, _ *poolState) bool {
		p, found := snapshot.Get(id)
		return !found || !Applies(p)
	})
}

func (k *Controller) update(p *pool.Pool, now time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	s := k.observe(k.newest(p), now)
	if target := p.Settings.TargetUtilization; target > 0 && s.synced && now.Sub(s.measured) >= measureEvery {
		last := s.used
		k.mu.Unlock()
		used := measure(p, k.cluster, last)
		nodes, resource := nodesNeeded(target, used)
		k.mu.Lock()
		s.used, s.measured = used, now
		s.headroom.record(target, nodes, need{resource, now})
	}
	s.noteShortfall(now)
	k.logChanges(s, now)
}

// current is the pool's state, looked at afresh if the pool has changed: the
// floor must rise in the very loop after a removal. It needs the lock.
func (k *Controller) current(p *pool.Pool, now time.Time) *poolState {
	p = k.newest(p)
	if s := k.states[p.ID]; s != nil && s.pool == p && now.Sub(s.observed) < observeEvery {
		return s
	}
	return k.observe(p, now)
}

// newest keeps a caller with an old snapshot from turning a pool's history back.
func (k *Controller) newest(p *pool.Pool) *pool.Pool {
	newest, _ := k.pools.Snapshot().Get(p.ID)
	return cmp.Or(newest, p)
}

func (k *Controller) observe(p *pool.Pool, now time.Time) *poolState {
	s := k.states[p.ID]
	if s == nil {
		s = &poolState{}
		k.states[p.ID] = s
	}
	s.pool, s.observed, s.synced = p, now, k.cluster.Synced()
	s.scheduled = scheduled(p, now)
	s.windowOpen = NewCalendar(p.Settings.Removals.Windows, now, now, loopMargin).Has(now)
	s.removals.observe(p, k.cluster, now)
	return s
}

func (k *Controller) logChanges(s *poolState, now time.Time) {
	report := k.report(s, now)
	if report.Minimum != s.logged.Minimum {
		k.log.Info("minimum in force", "pool", s.pool.ID, "minimum", report.Minimum.Nodes, "setBy", report.Minimum.SetBy)
	}
	for _, warning := range report.Warnings {
		if !slices.Contains(s.logged.Warnings, warning) {
			k.log.Warn("check the pool's policy", "pool", s.pool.ID, "reason", warning.String())
		}
	}
	s.logged = report
}
