// Package guard decides, just before the autoscaler grows a pool, how many of the
// new nodes are needed. Whenever it cannot tell, it fails open and allows them all.
//
// Review holds the pods that need no node (evaluate.go), and plans nodes for the rest (planning.go).
// It vetoes the options that the plan does not need, and may pick one of the plan's pools (count.go).
// Trim then keeps only the needed part of the increase that follows (trim.go).
package guard

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/template"
)

// syncEvery is how often the snapshot and the timers are updated between verdicts.
const syncEvery = time.Second

// Cluster is the live state behind the scheduler's snapshot. *cluster.Cluster is one.
type Cluster interface {
	Stale() error
	SawPodsUpTo(resourceVersion string) bool
	SawClaimsUpTo(resourceVersion string) bool
	Claim(namespace, name string) (*corev1.PersistentVolumeClaim, bool)
	Volume(name string) (*corev1.PersistentVolume, bool)
	OnPodBound(func(*corev1.Pod))
}

// Pools reads pools from the cloud. *pool.Store is one.
type Pools interface {
	PollSoon(id string)
}

// Templates describe the pools' nodes. *template.Store is one, and documents the methods.
type Templates interface {
	PoolsAndNodes(now time.Time) *lifecycle.Snapshot
	StopWaitingForSlowNodes(p *pool.Pool)
	StartsSlowly(p *pool.Pool) bool
	OptimisticTemplate(p *pool.Pool) (node *corev1.Node, trialDue bool)
	UsesOptimisticTemplate(p *pool.Pool) bool
	TemplateWithDaemonSetRoom(p *pool.Pool, daemons corev1.ResourceList) *corev1.Node
	SetOptimisticAssumptions(assumptions template.OptimisticAssumptions)
	TemplateWithoutAssumptions(p *pool.Pool) (*corev1.Node, error)

	Template(p *pool.Pool) (*corev1.Node, error)
	TemplateWhenReady(p *pool.Pool) (*corev1.Node, error)
	RepresentativeNodeName(p *pool.Pool) string
	WorstCase(p *pool.Pool, expected *corev1.Node) *corev1.Node
	ApplyLearned(p *pool.Pool, node *corev1.Node)
}

// Config is what a Guard needs.
type Config struct {
	Settings  config.Guard
	Cluster   Cluster
	Scheduler *scheduling.Scheduler
	// Claims is for the live reads that confirm that a claim is unbound.
	Claims    corev1client.PersistentVolumeClaimsGetter
	Owners    Owners
	Pools     Pools
	Templates Templates
	Paused    func() bool
	Events    record.EventRecorder
	// OnAvoided, if set, is told of nodes that were not needed. They would have come from one of
	// the pools, but it may not be known which. It must not block.
	OnAvoided func(cause status.SavingCause, nodes int, pools ...string)
	// ExpanderOnly says that increases go to another provider, and so cannot be trimmed.
	ExpanderOnly bool
	Log          *slog.Logger
	Metrics      prometheus.Registerer
}

// Guard is safe for concurrent use.
type Guard struct {
	config   Config
	settings atomic.Pointer[config.Guard]
	metrics  *metrics

	// These are used only inside Scheduler.WithSnapshot, which runs one caller at a time.
	startupHistories startupHistories
	lastPoolCheck    time.Time

	// evaluatingInBackground is set while evaluateInBackground is at work.
	evaluatingInBackground atomic.Bool

	timers      *holdTimers
	sizeHistory sizeHistory
	trimmer     trimmer
	reporter    *reporter
	bypasses    bypassLog
	// instancesWithHeldPods has the provider IDs of the nodes that pods are held for.
	// It is read for every node in every loop.
	instancesWithHeldPods atomic.Pointer[map[string]bool]
	// poolsWithAlternative has the pools for which HasAlternative is true, as of the last checkPools.
	poolsWithAlternative atomic.Pointer[sets.Set[string]]
}

