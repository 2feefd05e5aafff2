// Package disruption rotates (replaces) the nodes of pools that have a maxNodeAge. It
// is the only part of nodeweir that decides to remove a node.
//
// The autoscaler still orders every node: a rotation asks for a replacement by raising
// the pool's minimum. The state that must survive a crash is in the Node's annotations.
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
	"github.com/prometheus/client_golang/prometheus/promauto"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/tools/record"

	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/policy"
	"github.com/nodeweir/nodeweir/provider/pool"
)

const (
	tickEvery   = time.Second
	replanEvery = 10 * time.Second
	// stepTimeout keeps one pool's slow calls from delaying the others.
	stepTimeout = 30 * time.Second
	// calledWithin is how recently the autoscaler must have begun a loop for this replica
	// to act. It allows for a long scan interval or a slow loop.
	calledWithin = 2 * time.Minute
	// listedWithin is how long another replica may take to see a change in a pool.
	listedWithin = 2 * time.Minute
)

// Cluster is what rotation watches. *cluster.Cluster is one.
type Cluster interface {
	policy.Cluster
	Nodes() []*corev1.Node
	DaemonSets() []*appsv1.DaemonSet
}

// Lifecycle reports the phase of each of the pools' nodes.
type Lifecycle interface {
	Observe(now time.Time) *lifecycle.Snapshot
}

// Config is what a Controller is made from. Log and Metrics are optional.
type Config struct {
	Pools     *pool.Store
	Policy    *policy.Controller
	Cluster   Cluster
	Lifecycle Lifecycle
	Scheduler *scheduling.Scheduler
	Client    kubernetes.Interface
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
}

// Controller rotates nodes. Only Report and Fault may be called while it runs.
type Controller struct {
	Config
	outcomes *prometheus.CounterVec
	overdue  *prometheus.GaugeVec

	// states holds the pools that have a maxNodeAge or a rotation in progress, by ID.
	states map[string]*poolState
	// unlisted records since when each cordoned node has had no instance, by name.
	unlisted map[string]time.Time
	// election is nil while there is nothing to do, so an idle replica makes no API calls.
	election *leaderElection
	resumed  bool
	// lastDelete is when this replica last asked for an instance to be terminated.
	lastDelete time.Time

	reports atomic.Pointer[map[string]Report]
	fault   atomic.Pointer[error]
}

// New returns a Controller that does nothing until Run.
func New(config Config) *Controller {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	metrics := promauto.With(config.Metrics)
	c := &Controller{
		Config: config, states: map[string]*poolState{},
		outcomes: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "nodeweir_rotations_total", Help: "Rotations that have ended, by outcome: rotated or undone.",
		}, []string{"pool", "outcome"}),
		overdue: metrics.NewGaugeVec(prometheus.GaugeOpts{
			Name: "nodeweir_rotation_overdue_nodes", Help: "Nodes that are older than their pool's maxNodeAge.",
		}, []string{"pool"}),
	}
	c.reports.Store(new(map[string]Report))
	c.fault.Store(new(error))
	return c
}

// Run rotates nodes until the context ends. The pools must have been loaded. A drain
// that is still in progress is left for the next leader.
func (c *Controller) Run(ctx context.Context) {
	defer c.stopElection()
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		c.setFault(c.tick(ctx, time.Now()))
		c.publish(time.Now())
	}, tickEvery)
}

func (c *Controller) tick(ctx context.Context, now time.Time) (fault error) {
	snapshot := c.Pools.Snapshot()
	c.replan(snapshot, now)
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
		if c.called(now) && now.Sub(c.election.since) > calledWithin+leaseDuration {
			return fmt.Errorf("cannot acquire Lease %s/%s: check whether another replica holds it, and that nodeweir may create, get and update it", c.Namespace, LeaseName)
		}
		return nil
	}
	c.election.whileLeading(ctx, func(ctx context.Context) {
		if !c.resumed {
			c.resume(snapshot, now)
			c.resumed = true
		}
		for _, s := range c.states {
			c.reconcile(ctx, s, time.Now())
		}
		fault = c.uncordonOrphans(ctx, time.Now())
	})
	return fault
}

func (c *Controller) replan(snapshot *pool.Snapshot, now time.Time) {
	for id, s := range c.states {
		if p, managed := snapshot.Get(id); !managed || p.Settings.MaxNodeAge == 0 && s.rotation == nil {
			c.clearRotation(s)
			c.overdue.DeleteLabelValues(id)
			delete(c.states, id)
		}
	}
	for _, p := range snapshot.Pools() {
		s := c.states[p.ID]
		if s == nil && p.Settings.MaxNodeAge > 0 {
			s = &poolState{expiryPlan: &expiryPlan{}, backoffs: map[string]nodeBackoff{}, lastEvents: map[string]recordedEvent{}}
			c.states[p.ID] = s
			// Both series start at zero, because Prometheus sees no increase in one that appears at 1.
			c.outcomes.WithLabelValues(p.ID, "rotated")
			c.outcomes.WithLabelValues(p.ID, "undone")
		}
		if s != nil && (s.pool != p || now.Sub(s.createdAt) >= replanEvery) {
			s.replan(newExpiryPlan(p, policy.NodesOf(p, c.Cluster), now))
		}
	}
}

func (c *Controller) called(now time.Time) bool { return now.Sub(c.LastRefresh()) < calledWithin }

// hasWork reports whether this replica should hold the Lease. A replica that the
// autoscaler does not call needs it only to remove cordons that no other replica will.
func (c *Controller) hasWork(snapshot *pool.Snapshot, now time.Time) bool {
	// The next leader would uncordon a terminating node until it has seen the delete.
	if c.election.won() && now.Sub(c.lastDelete) < listedWithin {
		return true
	}
	called := c.called(now)
	for _, s := range c.states {
		if s.rotation != nil || called && s.hasWork(now) {
			return true
		}
	}
	return slices.ContainsFunc(c.orphans(snapshot, now), func(node *corev1.Node) bool {
		return called || c.election.won() || cordonAge(node, now) >= resumeWithin
	})
}

func (c *Controller) stopElection() {
	if c.election == nil {
		return
	}
	for _, s := range c.states {
		c.clearRotation(s)
		s.blocked = nil
	}
	c.election.stop()
	c.election, c.resumed = nil, false
}

func (c *Controller) setFault(fault error) {
	if fault != nil && c.Fault() == nil {
		c.Log.Error("rotation is failing", "error", fault.Error())
	}
	c.fault.Store(&fault)
}
