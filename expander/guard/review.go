package guard

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
)

const (
	// The autoscaler gives an expander 5 s, and then goes ahead without it (gRPCTimeout
	// in expander/grpcplugin).
	verdictTimeout = 4 * time.Second
	replyMargin    = 250 * time.Millisecond
)

// The causes of failing open, besides a timeout and any other error.
var (
	errStale = errors.New("the guard's snapshot of the cluster is stale")
	errPanic = errors.New("panic")
)

// Review returns the pools of the options that the autoscaler may choose from.
func (g *Guard) Review(ctx context.Context, request Request) []string {
	// Consolidation and rotation simulate on the same snapshot, and must give way to a verdict.
	defer g.config.Scheduler.PauseBackgroundSnapshots()()
	generation := g.trimmer.startRequest()
	var v verdict
	switch mode := g.mode(); mode {
	case config.Enforce:
		v = g.evaluateAndReport(ctx, request, mode, nil)
		g.trimmer.setResults(generation, v.results)
	case config.Observe:
		g.evaluateInBackground(ctx, request)
	case config.Disabled:
	}

	var pools []string
	for i, option := range request.Options {
		if v.results != nil && !v.results[i].inReply() {
			continue
		}
		pools = append(pools, option.PoolID)
		if g.config.ExpanderOnly {
			// The increase goes to another provider, and the next verdict must count it.
			g.config.Pools.PollSoon(option.PoolID)
		}
	}
	return pools
}

// evaluateInBackground is observe mode: it evaluates a request without keeping the autoscaler waiting. The pools are
// taken as they are now, before the increase that is about to follow.
func (g *Guard) evaluateInBackground(ctx context.Context, request Request) {
	if !g.evaluatingInBackground.CompareAndSwap(false, true) {
		return
	}
	poolsAndNodes := g.config.Templates.PoolsAndNodes(time.Now())
	g.reporter.endObservedScaleUp(poolsAndNodes.Pools)
	go func() {
		defer g.evaluatingInBackground.Store(false)
		g.evaluateAndReport(context.WithoutCancel(ctx), request, config.Observe, poolsAndNodes)
	}()
}

// evaluateAndReport returns a verdict with no results if the guard fails open.
func (g *Guard) evaluateAndReport(ctx context.Context, request Request, mode config.Mode, poolsAndNodes *lifecycle.Snapshot) verdict {
	started := time.Now()
	v, err := g.evaluate(ctx, request, poolsAndNodes)
	if err != nil {
		g.reporter.reportFailOpen(err)
	} else {
		g.reporter.reportVerdict(request, v, mode, poolsAndNodes, g.config.ExpanderOnly, time.Since(started))
	}
	return v
}

func (g *Guard) evaluate(ctx context.Context, request Request, poolsAndNodes *lifecycle.Snapshot) (_ verdict, err error) {
	defer recoverAsError(&err)
	deadline := time.Now().Add(verdictTimeout)
	if callerDeadline, has := ctx.Deadline(); has && callerDeadline.Add(-replyMargin).Before(deadline) {
		deadline = callerDeadline.Add(-replyMargin)
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()

	recheckedClaims, err := g.catchUp(ctx, request)
	if err != nil {
		return verdict{}, err
	}
	preferCheapest := g.prefersCheapest()
	var desired map[types.UID]int
	if preferCheapest {
		desired = g.desiredPodsByOwner(ctx, request)
	}
	var v verdict
	err = g.withEvaluator(ctx, poolsAndNodes, func(e *evaluator) {
		if preferCheapest {
			e.preferCheapest, e.desiredPods, e.instancesGained = true, desired, g.sizeHistory.gained
		}
		// An unfinished verdict holds no pod, so it must use up no pod's time.
		if v = e.evaluate(request, recheckedClaims); !e.snapshot.ContextDone() {
			g.timers.commit(v.timers)
		}
	})
	if err != nil {
		return verdict{}, err
	}
	return v, nil
}

// withEvaluator calls use with an evaluator on a fresh snapshot.
//
// If poolsAndNodes is nil, they are read first, before the snapshot. In the other
// order, a node that became ready in between would count as neither starting nor ready.
func (g *Guard) withEvaluator(ctx context.Context, poolsAndNodes *lifecycle.Snapshot, use func(*evaluator)) (err error) {
	defer recoverAsError(&err)
	if poolsAndNodes == nil {
		poolsAndNodes = g.config.Templates.PoolsAndNodes(time.Now())
	}
	return g.config.Scheduler.WithSnapshot(ctx, func(snapshot *scheduling.Snapshot) error {
		now := time.Now()
		g.sizeHistory.update(poolsAndNodes.Pools, now)
		defer func() { g.instancesWithHeldPods.Store(new(g.timers.instancesWithHeldPods(now))) }()
		if err := g.config.Cluster.Stale(); err != nil {
			g.poolsWithAlternative.Store(new(sets.Set[string]))
			return fmt.Errorf("%w: %w", errStale, err)
		}
		g.timers.prune(snapshot, now)
		g.startupHistories.update(poolsAndNodes, now)
		use(&evaluator{
			snapshot: snapshot, now: now, maxHold: g.settings.Load().MaxHold, timers: g.timers,
			pools: poolsAndNodes.Pools, poolsAndNodes: poolsAndNodes, templates: g.config.Templates, startupHistories: g.startupHistories,
			upcoming: findUpcoming(poolsAndNodes, g.startupHistories, g.config.Templates),
		})
		return nil
	})
}

// recoverAsError, when deferred, turns a panic into an error. This process is the
// provider too, and must outlive a bug in the guard.
func recoverAsError(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%w: %v\n%s", errPanic, cause, debug.Stack())
	}
}
