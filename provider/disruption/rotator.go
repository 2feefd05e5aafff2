// Package disruption replaces the nodes of pools that have a maxNodeAge. It is the
// one part of nodeweir that removes nodes of its own accord.
//
// The autoscaler still buys every node: rotation asks for a replacement by
// raising the pool's minimum. All that must outlive a crash is on the Node.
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
	// stepTimeout keeps one pool's slow calls from holding up the others.
	stepTimeout = 30 * time.Second
	// calledWithin allows for a long scan interval, or a slow loop.
	calledWithin = 2 * time.Minute
	// listedWithin is how long another replica may take to list a pool afresh.
	listedWithin = 2 * time.Minute
)

// Cluster is what rotation watches. *cluster.Cluster is one.
type Cluster interface {
	policy.Cluster
	Nodes() []*corev1.Node
	DaemonSets() []*appsv1.DaemonSet
}

// Lifecycle says where each of the pools' nodes stands.
type Lifecycle interface {
	Observe(now time.Time) *lifecycle.Snapshot
}

// Config is what a Rotator is made from. Log and Metrics are optional.
type Config struct {
	Pools     *pool.Store
	Policy    *policy.Controller
	Cluster   Cluster
	Lifecycle Lifecycle
	Scheduler *scheduling.Scheduler
	Client    kubernetes.Interface
	// Namespace holds the Lease, and Replica names its holder.
	Namespace, Replica string
	// LastRefresh is when the autoscaler last began a loop with this replica.
	// Only then does a minimum that is set here have any effect.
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

	// courses are the pools that rotate, by ID.
	courses map[string]*course
	// unlisted is since when each marked node has had no instance, by name.
	unlisted map[string]time.Time
	// candidacy is nil while there is nothing to do, so an idle replica makes no calls.
	candidacy *candidacy
	resumed   bool
	// lastDelete is when this replica last asked for a machine to be deleted.
	lastDelete time.Time

	reports atomic.Pointer[map[string]Report]
	fault   atomic.Pointer[error]
}

// New returns a Rotator that does nothing until Run.
func New(c Config) *Controller {
	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	metrics := promauto.With(c.Metrics)
	r := &Controller{
		Config: c, courses: map[string]*course{},
		outcomes: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "nodeweir_rotations_total", Help: "Rotations that have ended, by outcome: rotated or undone.",
		}, []string{"pool", "outcome"}),
		overdue: metrics.NewGaugeVec(prometheus.GaugeOpts{
			Name: "nodeweir_rotation_overdue_nodes", Help: "Nodes that are older than their pool's maxNodeAge.",
		}, []string{"pool"}),
	}
	r.reports.Store(new(map[string]Report))
	r.fault.Store(new(error))
	return r
}

// Run rotates nodes until the context ends. The pools must have been loaded. A
// drain that is under way then is left for the Lease's next holder.
func (r *Controller) Run(ctx context.Context) {
	defer r.standDown()
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		r.noteFault(r.tick(ctx, time.Now()))
		r.publish(time.Now())
	}, tickEvery)
}

func (r *Controller) tick(ctx context.Context, now time.Time) (fault error) {
	snapshot := r.Pools.Snapshot()
	r.replan(snapshot, now)
	if !r.hasWork(snapshot, now) || r.candidacy.lost() {
		r.standDown()
		return nil
	}
	if r.candidacy == nil {
		r.candidacy = stand(ctx, &resourcelock.LeaseLock{
			LeaseMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: LeaseName}, Client: r.Client.CoordinationV1(),
			// Two processes may share a host's name.
			LockConfig: resourcelock.ResourceLockConfig{Identity: r.Replica + "_" + rand.Text()},
		})
	}
	if !r.candidacy.won() {
		if r.called(now) && now.Sub(r.candidacy.since) > calledWithin+leaseDuration {
			return fmt.Errorf("cannot get Lease %s/%s: another replica holds it, or nodeweir may not create, get and update it", r.Namespace, LeaseName)
		}
		return nil
	}
	r.candidacy.during(ctx, func(ctx context.Context) {
		if !r.resumed {
			r.resume(snapshot, now)
			r.resumed = true
		}
		for _, c := range r.courses {
			r.steer(ctx, c, time.Now())
		}
		fault = r.uncordonStrays(ctx, time.Now())
	})
	return fault
}

func (r *Controller) replan(snapshot *pool.Snapshot, now time.Time) {
	for id, c := range r.courses {
		if p, managed := snapshot.Get(id); !managed || p.Settings.MaxNodeAge == 0 && c.rotation == nil {
			r.end(c)
			r.overdue.DeleteLabelValues(id)
			delete(r.courses, id)
		}
	}
	for _, p := range snapshot.Pools() {
		c := r.courses[p.ID]
		if c == nil && p.Settings.MaxNodeAge > 0 {
			c = &course{plan: &plan{}, setbacks: map[string]setback{}, told: map[string]telling{}}
			r.courses[p.ID] = c
			// A series that appears at 1 shows no increase.
			r.outcomes.WithLabelValues(p.ID, "rotated")
			r.outcomes.WithLabelValues(p.ID, "undone")
		}
		if c != nil && (c.pool != p || now.Sub(c.made) >= replanEvery) {
			c.replan(newPlan(p, policy.NodesOf(p, r.Cluster), now))
		}
	}
}

func (r *Controller) called(now time.Time) bool { return now.Sub(r.LastRefresh()) < calledWithin }

// hasWork reports whether this replica should hold the Lease. One that the
// autoscaler does not call wants it only to undo what nobody else will.
func (r *Controller) hasWork(snapshot *pool.Snapshot, now time.Time) bool {
	// Until it has heard of a delete, a successor would uncordon the dying node.
	if r.candidacy.won() && now.Sub(r.lastDelete) < listedWithin {
		return true
	}
	called := r.called(now)
	for _, c := range r.courses {
		if c.rotation != nil || called && c.hasWork(now) {
			return true
		}
	}
	return slices.ContainsFunc(r.strays(snapshot, now), func(node *corev1.Node) bool {
		return called || r.candidacy.won() || markAge(node, now) >= resumeWithin
	})
}

func (r *Controller) standDown() {
	if r.candidacy == nil {
		return
	}
	for _, c := range r.courses {
		r.end(c)
		c.blocked = nil
	}
	r.candidacy.withdraw()
	r.candidacy, r.resumed = nil, false
}

func (r *Controller) noteFault(fault error) {
	if fault != nil && r.Fault() == nil {
		r.Log.Error("rotation is failing", "error", fault.Error())
	}
	r.fault.Store(&fault)
}
