package guard

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/internal/scheduling"
)

// optionNeed is how the pods that need a node relate to one candidate pool.
type optionNeed struct {
	*candidatePool
	// hasUnknownNeed is set if the guard cannot tell how much room one of the option's pods needs, or
	// knows nothing of the pool's nodes.
	hasUnknownNeed bool
	// unverifiedPods counts the option's pods for which the guard takes the autoscaler's word that
	// the pool helps, and allows one node each. Either the plan has placed no pod of their equivalence class,
	// or the filters reject them on an empty node and trustsAutoscaler overrides that.
	unverifiedPods int
	// fitsPodLikeOnePlanned is set if an empty node of the pool fits one of the option's pods, and the
	// plan has placed a pod of the same equivalence class.
	fitsPodLikeOnePlanned bool
	// needsTrialNode is set if only a real node can tell whether one of its pods fits.
	needsTrialNode bool
}

// countNodes turns a plan into the number of nodes that each option may add. The
// choice is nil unless the guard also picks the option.
func (e *evaluator) countNodes(candidates []*candidatePool, podPlan planWithPods) ([]optionResult, *choice) {
	plannedClasses := e.plannedClasses(candidates, podPlan)
	needs := make([]optionNeed, len(candidates))
	for i, c := range candidates {
		if e.snapshot.ContextDone() {
			return nil, nil
		}
		needs[i] = e.needOf(c, plannedClasses)
	}
	chosen := e.choose(needs, podPlan)
	hasNonHostnameTopologyRule := slices.ContainsFunc(podPlan.pods, func(p *pendingPod) bool { return p.needsNode() && p.hasNonHostnameTopologyRule() })
	results := make([]optionResult, len(needs))
	for i, need := range needs {
		r := optionResult{Option: need.Option, capAtNeededNodes: hasNonHostnameTopologyRule, zeroOrMax: need.isZeroOrMax()}
		switch {
		case need.hasUnknownNeed:
			r.neededNodes = need.RequestedNodes
		case chosen == nil:
			r.neededNodes = min(need.RequestedNodes, e.neededIfPoolTakesAll(need, podPlan, hasNonHostnameTopologyRule))
		default:
			r.neededNodes = min(need.RequestedNodes, podPlan.Count(need.PoolID))
			r.passedOver = need.candidatePool != chosen.candidatePool
		}
		if r.zeroOrMax && r.neededNodes > 0 {
			r.neededNodes = need.RequestedNodes
		}
		if r.passedOver && e.canReplaceChosen(need, r.neededNodes, hasNonHostnameTopologyRule) {
			r.canReplaceChosen, r.capAtNeededNodes = true, false
		}
		r.zones = e.zonesForOption(need.candidatePool, podPlan, r.neededNodes)
		results[i] = r
	}
	return results, chosen
}

// canReplaceChosen reports whether a passed-over pool's nodes can stand in for those of the chosen pool.
func (e *evaluator) canReplaceChosen(need optionNeed, neededNodes int, hasNonHostnameTopologyRule bool) bool {
	if !need.fitsPodLikeOnePlanned {
		return false
	}
	if !hasNonHostnameTopologyRule {
		return true
	}
	// When zones matter, only a pool in a zone that has no node for its pods yet may.
	return neededNodes == 0 && e.isInUnusedZone(need)
}

// isInUnusedZone reports whether the pool is in a zone that has no node for its pods yet. A spread
// does not count such a zone, so the plan uses it only as a last resort. But an operator who balances pools
// wants the pods there too, and the autoscaler alone would put them there.
func (e *evaluator) isInUnusedZone(need optionNeed) bool {
	if need.target() > 0 {
		return false
	}
	first := slices.IndexFunc(need.Pods, func(i int) bool {
		return e.requestPods[i].needsNode() && e.requestPods[i].Pod != nil && e.requestPods[i].hasNonHostnameTopologyRule()
	})
	if first < 0 {
		return false
	}
	pod, zone := e.requestPods[need.Pods[first]].Pod, need.nextNode.Labels[corev1.LabelTopologyZone]
	for node := range e.snapshot.Nodes() {
		if node.Labels[corev1.LabelTopologyZone] == zone && e.snapshot.CheckEmptyNode(pod, scheduling.NewEmptyNode(node.Node, nil)) == nil {
			return false
		}
	}
	return true
}

