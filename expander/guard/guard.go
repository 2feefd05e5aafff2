// Package guard decides, just before the autoscaler grows a pool, how many of
// the nodes are still needed. Whenever it is unsure, they all are.
package guard

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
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
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/template"
)

const (
	// The autoscaler gives an expander 5 s, and then goes ahead without it.
	timeBudget  = 4 * time.Second
	replyMargin = 250 * time.Millisecond
	tickEvery   = time.Second
)

// Cluster is the live state behind the scheduler's view. *cluster.Cluster is one.
type Cluster interface {
	Stale() error
	SawPodsUpTo(resourceVersion string) bool
	SawClaimsUpTo(resourceVersion string) bool
	Claim(namespace, name string) (*corev1.PersistentVolumeClaim, bool)
	Volume(name string) (*corev1.PersistentVolume, bool)
	OnPodBound(func(*corev1.Pod))
}

// Pools are the pools whose nodes and orders the guard may count on.
type Pools interface {
	PollSoon(id string)
}

// Templates describe the pools' nodes. *template.Store is one.
type Templates interface {
	Observe(now time.Time) *lifecycle.Snapshot
	ExpireSlowNodes(p *pool.Pool)
	StartsSlowly(p *pool.Pool) bool
	ProbeTemplate(p *pool.Pool) (node *corev1.Node, due bool)
	IsProbing(p *pool.Pool) bool
	TemplateWithDaemonSetRoom(p *pool.Pool, daemons corev1.ResourceList) *corev1.Node
	SetOverrides(overrides template.Overrides)
	TemplateWithoutOverrides(p *pool.Pool) (*corev1.Node, error)

	Template(p *pool.Pool) (*corev1.Node, error)
	TemplateWhenReady(p *pool.Pool) (*corev1.Node, error)
	SampleNodeName(p *pool.Pool) string
	HasLearnedSize(p *pool.Pool) bool
	Correct(p *pool.Pool, node *corev1.Node)
}

// Config is what a Guard needs.
type Config struct {
	Settings  config.Guard
	Cluster   Cluster
	Scheduler *scheduling.Scheduler
	// Claims is for the live reads that confirm what the view says.
	Claims    corev1client.PersistentVolumeClaimsGetter
	Pools     Pools
	Templates Templates
	Paused    func() bool
	Events    record.EventRecorder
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

	// credits and reconsidered are used only inside the scheduler's view, where callers take turns.
	credits      credits
	reconsidered time.Time
	// observing is set while a request is judged that has been answered already.
	observing atomic.Bool

	clocks *clocks
	budget budget
	teller *teller
	wiring wiring
	// countedOn holds provider IDs. It is read for every node in every loop.
	countedOn atomic.Pointer[map[string]bool]
	// replaceable holds the IDs of the pools whose orders have an alternative.
	replaceable atomic.Pointer[sets.Set[string]]
}

// New returns a Guard, whose Run must be called too.
func New(config Config) *Guard {
	g := &Guard{config: config, metrics: newMetrics(config.Metrics), credits: credits{}, clocks: newClocks()}
	g.teller = newTeller(config.Events, config.Log, g.metrics)
	g.countedOn.Store(new(map[string]bool))
	g.replaceable.Store(new(sets.Set[string]))
	g.Reconfigure(config.Settings)
	config.Cluster.OnPodBound(g.clocks.placed)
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

// Run keeps the view and the clocks current between verdicts, until the context ends.
func (g *Guard) Run(ctx context.Context) { wait.UntilWithContext(ctx, g.Follow, tickEvery) }

// Follow takes in what has changed. The first time that is seconds of work in a
// large cluster, which the first verdict should not have to do.
func (g *Guard) Follow(ctx context.Context) {
	reconsider := func(j *judge) {
		if j.now.Sub(g.reconsidered) < reconsiderEvery {
			return
		}
		g.reconsidered = j.now
		g.replaceable.Store(new(j.reconsiderPools()))
		if g.Enforcing() && !g.config.ExpanderOnly {
			g.teller.tellUnasked(j.awaitingStart())
		}
	}
	if err := g.inView(ctx, nil, reconsider); err != nil && !errors.Is(err, errStale) && ctx.Err() == nil {
		g.config.Log.Error("the guard cannot follow the cluster", "error", err)
	}
	g.teller.forget(time.Now())
}

// Review returns the pools of the options that the autoscaler may choose from.
func (g *Guard) Review(ctx context.Context, request Request) []string {
	loop := g.budget.open()
	var v verdict
	switch mode := g.mode(); mode {
	case config.Enforce:
		v = g.judge(ctx, request, mode, nil)
		g.budget.decide(loop, v.rulings)
	case config.Observe:
		g.observe(ctx, request)
	case config.Disabled:
	}

	var pools []string
	for i, option := range request.Options {
		if v.rulings != nil && v.rulings[i].vetoed() {
			continue
		}
		pools = append(pools, option.Pool)
		if g.config.ExpanderOnly {
			// Nobody will tell us of the order, and the next verdict must count it.
			g.config.Pools.PollSoon(option.Pool)
		}
	}
	return pools
}

// observe judges a request without keeping the autoscaler waiting. The pools are
// taken as they are now, before the increase that is about to follow.
func (g *Guard) observe(ctx context.Context, request Request) {
	if !g.observing.CompareAndSwap(false, true) {
		return
	}
	nodes := g.config.Templates.Observe(time.Now())
	go func() {
		defer g.observing.Store(false)
		g.judge(context.WithoutCancel(ctx), request, config.Observe, nodes)
	}()
}

// judge reaches a verdict and reports it. It has no rulings if the guard is unsure.
func (g *Guard) judge(ctx context.Context, request Request, mode config.Mode, nodes *lifecycle.Snapshot) verdict {
	started := time.Now()
	v, err := g.decide(ctx, request, nodes)
	if err != nil {
		g.teller.failedOpen(err)
	} else {
		g.teller.tell(request, v, mode, g.config.ExpanderOnly, time.Since(started))
	}
	return v
}

// The causes of failing open, besides a spent time budget and any other error.
var (
	errStale = errors.New("the view of the cluster is stale")
	errPanic = errors.New("panic")
)

// survive, when deferred, turns a panic into an error: this process is the provider too.
func survive(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%w: %v\n%s", errPanic, cause, debug.Stack())
	}
}

