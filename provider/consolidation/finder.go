package consolidation

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nodeweir/nodeweir/internal/scheduling"
)

const (
	// maxBatches is how many batches one call searches. In a larger cluster they take turns.
	maxBatches = 6
	// maxLookahead is how many moves one call looks ahead.
	maxLookahead = 32
)

// Finder finds moves, and remembers since when each node has been worth replacing. It is
// not safe for concurrent use.
type Finder struct {
	scheduler      *scheduling.Scheduler
	checkDrainable func(context.Context, *Node) error
	nodes          map[string]*history
	// orders are the new nodes of recent moves.
	orders []order
	// lastStarted combines the last moves that were ready. lastWorthwhileSince is the latest
	// worthwhileSince among their nodes.
	lastStarted         Move
	lastWorthwhileSince time.Time
}

// history is what earlier searches found out about a node.
type history struct {
	// searchedAt is zero until the node has been in a batch, and while its pool is at its minimum.
	searchedAt time.Time
	// worthwhileSince is zero unless the last search found a move that removes the node.
	worthwhileSince time.Time
	// unneeded is set if the last search expected the node to go without a replacement.
	unneeded bool
	// blocked is set if the last search would have removed the node, but for its blocker.
	blocked bool
	// blocker is what the last check found, which holds until recheckAt.
	blocker   error
	recheckAt time.Time
	// After a move that failed, the node is left alone until retryAt.
	retryAt time.Time
	backoff time.Duration
}

// NewFinder returns a Finder. checkDrainable returns the reason why a node cannot be drained now, or nil.
func NewFinder(scheduler *scheduling.Scheduler, checkDrainable func(context.Context, *Node) error) *Finder {
	return &Finder{scheduler: scheduler, checkDrainable: checkDrainable, nodes: map[string]*history{}}
}

// Result is what a Finder found.
type Result struct {
	// Ready are moves that may start now, in the order of their drains. Each leaves room for the others.
	Ready []Move
	// IsSequence is set if the load is steady and no move is in progress. Ready should then be carried out
	// in order, after all of its new nodes have started, and before the next search.
	IsSequence bool
	// Next is the best move that is not ready, if there is one and none is ready. It may
	// start at NotBefore, unless WaitingOn says what else it waits for.
	Next      *Move
	NotBefore time.Time
	WaitingOn error
	// Unneeded names the nodes that can all go without a new one, if the load stays as it is.
	// New pods should avoid them, or they would have to move again.
	Unneeded []string
	// Blocked has the nodes that a move would remove if they could be drained, by name.
	Blocked map[string]error
}

// Find returns up to limit moves that are ready.
func (f *Finder) Find(ctx context.Context, state ClusterState, limit int, now time.Time) (result Result, err error) {
	f.syncNodes(state)
	notBackedOff := func(n *Node) bool { return !now.Before(f.nodes[n.Name].retryAt) }
	worthwhileMoves, err := f.updateTimers(ctx, state, notBackedOff, now)
	if err != nil {
		return Result{}, err
	}
	totalSaving := 0.0
	for _, m := range worthwhileMoves {
		totalSaving += m.Saving
		for _, n := range m.Remove {
			f.nodes[n.Name].unneeded = len(m.Add) == 0
		}
	}

	due := func(n *Node) bool {
		return notBackedOff(n) && !f.isBlocked(n) && n.Pool.CannotShrink == nil && f.periodsWaited(n, now) > 0
	}
	for _, p := range state.Pools {
		for _, n := range p.Nodes {
			if f.nodes[n.Name].unneeded && notBackedOff(n) && p.CannotShrink == nil {
				if result.Unneeded = append(result.Unneeded, n.Name); !due(n) {
					state.avoid = append(state.avoid, n.Name)
				}
			}
		}
	}
	result.IsSequence = len(state.InProgress) == 0 && slices.ContainsFunc(state.Pools, func(p *Pool) bool { return now.Sub(state.SteadySince) >= p.ConsolidateAfter })
	var ready []Move
	if limit > 0 && slices.ContainsFunc(state.Pools, func(p *Pool) bool { return slices.ContainsFunc(p.Nodes, due) }) {
		ready, err = f.findReady(ctx, state, due, result.IsSequence, untilNeededAgain(state, totalSaving, f.orders, now), limit, now)
	}
	if result.Ready = ready; len(ready) > 1 {
		state.avoid = result.Unneeded
		err = f.withSimulation(ctx, state, func(s *simulation) { result.Ready = s.feasibleTogether(ready) })
	}
	if err != nil {
		return Result{}, err
	}
	f.recordStarted(combine(result.Ready), now)
	if len(result.Ready) == 0 && len(worthwhileMoves) > 0 {
		f.describeNext(worthwhileMoves[0], &result)
	}
	result.Blocked = f.blocked()
	return result, nil
}

