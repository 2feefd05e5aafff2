package disruption

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/nodeweir/nodeweir/provider/consolidation"
	"github.com/nodeweir/nodeweir/provider/pool"
)

const (
	// These limit the pause between two searches.
	leastSearchPause, longestSearchPause = 2 * time.Second, 30 * time.Second
	// searchTimeout ends a search that the guard keeps interrupting. Its verdicts have priority for the snapshot.
	searchTimeout = time.Minute
	// startWithin is how long a move that was found may wait for the Lease.
	startWithin = 5 * time.Second
)

// search looks for moves in the background, so that drains go on meanwhile.
type search struct {
	// finder belongs to the goroutine while done is not nil.
	finder  *consolidation.Finder
	running sync.WaitGroup
	done    chan searchResult
	// nextAt is at least pause after the last search.
	nextAt time.Time
	pause  time.Duration

	// ready are moves that were found at foundAt, and have yet to start.
	ready      []consolidation.Move
	isSequence bool
	foundAt    time.Time
	// wantsLease is set if the last search found work. It stays set after ready has expired, because taking
	// over the Lease from a crashed holder takes longer than startWithin.
	wantsLease bool
	report     ConsolidationReport
	// unneeded names the nodes that are tainted ahead of their move.
	unneeded []string
	// nodesToBackOff are the nodes of undone moves that the finder has yet to hear of.
	nodesToBackOff []*consolidation.Node
	// launchBackoffUntil is when a pool that launched no replacement may be asked again, by ID.
	launchBackoffUntil map[string]time.Time
}

type searchResult struct {
	consolidation.Result
	state consolidation.ClusterState
	began time.Time
	err   error
}

func (c *Controller) startSearch(ctx context.Context, pools *pool.Snapshot, now time.Time) {
	s := &c.search
	if now.Sub(s.foundAt) > startWithin {
		s.ready = nil
	}
	if !slices.ContainsFunc(pools.Pools(), forCost.enabledIn) || !c.calledByAutoscaler(now) {
		s.ready, s.unneeded, s.wantsLease, s.report, c.sequence = nil, nil, false, ConsolidationReport{}, nil
		return
	}
	if s.done != nil || len(s.ready) > 0 || now.Before(s.nextAt) || !c.Cluster.Synced() {
		return
	}
	// After a sequence, the pause lets the last pods start, which restores their disruption budgets.
	if c.sequence != nil && now.Sub(c.sequence.activeAt) < s.pause {
		return
	}
	c.checkLoad(ctx, now)
	state, limit := c.clusterState(now), consolidation.MaxMoves(consolidatingNodes(pools))-len(c.commands)
	state.SteadySince, state.FollowsSequence, c.sequence = c.load.steadySince, c.sequence != nil, nil
	if err := c.checkMayDisrupt(now); err != nil {
		for _, p := range state.Pools {
			p.CannotShrink = err
		}
	}
	s.finder.BackOff(s.nodesToBackOff, now)
	done := make(chan searchResult, 1)
	s.nodesToBackOff, s.done = nil, done
	s.running.Go(func() { done <- c.find(ctx, state, limit, now) })
}

func (c *Controller) find(ctx context.Context, state consolidation.ClusterState, limit int, now time.Time) (found searchResult) {
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	found = searchResult{state: state, began: now}
	// This process is the provider too, and must outlive a bug in the search.
	defer func() {
		if cause := recover(); cause != nil {
			found.err = fmt.Errorf("panic: %v", cause)
			c.Log.Error("the search for a move failed; please report this", "error", found.err, "stack", string(debug.Stack()))
		}
	}()
	if found.state.MaxAdd, found.err = c.clusterRoom(ctx); found.err == nil {
		found.Result, found.err = c.search.finder.Find(ctx, found.state, limit, now)
	}
	return found
}

func (c *Controller) clusterRoom(ctx context.Context) (*int, error) {
	if c.ClusterRoom == nil {
		return nil, nil
	}
	return c.ClusterRoom(ctx)
}

func (c *Controller) finishSearch(found searchResult) {
	s, now := &c.search, time.Now()
	s.pause = longestSearchPause
	for _, p := range found.state.Pools {
		s.pause = min(s.pause, max(leastSearchPause, p.ConsolidateAfter/consolidation.SearchesPerPeriod))
	}
	// Searches take at most half of one core.
	s.done, s.nextAt = nil, now.Add(max(s.pause, now.Sub(found.began)))
	if s.unneeded, s.wantsLease = found.Unneeded, len(found.Ready)+len(found.Unneeded) > 0; found.err != nil {
		s.report.Next = "unknown, because the search for one failed: " + found.err.Error()
		c.Log.Debug("the search for a move failed", "error", found.err)
		return
	}
	s.ready, s.isSequence, s.foundAt, s.report = found.Ready, found.IsSequence, now, describeSearch(found.Result, found.state, now)
}

// PreviewConsolidation searches once for the next move, and changes nothing. It is for a
// Controller that is not running.
func (c *Controller) PreviewConsolidation(ctx context.Context) (ConsolidationReport, error) {
	now := time.Now()
	state := c.clusterState(now)
	if len(state.Pools) == 0 {
		return ConsolidationReport{}, nil
	}
	found := c.find(ctx, state, 0, now)
	return describeSearch(found.Result, state, now), found.err
}

func (c *Controller) checkConsolidatable(ctx context.Context, n *consolidation.Node) error {
	node, registered := c.Cluster.Node(n.ProviderID)
	if !registered {
		return errors.New("it has gone")
	}
	return c.checkDrainable(ctx, forCost, node, time.Now())
}