// plannedClasses returns the classes that the plan has found a place for: at least one of their pods is on
// a new node of an offered pool. For a class with topology rules, an upcoming node counts too.
//
// An unplaced pod of such a class adds no node to the count: the plan stopped at a topology rule or a pool's maximum,
// so one more would not help. An unplaced pod of any other class does get one, because the autoscaler
// may know something that the plan does not.
func (e *evaluator) plannedClasses(candidates []*candidatePool, podPlan planWithPods) sets.Set[uint64] {
	offered, classes := sets.New[string](), sets.New[uint64]()
	for _, c := range candidates {
		offered.Insert(c.PoolID)
	}
	for i, p := range podPlan.pods {
		onUpcoming := p.hold.reason == FitsComingNode || p.hold.reason == FitsWarmingNode
		onOffered := podPlan.Placements[i].New != nil && offered.Has(podPlan.Placements[i].New.Pool)
		if onOffered || (onUpcoming && p.HasTopologyRules()) {
			classes.Insert(p.Class())
		}
	}
	return classes
}

func (e *evaluator) needOf(c *candidatePool, plannedClasses sets.Set[uint64]) optionNeed {
	need := optionNeed{candidatePool: c}
	for _, i := range c.Pods {
		p := e.requestPods[i]
		switch {
		case !p.needsNode():
			continue
		case p.hasUnknownNeed() || c.nextNode == nil:
			need.hasUnknownNeed = true
			continue
		}
		switch rejection := e.checkEmptyNode(p, c, c.nextNode); {
		case rejection != nil && !e.trustsAutoscaler(p, c):
			p.neverFits = cmp.Or(p.neverFits, hold{reason: NeverFits, subject: rejection.Error(), pool: c.name})
		case e.needsTrialNode(p, c):
			need.needsTrialNode = true
		case rejection == nil && plannedClasses.Has(p.Class()):
			need.fitsPodLikeOnePlanned = true
		default:
			need.unverifiedPods++
		}
	}
	return need
}

// neededIfPoolTakesAll is an option's count when another expander makes the choice. The
// plan's own mix of pools then says little, so it is counted as if this pool took every pod that it can.
func (e *evaluator) neededIfPoolTakesAll(need optionNeed, podPlan planWithPods, hasNonHostnameTopologyRule bool) int {
	needed := 0
	if len(podPlan.NewNodes) > 0 {
		needed = max(podPlan.Count(need.PoolID), podPlan.CountIfPoolTakesAll(need.PoolID))
		// A required zone spread or affinity may allow no node in this pool's zone beyond its upcoming one.
		zoneMayBeFull := hasNonHostnameTopologyRule && need.upcoming != nil
		// The plan may have used another pool where this one fits too, so one node is allowed.
		if need.fitsPodLikeOnePlanned && !zoneMayBeFull {
			needed = max(needed, 1)
		}
	}
	needed += need.unverifiedPods
	if need.needsTrialNode && need.upcoming == nil {
		needed = max(needed, 1)
	}
	return needed
}

// choose picks the pool of the first planned node that is on offer. The autoscaler loops
// again right after an increase, and the next verdict picks a pool for the remaining pods.
func (e *evaluator) choose(needs []optionNeed, podPlan planWithPods) *choice {
	// A zero-or-max pool cannot add just the planned number.
	unplannable := func(need optionNeed) bool { return need.hasUnknownNeed || need.isZeroOrMax() }
	if !e.preferCheapest || slices.ContainsFunc(needs, unplannable) {
		return nil
	}
	for _, node := range podPlan.NewNodes {
		if i := slices.IndexFunc(needs, func(need optionNeed) bool { return need.PoolID == node.Pool }); i >= 0 {
			return e.newChoice(needs[i].candidatePool, needs, podPlan)
		}
	}
	return nil
}
