package consolidation

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/internal/plan"
	"github.com/nodeweir/nodeweir/internal/scheduling"
)

const (
	// maxRejected is how many proposals may fail before the rest are given up. It lets each node of a
	// batch fail once alone, and maxMultiNodeFailures times in moves of several nodes.
	maxRejected          = (1 + maxMultiNodeFailures) * plan.MaxCandidates
	maxMultiNodeFailures = 2
	// recheckAfter is the longest that the result of checkDrainable is cached.
	recheckAfter = 2 * time.Minute
)

func (f *Finder) withSimulation(ctx context.Context, state ClusterState, use func(*simulation)) error {
	return f.scheduler.WithBackgroundSnapshot(ctx, func(snapshot *scheduling.Snapshot) error {
		use(newSimulation(snapshot, state))
		return nil
	})
}

// search returns the proposals for some batches, the best first, and up to limit moves among them.
//
// Checking whether a node can be drained takes calls to the API server, so only the nodes of picked moves
// are checked. Nodes that cannot be drained are often the most wasteful, and crowd others out of the
// planner's beam search. If any is found, the search is repeated without it.
func (f *Finder) search(ctx context.Context, state ClusterState, batches []batch, o searchOptions, limit int, now time.Time) (proposals []proposal, picked []Move, err error) {
	const maxPasses = 4
	for range maxPasses {
		proposals = nil
		for _, b := range batches {
			b.nodes = slices.DeleteFunc(slices.Clone(b.nodes), f.isBlocked)
			var prepared *batchSearch
			if err := f.withSimulation(ctx, state, func(s *simulation) { prepared = s.newSearch(b, o, now) }); err != nil {
				return nil, nil, err
			}
			proposals = append(proposals, prepared.proposals(o)...)
		}
		slices.SortStableFunc(proposals, func(a, b proposal) int { return cmp.Compare(b.gain, a.gain) })
		if picked, err = f.pick(ctx, state, proposals, o, limit, now); err != nil || !slices.ContainsFunc(proposals, f.hasBlockedNode) {
			break
		}
	}
	return proposals, picked, err
}

func (f *Finder) isBlocked(n *Node) bool { return f.nodes[n.Name].blocked }

func (f *Finder) hasBlockedNode(p proposal) bool { return slices.ContainsFunc(p.Remove, f.isBlocked) }

// pick returns up to limit proposals that the filters approve together, and whose nodes can be drained.
func (f *Finder) pick(ctx context.Context, state ClusterState, proposals []proposal, o searchOptions, limit int, now time.Time) (picked []Move, err error) {
	approve := (*simulation).approveSome
	if o.asSequence {
		approve = (*simulation).approveSequence
	}
	for {
		if proposals = slices.DeleteFunc(slices.Clone(proposals), f.hasBlockedNode); len(proposals) == 0 {
			return nil, nil
		}
		if err := f.withSimulation(ctx, state, func(s *simulation) { picked = approve(s, proposals, limit) }); err != nil {
			return nil, err
		}
		removed := combine(picked).Remove
		for _, n := range removed {
			h := f.nodes[n.Name]
			if !now.Before(h.recheckAt) {
				h.blocker, h.recheckAt = f.checkDrainable(ctx, n), now.Add(min(n.Pool.ConsolidateAfter, recheckAfter))
			}
			h.blocked = h.blocker != nil
		}
		if !slices.ContainsFunc(removed, f.isBlocked) {
			return picked, nil
		}
	}
}

// approveSequence approves moves that add no node, or else moves that add some. The first kind can
// drain at once, and would otherwise race with the second kind's new nodes.
func (s *simulation) approveSequence(proposals []proposal, limit int) []Move {
	addsNodes := func(p proposal) bool { return len(p.Add) > 0 }
	if approved := s.approveSome(slices.DeleteFunc(slices.Clone(proposals), addsNodes), limit); len(approved) > 0 {
		return approved
	}
	return s.approveSome(slices.DeleteFunc(slices.Clone(proposals), func(p proposal) bool { return !addsNodes(p) }), limit)
}

// approveSome tries the proposals in turn. The best ones are often variants of one move, and fail for
// the same node. So a node that keeps failing is then tried only alone. Otherwise those variants
// would use up maxRejected, and no move would ever be found.
func (s *simulation) approveSome(proposals []proposal, limit int) (approved []Move) {
	rejected, failures := 0, map[*Node]int{}
	keepsFailing := func(n *Node) bool { return failures[n] >= maxMultiNodeFailures }
	for _, p := range proposals {
		if len(approved) == limit || rejected == maxRejected || s.snapshot.ContextDone() {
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

// feasibleTogether drops moves from the end of the list until the rest work together. Each was
// approved as if the later ones did not exist, but its pods will avoid their old nodes and fill their new ones.
func (s *simulation) feasibleTogether(moves []Move) []Move {
	for len(moves) > 1 {
		all, atFault := s.approve(combine(moves))
		if len(atFault) == 0 {
			for i := range moves {
				moves[i].Destinations = sets.List(sets.New(slices.Concat(moves[i].Destinations, all.Destinations)...))
			}
			break
		}
		failed := slices.IndexFunc(moves, func(m Move) bool { return slices.Contains(m.Remove, atFault[0]) })
		moves = moves[:max(failed, len(moves)*2/3)]
	}
	return moves
}