func (g *Guard) decide(ctx context.Context, request Request, nodes *lifecycle.Snapshot) (_ verdict, err error) {
	defer survive(&err)
	deadline := time.Now().Add(timeBudget)
	if callers, has := ctx.Deadline(); has && callers.Add(-replyMargin).Before(deadline) {
		deadline = callers.Add(-replyMargin)
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()

	unbound, err := g.catchUp(ctx, request)
	if err != nil {
		return verdict{}, err
	}
	var v verdict
	if err := g.inView(ctx, nodes, func(j *judge) { v = j.decide(request, unbound) }); err != nil {
		return verdict{}, err
	}
	return v, nil
}

// inView brings the clocks up to date, and then calls use, all on one frozen view.
// With no nodes given it looks at them first: a node that the view has yet to see
// start would otherwise be neither starting nor room.
func (g *Guard) inView(ctx context.Context, nodes *lifecycle.Snapshot, use func(*judge)) (err error) {
	defer survive(&err)
	if nodes == nil {
		nodes = g.config.Templates.Observe(time.Now())
	}
	return g.config.Scheduler.WithSnapshot(ctx, func(view *scheduling.Snapshot) error {
		now := time.Now()
		defer func() { g.countedOn.Store(new(g.clocks.countedOn(now))) }()
		if err := g.config.Cluster.Stale(); err != nil {
			g.replaceable.Store(new(sets.Set[string]))
			return fmt.Errorf("%w: %w", errStale, err)
		}
		g.clocks.sweep(view, now)
		use(&judge{
			view: view, now: now, maxHold: g.settings.Load().MaxHold, clocks: g.clocks,
			pools: nodes.Pools, nodes: nodes, templates: g.config.Templates, credits: g.credits,
			arrivals: g.credits.observe(nodes, g.config.Templates, now),
		})
		return nil
	})
}

// HoldsPodsFor reports whether a pod is being held for the node, which must then stay.
func (g *Guard) HoldsPodsFor(providerID string) bool {
	return (*g.countedOn.Load())[providerID] && g.Enforcing()
}

// Enforcing reports that the guard is not observing, disabled or paused.
func (g *Guard) Enforcing() bool { return g.mode() == config.Enforce }

// VetoedLastLoop reports whether the autoscaler's last loop dealt nodes to the pool that
// none of its pods could use. This loop should deal them to the others.
func (g *Guard) VetoedLastLoop(poolID string) bool { return g.budget.rulesOut(poolID) }

// HasAlternative reports whether a pod that fits an order of the pool could be
// served by another pool.
func (g *Guard) HasAlternative(poolID string) bool { return g.replaceable.Load().Has(poolID) }

// StartLoop marks the start of one of the autoscaler's loops, which ends the last verdict.
func (g *Guard) StartLoop() { g.budget.refresh() }

// Trim returns how much of an increase above the pool's minimum is needed.
func (g *Guard) Trim(p *pool.Pool, delta int) int {
	mode := g.mode()
	if mode == config.Disabled {
		return delta
	}
	granted, bypass := g.budget.spend(p.ID, delta)
	if bypass != "" {
		g.wiring.note(bypass, time.Now())
		g.metrics.bypassed.WithLabelValues(string(bypass)).Inc()
		g.config.Log.Error("a pool grew without the guard's consent", "pool", p.Name, "nodes", delta, "cause", bypass, "fix", bypass.condition().Fix)
	}
	if mode != config.Enforce {
		return delta
	}
	return granted
}