// periodsWaited is for how many whole periods a node has been worth replacing, up to longestWaitPeriods.
func (f *Finder) periodsWaited(n *Node, now time.Time) int {
	return min(int(now.Sub(cmp.Or(f.nodes[n.Name].worthwhileSince, now))/n.Pool.ConsolidateAfter), longestWaitPeriods)
}

// findReady searches the nodes that are due: those that have waited a period, and may be removed now.
// It expects a saving to last at most maxSavingDuration, but at least half a period, so that nearly
// empty nodes are still removed.
func (f *Finder) findReady(ctx context.Context, state ClusterState, due func(*Node) bool, asSequence bool, maxSavingDuration time.Duration, limit int, now time.Time) (ready []Move, err error) {
	batches, err := f.batches(ctx, state, due)
	batches = batches[:min(len(batches), maxBatches)]
	waited := 1
	for _, b := range batches {
		for _, n := range b.nodes {
			waited = max(waited, f.periodsWaited(n, now))
		}
	}
	// After a sequence many nodes are due at once. So the shortest wait is tried first, which favours the moves that pay back soonest.
	periods := waited
	if state.FollowsSequence {
		periods = 1
	}
	for ; err == nil && len(ready) == 0 && periods <= waited; periods++ {
		o := searchOptions{startsNow: true, asSequence: asSequence, savingDuration: func(n *Node) time.Duration {
			period := n.Pool.ConsolidateAfter
			return max(period/2, min(maxSavingDuration, durationFactor*time.Duration(min(periods, f.periodsWaited(n, now)))*period))
		}}
		_, ready, err = f.search(ctx, state, batches, o, limit, now)
	}
	return ready, err
}

func (f *Finder) recordStarted(started Move, now time.Time) {
	f.orders = slices.DeleteFunc(f.orders, func(o order) bool { return now.Sub(o.at) >= OrderWithin+growthPeriods*o.pool.ConsolidateAfter })
	for _, p := range started.Add {
		f.orders = append(f.orders, order{p, now})
	}
	for i, n := range started.Remove {
		if since := f.nodes[n.Name].worthwhileSince; i == 0 || since.After(f.lastWorthwhileSince) {
			f.lastStarted, f.lastWorthwhileSince = started, since
		}
	}
}

// timerStart is the worthwhileSince to give a node that is now found to be worth replacing.
//
// A node that a sequence has made removable inherits that sequence's timer, since the load is the same. A node that
// was never searched may have become removable for another reason, such as the end of a minimum. It
// starts its own timer, unless the sequence added to its pool.
func (f *Finder) timerStart(n *Node, state ClusterState, now time.Time) time.Time {
	if !state.FollowsSequence || f.nodes[n.Name].searchedAt.IsZero() && f.lastStarted.AddsByPool()[n.Pool.ID] == 0 {
		return now
	}
	return slices.MaxFunc([]time.Time{f.lastWorthwhileSince, state.SteadySince}, time.Time.Compare)
}

