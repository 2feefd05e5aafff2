// Package disruption replaces nodes that have reached maxNodeAge (rotation.go) or whose
// pods could run on cheaper ones (consolidate.go). Either is a move, and a command carries it
// out in the same steps (command.go). No other part of nodeweir decides to remove a node.
//
// The autoscaler still orders every node: a move asks for a replacement by raising the
// pool's minimum. The state that must survive a crash is in the Node's annotations.
package disruption

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/tools/record"

	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/provider/consolidation"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/policy"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/price"
)

const (
	tickEvery = time.Second
	// Old and new nodes are both paid for during a move, so its steps follow each other faster.
	tickDuringMove = 250 * time.Millisecond
	replanEvery    = 10 * time.Second
	// stepTimeout keeps one move's slow calls from delaying the others.
	stepTimeout = 30 * time.Second
	// calledWithin is how recently the autoscaler must have begun a loop for this replica
	// to act. It allows for a long scan interval or a slow loop.
	calledWithin = 2 * time.Minute
	// maxReplicaLag is how long another replica may take to see a change in a pool.
	maxReplicaLag = 2 * time.Minute
)

// Cluster is what a Controller watches. *cluster.Cluster is one.
type Cluster interface {
	policy.Cluster
	Nodes() []*corev1.Node
	DaemonSets() []*appsv1.DaemonSet
}

// Templates reports the phase of each of the pools' nodes, and what their next ones will
// be. *template.Store is one.
type Templates interface {
	PoolsAndNodes(now time.Time) *lifecycle.Snapshot
	TemplateWhenReady(p *pool.Pool) (*corev1.Node, error)
	WorstCase(p *pool.Pool, expected *corev1.Node) *corev1.Node
	RepresentativeNodeName(p *pool.Pool) string
}

// Config is what a Controller is made from. Log and Metrics are optional.
type Config struct {
	Pools     *pool.Store
	Policy    *policy.Controller
	Cluster   Cluster
	Templates Templates
	// Price is that of a pool's node with a capacity.
	Price     func(*pool.Pool, corev1.ResourceList) price.Price
	Scheduler *scheduling.Scheduler
	Client    kubernetes.Interface
	// ClusterRoom, if set, is how many nodes the autoscaler's --max-nodes-total leaves, or nil for no limit.
	ClusterRoom func(context.Context) (*int, error)
	// Namespace holds the Lease, and Replica names its holder.
	Namespace, Replica string
	// LastRefresh is when the autoscaler last began a loop with this replica. A minimum
	// has an effect only in the replica that the autoscaler calls.
	LastRefresh func() time.Time
	// Paused gives the pause switch, and whether it can be read.
	Paused  func() (on, known bool)
	Events  record.EventRecorder
	Log     *slog.Logger
	Metrics prometheus.Registerer
	// OnMoved, if set, is told of each move to cheaper nodes that is done.
	OnMoved func(consolidation.Move)
}

// Controller carries out moves. Only Report, Consolidation and Fault may be called while it runs.
type Controller struct {
	Config
	metrics metrics

	// commands are in progress, the oldest first.
	commands []*command
	// rotationStates holds the pools that have a maxNodeAge, by ID.
	rotationStates map[string]*rotationState
	search         search
	load           loadTracker
	// sequence is nil unless moves are being carried out in order.
	sequence *sequence
	// unlistedSince records since when each cordoned node has had no instance, by name.
	unlistedSince map[string]time.Time
	// election is nil while there is nothing to do, so an idle replica makes no API calls.
	election *leaderElection
	resumed  bool
	// lastDelete is when this replica last asked for an instance to be terminated.
	lastDelete time.Time

	reports       atomic.Pointer[map[string]Report]
	consolidation atomic.Pointer[ConsolidationReport]
	fault         atomic.Pointer[error]
}

// New returns a Controller that does nothing until Run.
func New(config Config) *Controller {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	c := &Controller{Config: config, metrics: newMetrics(config.Metrics), rotationStates: map[string]*rotationState{}}
	c.search = search{finder: consolidation.NewFinder(c.Scheduler, c.checkConsolidatable), launchBackoffUntil: map[string]time.Time{}}
	c.load.evictedAt = map[types.UID]time.Time{}
	c.consolidation.Store(new(ConsolidationReport))
	c.reports.Store(new(map[string]Report))
	c.fault.Store(new(error))
	return c
}

// Run replaces nodes until the context ends. The pools must have been loaded. A drain
// that is still in progress is left for the next leader.
func (c *Controller) Run(ctx context.Context) {
	defer c.stopElection()
	defer c.search.running.Wait()
	for ctx.Err() == nil {
		c.setFault(c.tick(ctx, time.Now()))
		c.publish(time.Now())
		pause := tickEvery
		if len(c.commands) > 0 || len(c.search.ready) > 0 {
			pause = tickDuringMove
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		case found := <-c.search.done:
			c.finishSearch(found)
		}
	}
}

