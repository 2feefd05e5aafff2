package consolidation

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nodeweir/nodeweir/internal/plan"
	"github.com/nodeweir/nodeweir/internal/scheduling"
)

const (
	// maxBatches is how many batches one call searches. In a larger cluster they take turns.
	maxBatches = 6
	// maxRejected is how many proposals may fail before the rest are given up. It lets each
	// node of a batch fail alone, and in maxRejectedWithOthers larger moves.
	maxRejected           = (1 + maxRejectedWithOthers) * plan.MaxCandidates
	maxRejectedWithOthers = 2
	// maxLookahead is how many moves one call looks ahead.
	maxLookahead = 32
	// recheckAfter is the longest that a node which cannot be drained is left out.
	recheckAfter = 2 * time.Minute
)

// Finder finds moves, and remembers since when each node has been worth replacing. It is
// not safe for concurrent use.
type Finder struct {
	scheduler *scheduling.Scheduler
	check     func(context.Context, *Node) error
	nodes     map[string]*history
	// orders are the new nodes of recent moves.
	orders []order
}

// history is what earlier searches found out about a node.
type history struct {
	searched time.Time
	// worthwhileSince is zero unless the last search found a move that removes the node.
	worthwhileSince time.Time
	// unneeded is set if the last search expected the node to go without a replacement.
	unneeded bool
	// blocker is what the last check found, which holds until recheckAt.
	blocker   error
	recheckAt time.Time
	// After a move that failed, the node is left alone until retryAt.
	retryAt time.Time
	backoff time.Duration
	// excluded is set by a Forecast, which knows beforehand what cannot be drained.
	excluded bool
}

// NewFinder returns a Finder. check says why a node cannot be drained now, if so.
func NewFinder(scheduler *scheduling.Scheduler, check func(context.Context, *Node) error) *Finder {
	return &Finder{scheduler: scheduler, check: check, nodes: map[string]*history{}}
}

// Result is what a Finder found.
type Result struct {
	// Ready are moves that may start now, the best first. Each leaves room for the others.
	Ready []Move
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
	f.track(state)
	free := func(n *Node) bool {
		h := f.nodes[n.Name]
		return !h.excluded && !now.Before(h.retryAt) && (h.blocker == nil || !now.Before(h.recheckAt))
	}
	worthwhile, err := f.updateTimers(ctx, state, free, now)
	if err != nil {
		return Result{}, err
	}

	foreseen, err := f.pick(ctx, state, worthwhile, maxLookahead, now)
	if err != nil {
		return Result{}, err
	}
	surplus := 0.0
	for _, m := range foreseen {
		surplus += m.Saving
		for _, n := range m.Remove {
			f.nodes[n.Name].unneeded = len(m.Add) == 0
		}
	}

	due := func(n *Node) bool { return free(n) && n.Pool.CannotShrink == nil && f.age(n, now) >= n.Pool.After }
	for _, p := range state.Pools {
		for _, n := range p.Nodes {
			if f.nodes[n.Name].unneeded && free(n) && p.CannotShrink == nil {
				if result.Unneeded = append(result.Unneeded, n.Name); !due(n) {
					state.avoid = append(state.avoid, n.Name)
				}
			}
		}
	}
	if limit > 0 && slices.ContainsFunc(state.Pools, func(p *Pool) bool { return slices.ContainsFunc(p.Nodes, due) }) {
		result.Ready, err = f.findReady(ctx, state, due, untilNeededAgain(state, surplus, f.orders, now), limit, now)
	}
	if len(result.Ready) == 0 && len(foreseen) > 0 {
		f.describeNext(foreseen[0], &result)
	}
	result.Blocked = f.blocked(now)
	return result, err
}

// age is how long a node has been worth replacing.
func (f *Finder) age(n *Node, now time.Time) time.Duration {
	return now.Sub(cmp.Or(f.nodes[n.Name].worthwhileSince, now))
}

// findReady searches the nodes that are due. No saving is expected to last beyond longest.
func (f *Finder) findReady(ctx context.Context, state ClusterState, due func(*Node) bool, longest time.Duration, limit int, now time.Time) (all []Move, err error) {
	o := searchOptions{startsNow: true, savingDuration: func(n *Node) time.Duration {
		return max(n.Pool.After/2, min(longest, expectedToLast(f.age(n, now), n.Pool.After)))
	}}
	batches, err := f.batches(ctx, state, due)
	for i := 0; err == nil && i < min(len(batches), maxBatches) && len(all) < limit; i++ {
		var proposals []proposal
		var ready []Move
		if proposals, err = f.propose(ctx, state, batches[i], o, now); err == nil {
			ready, err = f.pick(ctx, state, proposals, limit-len(all), now)
			all, state.InProgress = append(all, ready...), slices.Concat(state.InProgress, ready)
		}
	}
	f.orders = slices.DeleteFunc(f.orders, func(o order) bool { return now.Sub(o.at) >= growthWindow*o.pool.After })
	for _, m := range all {
		for _, p := range m.Add {
			f.orders = append(f.orders, order{p, now})
		}
	}
	return all, err
}

// BackOff leaves alone the nodes of a move that failed, for twice as long each time. A
// move that keeps failing halfway would otherwise move pods back and forth.
func (f *Finder) BackOff(nodes []*Node, now time.Time) {
	const longest = 24 * time.Hour
	for _, n := range nodes {
		if h := f.nodes[n.Name]; h != nil {
			h.backoff = min(max(2*h.backoff, n.Pool.After), longest)
			h.retryAt = now.Add(h.backoff)
		}
	}
}