// New returns a Guard, whose Run must be called too.
func New(config Config) *Guard {
	g := &Guard{config: config, metrics: newMetrics(config.Metrics), startupHistories: startupHistories{}, timers: newHoldTimers()}
	g.reporter = newReporter(config, g.metrics)
	g.instancesWithHeldPods.Store(new(map[string]bool))
	g.poolsWithAlternative.Store(new(sets.Set[string]))
	g.Reconfigure(config.Settings)
	config.Cluster.OnPodBound(g.timers.podBound)
	return g
}

// Reconfigure changes the settings from the next verdict on.
func (g *Guard) Reconfigure(settings config.Guard) { g.settings.Store(&settings) }

func (g *Guard) mode() config.Mode {
	if g.config.Paused() {
		return config.Disabled
	}
	return g.settings.Load().Mode
}

// prefersCheapest is false with ExpanderOnly, since increases cannot then be trimmed. If a plan used
// several pools, the first would grow by the autoscaler's whole count.
func (g *Guard) prefersCheapest() bool {
	return g.settings.Load().Prefer == config.PreferCheapest && !g.config.ExpanderOnly
}

// Run calls Sync until the context ends.
func (g *Guard) Run(ctx context.Context) { wait.UntilWithContext(ctx, g.Sync, syncEvery) }

// Sync applies the cluster's changes to the snapshot, and looks after the pods that
// the autoscaler does not ask about. The first call is seconds of work in a large
// cluster, which the first verdict should not have to do.
func (g *Guard) Sync(ctx context.Context) {
	err := g.withEvaluator(ctx, nil, func(e *evaluator) {
		g.reporter.countExcessNodes(e.pools)
		if e.now.Sub(g.lastPoolCheck) < checkPoolsEvery {
			return
		}
		g.lastPoolCheck = e.now
		found := e.checkPools()
		for _, p := range found.slowPools {
			g.config.Templates.StopWaitingForSlowNodes(p)
		}
		g.config.Templates.SetOptimisticAssumptions(found.assumptions)
		g.poolsWithAlternative.Store(&found.poolsWithAlternative)
		if g.Enforcing() && !g.config.ExpanderOnly {
			g.reporter.reportHoldsOutsideRequest(e.heldForStartingNodes())
		}
	})
	if err != nil && !errors.Is(err, errStale) && ctx.Err() == nil {
		g.config.Log.Error("the guard cannot update its snapshot of the cluster; it will try again", "error", err)
	}
	g.reporter.prune(time.Now())
}

// HoldsPodsFor reports whether a pod is being held for the node, which must then stay.
func (g *Guard) HoldsPodsFor(providerID string) bool {
	return (*g.instancesWithHeldPods.Load())[providerID] && g.Enforcing()
}

// Enforcing reports that the guard is not observing, disabled or paused.
func (g *Guard) Enforcing() bool { return g.mode() == config.Enforce }

// ReportAsFull is true of a pool that the autoscaler has just tried to grow, although the verdict gave it no node.
// The autoscaler's balancing skips a pool that is at its maximum, and so gives those nodes to the others.
func (g *Guard) ReportAsFull(poolID string) bool { return g.trimmer.reportAsFull(poolID) }

// HasAlternative reports whether the pool has an unregistered node, and a pending pod
// that fits the pool could also run in another.
func (g *Guard) HasAlternative(poolID string) bool { return g.poolsWithAlternative.Load().Has(poolID) }

// StartLoop marks the start of one of the autoscaler's loops, which ends the last verdict.
func (g *Guard) StartLoop() { g.trimmer.startLoop() }

// Trim returns how much of an increase the last verdict found to be needed. Pass it the autoscaler's
// full delta. The result may leave the pool below its minimum, which the caller must enforce.
func (g *Guard) Trim(p *pool.Pool, delta int) int {
	mode := g.mode()
	if mode == config.Disabled {
		return delta
	}
	granted, bypass := g.trimmer.grant(p.ID, delta)
	if bypass != "" {
		g.bypasses.record(bypass, time.Now())
		g.metrics.bypassed.WithLabelValues(string(bypass)).Inc()
		g.config.Log.Error("the autoscaler asked for nodes without the guard's consent", "pool", p.Name, "nodes", delta, "cause", bypass, "fix", bypass.condition().Fix)
	}
	if mode != config.Enforce {
		return delta
	}
	return granted
}