func (c *Controller) tick(ctx context.Context, now time.Time) (fault error) {
	snapshot := c.Pools.Snapshot()
	c.updateExpiryPlans(snapshot, now)
	c.updateSequence(ctx, now)
	c.startSearch(ctx, snapshot, now)
	if !c.hasWork(snapshot, now) || c.election.lost() {
		c.stopElection()
		return nil
	}
	if c.election == nil {
		c.election = startElection(ctx, &resourcelock.LeaseLock{
			LeaseMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: LeaseName}, Client: c.Client.CoordinationV1(),
			// Two processes may share a host's name.
			LockConfig: resourcelock.ResourceLockConfig{Identity: c.Replica + "_" + rand.Text()},
		})
	}
	if !c.election.won() {
		if c.calledByAutoscaler(now) && now.Sub(c.election.since) > calledWithin+leaseDuration {
			return fmt.Errorf("cannot acquire Lease %s/%s: check whether another replica holds it, and that nodeweir may create, get and update it", c.Namespace, LeaseName)
		}
		return nil
	}
	c.election.whileLeading(ctx, func(ctx context.Context) {
		if !c.resumed {
			c.resume(snapshot, now)
			c.resumed = true
		}
		for _, s := range c.rotationStates {
			c.startRotation(ctx, s, time.Now())
		}
		c.startConsolidations(time.Now())
		for _, cmd := range slices.Clone(c.commands) {
			c.advance(ctx, cmd, time.Now())
		}
		fault = cmp.Or(c.restoreLeftovers(ctx, time.Now()), c.taintUnneeded(ctx))
	})
	return fault
}

func (c *Controller) updateExpiryPlans(snapshot *pool.Snapshot, now time.Time) {
	for id := range c.rotationStates {
		if p, managed := snapshot.Get(id); !managed || p.Settings.MaxNodeAge == 0 {
			c.metrics.overdue.DeleteLabelValues(id)
			delete(c.rotationStates, id)
		}
	}
	// A pool's counters start at zero, because Prometheus sees no increase in a series that appears at 1.
	for _, p := range snapshot.Pools() {
		if forCost.enabledIn(p) {
			c.metrics.consolidatedNodes.WithLabelValues(p.ID, "added")
			c.metrics.consolidatedNodes.WithLabelValues(p.ID, "removed")
		}
		s := c.rotationStates[p.ID]
		if s == nil && p.Settings.MaxNodeAge > 0 {
			s = &rotationState{expiryPlan: &expiryPlan{}, backoffs: map[string]nodeBackoff{}, lastEvents: map[string]recordedEvent{}}
			c.rotationStates[p.ID] = s
			c.metrics.rotations.WithLabelValues(p.ID, "rotated")
			c.metrics.rotations.WithLabelValues(p.ID, "undone")
		}
		if s != nil && (s.pool != p || now.Sub(s.createdAt) >= replanEvery) {
			s.setPlan(newExpiryPlan(p, policy.NodesOf(p, c.Cluster), now))
		}
	}
}

func (c *Controller) calledByAutoscaler(now time.Time) bool {
	return now.Sub(c.LastRefresh()) < calledWithin
}

// hasWork reports whether this replica should hold the Lease. A replica that the
// autoscaler does not call needs it only to remove cordons that no other replica will.
func (c *Controller) hasWork(snapshot *pool.Snapshot, now time.Time) bool {
	// Keep the Lease after a delete. A new leader that had not seen it yet would uncordon the terminating node.
	if c.election.won() && now.Sub(c.lastDelete) < maxReplicaLag {
		return true
	}
	called := c.calledByAutoscaler(now)
	if len(c.commands) > 0 || called && c.search.wantsLease {
		return true
	}
	for _, s := range c.rotationStates {
		if called && s.hasWork(now) {
			return true
		}
	}
	return slices.ContainsFunc(c.leftovers(snapshot, now), func(node *corev1.Node) bool {
		return called || c.election.won() || cordonOrTaintAge(node, now) >= resumeWithin
	})
}

func (c *Controller) stopElection() {
	if c.election == nil {
		return
	}
	for _, s := range c.rotationStates {
		s.blocked = nil
	}
	c.commands, c.sequence = nil, nil
	c.sendReservations()
	c.election.stop()
	c.election, c.resumed = nil, false
}

func (c *Controller) setFault(fault error) {
	if fault != nil && c.Fault() == nil {
		c.Log.Error("nodes cannot be replaced", "error", fault.Error())
	}
	c.fault.Store(&fault)
}