func (f *Finder) track(state ClusterState) {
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

// updateTimers searches the batches that have waited longest for the moves that would pay
// if the load stayed as it is. It returns those moves, the best first.
func (f *Finder) updateTimers(ctx context.Context, state ClusterState, eligible func(*Node) bool, now time.Time) (all []proposal, err error) {
	batches, err := f.batches(ctx, state, eligible)
	if err != nil {
		return nil, err
	}
	searched := func(w batch) time.Time {
		return f.nodes[slices.MinFunc(w.nodes, func(a, b *Node) int { return f.nodes[a.Name].searched.Compare(f.nodes[b.Name].searched) }).Name].searched
	}
	slices.SortStableFunc(batches, func(a, b batch) int { return searched(a).Compare(searched(b)) })
	for _, w := range batches[:min(len(batches), maxBatches)] {
		proposals, err := f.propose(ctx, state, w, steadyLoad, now)
		if err != nil {
			return nil, err
		}
		for _, n := range w.nodes {
			h := f.nodes[n.Name]
			if h.searched, h.unneeded = now, false; slices.ContainsFunc(proposals, func(p proposal) bool { return slices.Contains(p.Remove, n) }) {
				h.worthwhileSince = cmp.Or(h.worthwhileSince, now)
			} else {
				h.worthwhileSince = time.Time{}
			}
		}
		all = append(all, proposals...)
	}
	// A pool at its minimum is in no batch. Its nodes' time starts when it has one to spare.
	for _, p := range state.Pools {
		for _, n := range p.Nodes {
			if p.MaxRemove <= 0 {
				f.nodes[n.Name].worthwhileSince, f.nodes[n.Name].unneeded = time.Time{}, false
			}
		}
	}
	slices.SortStableFunc(all, func(a, b proposal) int { return cmp.Compare(b.gain, a.gain) })
	return all, nil
}

func (f *Finder) simulate(ctx context.Context, state ClusterState, use func(*simulation)) error {
	return f.scheduler.WithBackgroundSnapshot(ctx, func(snapshot *scheduling.Snapshot) error {
		use(newSimulation(snapshot, state))
		return nil
	})
}

func (f *Finder) batches(ctx context.Context, state ClusterState, eligible func(*Node) bool) (batches []batch, err error) {
	err = f.simulate(ctx, state, func(s *simulation) { batches = s.batchesOf(eligible) })
	return batches, err
}

func (f *Finder) propose(ctx context.Context, state ClusterState, w batch, o searchOptions, now time.Time) ([]proposal, error) {
	var prepared *search
	if err := f.simulate(ctx, state, func(s *simulation) { prepared = s.newSearch(w, o, now) }); err != nil {
		return nil, err
	}
	return prepared.proposals(o), nil
}

// pick returns up to limit proposals that the filters approve together, and whose nodes can be drained.
func (f *Finder) pick(ctx context.Context, state ClusterState, proposals []proposal, limit int, now time.Time) (picked []Move, err error) {
	blocked := func(n *Node) bool {
		h := f.nodes[n.Name]
		if !now.Before(h.recheckAt) {
			h.blocker, h.recheckAt = f.check(ctx, n), now.Add(min(n.Pool.After, recheckAfter))
		}
		return h.blocker != nil
	}
	for len(proposals) > 0 {
		err = f.simulate(ctx, state, func(s *simulation) { picked = s.approveSome(proposals, limit) })
		if err != nil {
			return nil, err
		}
		var pinned []*Node
		for _, m := range picked {
			pinned = append(pinned, slices.DeleteFunc(slices.Clone(m.Remove), func(n *Node) bool { return !blocked(n) })...)
		}
		if len(pinned) == 0 {
			return picked, nil
		}
		proposals = slices.DeleteFunc(slices.Clone(proposals), func(p proposal) bool {
			return slices.ContainsFunc(p.Remove, func(n *Node) bool { return slices.Contains(pinned, n) })
		})
	}
	return nil, nil
}

// approveSome tries the proposals in turn. The best ones are often variants of one move, and
// fail for the same node. They must not use up the tries, or no move would ever be found.
func (s *simulation) approveSome(proposals []proposal, limit int) (approved []Move) {
	rejected, failures := 0, map[*Node]int{}
	keepsFailing := func(n *Node) bool { return failures[n] >= maxRejectedWithOthers }
	for _, p := range proposals {
		if len(approved) == limit || rejected == maxRejected || s.snapshot.Cancelled() {
			break
		}
		if !s.withinLimits(p.Move) || len(p.Remove) > 1 && slices.ContainsFunc(p.Remove, keepsFailing) {
			continue
		}
		m, atFault := s.approve(p.Move)
		if len(atFault) == 0 {
			approved = append(approved, m)
			s.commit(m)
			continue
		}
		rejected++
		for _, n := range atFault {
			failures[n]++
		}
	}
	return approved
}

func (f *Finder) describeNext(next Move, result *Result) {
	result.Next = &next
	for _, n := range result.Next.Remove {
		result.WaitingOn = cmp.Or(result.WaitingOn, n.Pool.CannotShrink)
		if due := f.nodes[n.Name].worthwhileSince.Add(n.Pool.After); due.After(result.NotBefore) {
			result.NotBefore = due
		}
	}
	for _, p := range result.Next.Add {
		result.WaitingOn = cmp.Or(result.WaitingOn, p.CannotGrow)
	}
}

func (f *Finder) blocked(now time.Time) map[string]error {
	blocked := map[string]error{}
	for name, h := range f.nodes {
		// A node that was searched but not checked again is no longer part of any move.
		outdated := now.After(h.recheckAt) && !h.searched.Before(now)
		if h.blocker != nil && !outdated {
			blocked[name] = h.blocker
		}
	}
	return blocked
}