// BackOff leaves alone the nodes of a move that failed, for twice as long each time. A
// move that keeps failing halfway would otherwise move pods back and forth.
func (f *Finder) BackOff(nodes []*Node, now time.Time) {
	const longest = 24 * time.Hour
	for _, n := range nodes {
		if h := f.nodes[n.Name]; h != nil {
			h.backoff = min(max(2*h.backoff, n.Pool.ConsolidateAfter), longest)
			h.retryAt = now.Add(h.backoff)
		}
	}
}

func (f *Finder) syncNodes(state ClusterState) {
	nodes := make(map[string]*history, len(f.nodes))
	keep := func(all []*Node) {
		for _, n := range all {
			nodes[n.Name] = cmp.Or(f.nodes[n.Name], &history{})
		}
	}
	for _, p := range state.Pools {
		keep(p.Nodes)
	}
	for _, m := range state.InProgress {
		keep(m.Remove)
	}
	f.nodes = nodes
}

// updateTimers starts or clears the timers of the nodes in the batches that were searched least recently.
// A timer runs while the node is in a move that would pay if the load stayed as it is. It returns
// such moves that could all be made together, the best first.
func (f *Finder) updateTimers(ctx context.Context, state ClusterState, eligible func(*Node) bool, now time.Time) ([]Move, error) {
	batches, err := f.batches(ctx, state, eligible)
	if err != nil {
		return nil, err
	}
	searched := func(b batch) time.Time {
		return f.nodes[slices.MinFunc(b.nodes, func(a, b *Node) int { return f.nodes[a.Name].searchedAt.Compare(f.nodes[b.Name].searchedAt) }).Name].searchedAt
	}
	slices.SortStableFunc(batches, func(a, b batch) int { return searched(a).Compare(searched(b)) })
	batches = batches[:min(len(batches), maxBatches)]
	since := map[*Node]time.Time{}
	for _, b := range batches {
		for _, n := range b.nodes {
			since[n] = f.timerStart(n, state, now)
			// The batch counts as searched even if the search fails, or other batches might never be searched.
			f.nodes[n.Name].searchedAt, f.nodes[n.Name].blocked = now, false
		}
	}
	proposals, worthwhileMoves, err := f.search(ctx, state, batches, longestWaitOptions, maxLookahead, now)
	if err != nil {
		return nil, err
	}
	for n := range since {
		h := f.nodes[n.Name]
		if h.unneeded = false; h.blocked || slices.ContainsFunc(proposals, func(p proposal) bool { return slices.Contains(p.Remove, n) }) {
			h.worthwhileSince = cmp.Or(h.worthwhileSince, since[n])
		} else {
			h.worthwhileSince = time.Time{}
		}
	}
	// A pool at its minimum is in no batch. Its nodes' timers start only once it has a node to spare.
	for _, p := range state.Pools {
		for _, n := range p.Nodes {
			if h := f.nodes[n.Name]; p.MaxRemove <= 0 {
				h.searchedAt, h.worthwhileSince, h.unneeded, h.blocked = time.Time{}, time.Time{}, false, false
			}
		}
	}
	return worthwhileMoves, nil
}

func (f *Finder) batches(ctx context.Context, state ClusterState, eligible func(*Node) bool) (batches []batch, err error) {
	err = f.withSimulation(ctx, state, func(s *simulation) { batches = s.batchesOf(eligible) })
	return batches, err
}

func (f *Finder) describeNext(next Move, result *Result) {
	result.Next = &next
	for _, n := range result.Next.Remove {
		result.WaitingOn = cmp.Or(result.WaitingOn, n.Pool.CannotShrink)
		if due := f.nodes[n.Name].worthwhileSince.Add(n.Pool.ConsolidateAfter); due.After(result.NotBefore) {
			result.NotBefore = due
		}
	}
	for _, p := range result.Next.Add {
		result.WaitingOn = cmp.Or(result.WaitingOn, p.CannotGrow)
	}
}

func (f *Finder) blocked() map[string]error {
	blocked := map[string]error{}
	for name, h := range f.nodes {
		if h.blocked {
			blocked[name] = h.blocker
		}
	}
	return blocked
}
