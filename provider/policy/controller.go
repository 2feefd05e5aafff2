// Package policy turns a pool's settings into the two sizes through which a provider can
// control the autoscaler: the scale-up minimum, to which it grows a pool, and the
// scale-down minimum, at which it removes no node. The package changes no pool itself.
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

// observeEvery is well under the five seconds that the autoscaler waits between tainting
// a node and draining it (--node-delete-delay-after-taint).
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

// Config is what a Controller is made from. Demand and Log are optional.
type Config struct {
	Pools   Pools
	Cluster Cluster
	Storage Storage
	// Demand is the size that a pool needs for pending pods, if the autoscaler overlooks it (package
	// demand). It must not block.
	Demand func(poolID string) int
	Log    *slog.Logger
}

// Controller computes each pool's two minimums. It implements provider.Minimums, and is
// safe for concurrent use.
type Controller struct {
	pools   Pools
	cluster Cluster
	storage Storage
	demand  func(poolID string) int
	log     *slog.Logger
	// saving serializes the writes to storage.
	saving sync.Mutex

	// mu is never locked during I/O or while iterating over pods.
	mu      sync.Mutex
	states  map[string]*poolState
	history history
}

// poolState is one pool with a policy, as last observed.
type poolState struct {
	pool       *pool.Pool
	observed   time.Time
	synced     bool
	windowOpen bool

	scheduled   Minimum
	headroom    headroom
	used        usages
	measuredAt  time.Time
	removals    removalTracker
	reservation *Reservation
	unmetSince  time.Time
	logged      Report
}

// New returns a Controller. Run keeps it current, and Save stores its removals.
func New(c Config) *Controller {
	return &Controller{
		pools: c.Pools, cluster: c.Cluster, storage: c.Storage, demand: c.Demand, log: cmp.Or(c.Log, slog.New(slog.DiscardHandler)),
		states: map[string]*poolState{}, history: history{started: time.Now()},
	}
}

// Applies reports whether a pool has any policy.
func Applies(p *pool.Pool) bool { return p.Settings.IsSet() }

// NodesOf returns the Nodes of the instances that count towards a pool's target size.
func NodesOf(p *pool.Pool, c Cluster) []*corev1.Node {
	var nodes []*corev1.Node
	for _, instance := range p.Instances {
		if node, registered := c.Node(instance.ID); registered && instance.State.Live() {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// ScaleUpMinimum is the size that the autoscaler should bring the pool up to.
func (c *Controller) ScaleUpMinimum(p *pool.Pool) int {
	least := p.Min
	if c.demand != nil {
		least = max(least, min(c.demand(p.ID), p.Max))
	}
	if !Applies(p) {
		return least
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return max(least, c.current(p, time.Now()).inForce().Nodes)
}

// ScaleDownMinimum is the size at or below which the node must not be removed.
func (c *Controller) ScaleDownMinimum(p *pool.Pool, providerID string) int {
	if !Applies(p) {
		return 0
	}
	// Removing an instance that has failed, or never registered, disrupts no pod.
	if node, registered := c.cluster.Node(providerID); (!registered || !cluster.IsReady(node)) && c.cluster.Synced() {
		return 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	return c.scaleDownMinimum(c.current(p, now), now)
}

// Run keeps the minimums current until the context ends.
func (c *Controller) Run(ctx context.Context) { wait.Until(c.Update, observeEvery, ctx.Done()) }

// Update observes every pool that has a policy.
func (c *Controller) Update() {
	snapshot := c.pools.Snapshot()
	for _, p := range snapshot.Pools() {
		if Applies(p) {
			c.update(p, time.Now())
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.states, func(id string, _ *poolState) bool {
		p, found := snapshot.Get(id)
		return !found || !Applies(p)
	})
}

func (c *Controller) update(p *pool.Pool, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.updateState(c.newest(p), now)
	if target := p.Settings.TargetUtilization; target > 0 && s.synced && now.Sub(s.measuredAt) >= measureEvery {
		last := s.used
		c.mu.Unlock()
		used := measure(p, c.cluster, last)
		nodes, resource := nodesNeeded(target, used)
		c.mu.Lock()
		s.used, s.measuredAt = used, now
		s.headroom.record(target, nodes, need{resource, now})
	}
	s.trackUnmet(now)
	c.logChanges(s, now)
}

// current returns the pool's state. It observes the pool again if it has changed,
// because the scale-down minimum must rise in the first loop after a removal. The caller
// must lock mu.
func (c *Controller) current(p *pool.Pool, now time.Time) *poolState {
	p = c.newest(p)
	if s := c.states[p.ID]; s != nil && s.pool == p && now.Sub(s.observed) < observeEvery {
		return s
	}
	return c.updateState(p, now)
}

// newest returns the current version of a pool, so that a caller with an old snapshot
// cannot move the pool's state backwards.
func (c *Controller) newest(p *pool.Pool) *pool.Pool {
	newest, _ := c.pools.Snapshot().Get(p.ID)
	return cmp.Or(newest, p)
}

func (c *Controller) updateState(p *pool.Pool, now time.Time) *poolState {
	s := c.states[p.ID]
	if s == nil {
		s = &poolState{}
		c.states[p.ID] = s
	}
	s.pool, s.observed, s.synced = p, now, c.cluster.Synced()
	s.scheduled = scheduled(p, now)
	s.windowOpen = NewCalendar(p.Settings.Removals.Windows, now, now, loopMargin).Has(now)
	s.removals.update(p, c.cluster, now)
	return s
}

func (c *Controller) logChanges(s *poolState, now time.Time) {
	report := c.report(s, now)
	if report.Minimum != s.logged.Minimum {
		c.log.Info("minimum in force", "pool", s.pool.ID, "minimum", report.Minimum.Nodes, "setBy", report.Minimum.SetBy)
	}
	for _, warning := range report.Warnings {
		if !slices.Contains(s.logged.Warnings, warning) {
			c.log.Warn("check the pool's policy", "pool", s.pool.ID, "reason", warning.String())
		}
	}
	s.logged = report
}
