package consolidation

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/plan"
	"github.com/nodeweir/nodeweir/internal/scheduling"
)

const (
	// maxBatchPods keeps the filters' part of a search short where nodes run many pods.
	maxBatchPods = 600
	// maxOthers is how many nodes from outside a batch a search considers as destinations.
	maxOthers = 32
)

// A batch is nodes that are searched together.
type batch struct {
	nodes []*Node
	pods  int
	// idleCost is the part of their prices that no pod requests.
	idleCost float64
}

// freeShare is the part of a node that is free in both CPU and memory.
func freeShare(n *scheduling.Node) float64 {
	share := func(name corev1.ResourceName) float64 {
		return float64(n.Free(name)) / float64(max(1, n.Allocatable(name)))
	}
	return min(share(corev1.ResourceCPU), share(corev1.ResourceMemory))
}

// batchesOf divides the nodes that could be removed, the most idle batch first. Nodes of
// one zone come together, since volumes and spread rules keep most pods in theirs.
func (s *simulation) batchesOf(eligible func(*Node) bool) []batch {
	var nodes []simNode
	for _, n := range s.nodes {
		if s.removalsLeft[n.Pool.ID] > 0 && !s.unremovable[n.Name] && eligible(n.Node) {
			nodes = append(nodes, n)
		}
	}
	idle := func(n simNode) float64 { return n.Price.Hourly * freeShare(n.inSnapshot) }
	slices.SortFunc(nodes, func(a, b simNode) int {
		return cmp.Or(cmp.Compare(a.zone, b.zone), cmp.Compare(idle(b), idle(a)), cmp.Compare(a.Name, b.Name))
	})
	var batches []batch
	for _, n := range nodes {
		if len(batches) == 0 || len(batches[len(batches)-1].nodes) == plan.MaxCandidates || batches[len(batches)-1].pods >= maxBatchPods {
			batches = append(batches, batch{})
		}
		b := &batches[len(batches)-1]
		b.nodes, b.idleCost = append(b.nodes, n.Node), b.idleCost+idle(n)
		b.pods += int(n.inSnapshot.Status.Allocatable.Pods().Value() - n.inSnapshot.Free(corev1.ResourcePods))
	}
	slices.SortStableFunc(batches, func(a, b batch) int { return cmp.Compare(b.idleCost, a.idleCost) })
	return batches
}

// batchSearch is one batch as the planner sees it.
type batchSearch struct {
	candidates []*candidate
	pools      []*Pool
	payback    payback
	model      *plan.ReplaceModel
}

// searchOptions says how a search judges moves.
type searchOptions struct {
	// savingDuration is how long a saving on a node is expected to last.
	savingDuration func(*Node) time.Duration
	// startsNow leaves out the pools that cannot grow at the moment.
	startsNow bool
	// asSequence picks moves that can be carried out in a fixed order.
	asSequence bool
}

// longestWaitOptions finds the moves that would pay after the longest wait.
var longestWaitOptions = searchOptions{savingDuration: func(n *Node) time.Duration { return maxSavingPeriods * n.Pool.ConsolidateAfter }}

func (s *simulation) newSearch(b batch, o searchOptions, now time.Time) *batchSearch {
	prepared := &batchSearch{}
	var problem plan.ReplaceProblem
	for _, node := range b.nodes {
		if n, exists := s.byName[node.Name]; exists && !s.unremovable[node.Name] && !s.snapshot.ContextDone() {
			c := newCandidate(node, n.inSnapshot, s.replicas.keepInZone(s.recreatedPodsOf(n), n.zone), now)
			prepared.candidates, problem.Candidates = append(prepared.candidates, c), append(problem.Candidates, plan.Candidate{Node: n.inSnapshot, Pods: c.pods})
		}
	}
	prepared.payback = newPayback(prepared.candidates)
	var longest time.Duration
	for i, c := range prepared.candidates {
		problem.Candidates[i].Gain, longest = prepared.payback.gain(c, o.savingDuration(c.Node)), max(longest, o.savingDuration(c.Node))
	}
	for _, p := range s.state.Pools {
		if p.Template != nil && s.addsLeft[p.ID] > 0 && longest > 0 && (p.CannotGrow == nil || !o.startsNow) {
			prepared.pools = append(prepared.pools, p)
			problem.Pools = append(problem.Pools, plan.Pool{
				ID: p.ID, Template: p.Template, DaemonPods: s.daemonPods(p), CSINodeName: p.CSINodeName, Cost: prepared.payback.cost(p, longest), Max: s.addsLeft[p.ID],
			})
		}
	}
	problem.Others = s.roomiestOutside(prepared.candidates)
	prepared.model = plan.NewReplaceModel(s.snapshot, problem)
	return prepared
}

// roomiestOutside returns the emptiest nodes outside a batch, as destinations for its pods. It takes them
// round-robin from the pools, since a pod may be able to use only some pools. The candidates' own
// pools give ownPoolWeight nodes in each round.
func (s *simulation) roomiestOutside(candidates []*candidate) []*scheduling.Node {
	const ownPoolWeight = 4
	inBatch, ownPools := map[string]bool{}, map[*Pool]bool{}
	for _, c := range candidates {
		inBatch[c.Name], ownPools[c.Pool] = true, true
	}
	nodes := slices.DeleteFunc(slices.Clone(s.nodes), func(n simNode) bool { return inBatch[n.Name] || s.noNewPods[n.Name] })
	slices.SortStableFunc(nodes, func(a, b simNode) int { return cmp.Compare(freeShare(b.inSnapshot), freeShare(a.inSnapshot)) })
	round, seen := make(map[*Node]int, len(nodes)), map[*Pool]int{}
	for _, n := range nodes {
		if round[n.Node] = seen[n.Pool]; ownPools[n.Pool] {
			round[n.Node] /= ownPoolWeight
		}
		seen[n.Pool]++
	}
	slices.SortStableFunc(nodes, func(a, b simNode) int { return cmp.Compare(round[a.Node], round[b.Node]) })
	others := make([]*scheduling.Node, min(len(nodes), maxOthers))
	for i := range others {
		others[i] = nodes[i].inSnapshot
	}
	return others
}

// proposal is a move that the filters have yet to approve.
type proposal struct {
	Move
	// gain is the saving less the one-off costs.
	gain float64
}

// proposals runs the search, which needs no snapshot. A move uses the shortest
// savingDuration of its nodes.
func (s *batchSearch) proposals(o searchOptions) (all []proposal) {
	for _, found := range s.model.Search() {
		var remove []*Node
		var add []*Pool
		pods := 0
		savingDuration, gain := o.savingDuration(s.candidates[found.Remove[0]].Node), 0.0
		for _, i := range found.Remove {
			remove, savingDuration = append(remove, s.candidates[i].Node), min(savingDuration, o.savingDuration(s.candidates[i].Node))
		}
		for _, i := range found.Remove {
			gain, pods = gain+s.payback.gain(s.candidates[i], savingDuration), pods+len(s.candidates[i].pods)
		}
		for _, i := range found.Add {
			add, gain = append(add, s.pools[i]), gain-s.payback.cost(s.pools[i], savingDuration)
		}
		if gain > 0 {
			all = append(all, proposal{newMove(remove, add, pods), gain})
		}
	}
	slices.SortStableFunc(all, func(a, b proposal) int { return cmp.Compare(b.gain, a.gain) })
	return all
}
