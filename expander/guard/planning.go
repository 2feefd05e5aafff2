package guard

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/plan"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// planWithPods is a plan, with the pods that its indexes refer to.
type planWithPods struct {
	plan.Plan
	pods []*pendingPod
}

// solve plans the pods that found no room on ready nodes, and holds those that the plan
// puts on upcoming nodes. With no candidates it plans no new node.
func (e *evaluator) solve(candidates []*candidatePool) planWithPods {
	pods := slices.DeleteFunc(slices.Clone(e.queue), func(p *pendingPod) bool {
		isHeld := p.hold.reason != ""
		hasPlace := p.onReadyNode && !p.neverHold
		isExpendable := !p.mayTriggerScaleUp && cluster.IsExpendable(p.Pod.Pod)
		return isHeld || hasPlace || isExpendable
	})
	if !slices.ContainsFunc(pods, (*pendingPod).needsNode) {
		return planWithPods{}
	}
	slices.SortFunc(pods, func(a, b *pendingPod) int { return scheduling.QueueOrder(a.Pod, b.Pod) })
	pods = append(pods, e.futurePods(pods)...)

	plannable := e.poolsToPlan(candidates, pods)
	problem := plan.Problem{Pools: e.toPlanPools(plannable, pods), GrowthBudget: e.growthBudget(plannable, pods)}
	for _, p := range pods {
		problem.Pods = append(problem.Pods, plan.Pod{Pod: p.Pod, NeverTriggersScaleUp: !p.mayTriggerScaleUp})
	}
	problem.Ready = plan.Nodes{Nodes: e.readyNodes, Accepts: func(i int) bool { return e.mayHold(pods[i], readyNodeTimerKey, e.maxHold) }}
	upcomingOf := map[*scheduling.Node]*upcomingInPhase{}
	for _, upcoming := range e.addUpcomingNodes(slices.ContainsFunc(pods, (*pendingPod).hasNonHostnameTopologyRule)) {
		problem.Upcoming = append(problem.Upcoming, plan.Nodes{Nodes: upcoming.nodes, Accepts: func(i int) bool { return e.mayWaitFor(pods[i], upcoming) }})
		for _, node := range upcoming.nodes {
			upcomingOf[node] = upcoming
		}
	}

	podPlan := planWithPods{plan.Solve(e.snapshot, problem), pods}
	for i, p := range pods {
		if upcoming := upcomingOf[podPlan.Placements[i].ReadyOrUpcoming]; upcoming != nil {
			p.hold = upcoming.holdFor(podPlan.Placements[i].ReadyOrUpcoming, p.timers.startOrContinue(upcoming.timerKey(), upcoming.warmUp, e.now))
		} else if c := p.trialNodePool; c != nil {
			expires := p.timers.startOrContinue(c.upcoming.timerKey(), c.upcoming.warmUp, e.now)
			p.hold = hold{reason: AwaitingProbe, pool: c.name, expiresAt: earliest(expires, c.upcoming.deadline)}
		}
	}
	return podPlan
}

func (e *evaluator) mayWaitFor(p *pendingPod, upcoming *upcomingInPhase) bool {
	// A pod that the scheduler keeps off ready nodes will do no better on starting ones.
	return e.mayHold(p, upcoming.timerKey(), upcoming.warmUp) && (!p.pendingDespiteRoom || upcoming.reason != FitsWarmingNode)
}

// poolsToPlan lists the pools for a plan, the lowest target first so that equal pools grow evenly.
//
// The autoscaler offers only the pools whose next node takes a pod now. A pod that
// spreads over zones may need others later, so the plan has those too, as a last resort.
func (e *evaluator) poolsToPlan(candidates []*candidatePool, pods []*pendingPod) []*candidatePool {
	all := slices.DeleteFunc(slices.Clone(candidates), func(c *candidatePool) bool { return c.nextNode == nil })
	hasNonHostnameTopologyRule := slices.ContainsFunc(pods, (*pendingPod).hasNonHostnameTopologyRule)
	for _, p := range e.pools.Pools() {
		if hasNonHostnameTopologyRule && len(candidates) > 0 && e.canGrow(p) && !slices.ContainsFunc(candidates, func(c *candidatePool) bool { return c.pool == p }) {
			if c := e.newCandidatePool(Option{PoolID: p.ID}); c.nextNode != nil {
				all = append(all, c)
			}
		}
	}
	slices.SortStableFunc(all, func(a, b *candidatePool) int {
		return cmp.Or(cmp.Compare(a.target(), b.target()), cmp.Compare(a.PoolID, b.PoolID))
	})
	return all
}

func (e *evaluator) toPlanPools(candidates []*candidatePool, pods []*pendingPod) []plan.Pool {
	costs := newCostModel(candidates, pods)
	anyPodMayNeedZone := slices.ContainsFunc(pods, func(p *pendingPod) bool { return mayNeedZone(p.Pod) })
	var pools []plan.Pool
	for _, c := range candidates {
		cost := costs.adjustedHourlyCost(c)
		if !c.offered() {
			cost *= notOfferedFactor
		} else if c.pool != nil && e.isFailing(c.pool) {
			cost *= failingFactor
		}
		nodes := []*corev1.Node{c.nextNode}
		if anyPodMayNeedZone && isMultiZone(c.pool) {
			nodes = inEachZone(c.pool, c.nextNode)
		}
		for _, node := range nodes {
			cost := cost
			if len(nodes) > 1 && e.now.Sub(c.pool.FailedZones[node.Labels[corev1.LabelTopologyZone]]) < pool.AutoscalerBackoff {
				cost *= failingFactor
			}
			pools = append(pools, plan.Pool{
				ID: c.PoolID, Template: node, DaemonPods: c.daemonPods, CSINodeName: c.csiNodeName, Cost: cost, Max: c.maxNewNodes(),
				Accepts: func(i int) bool {
					p := pods[i]
					return !p.ignoredByAutoscaler && p.trialNodePool == nil && (c.offered() || p.hasNonHostnameTopologyRule()) && !e.needsTrialNode(p, c)
				},
			})
		}
	}
	return pools
}

// isFailing reports whether the pool's launches have lately failed, or its nodes never started. The
// latter counts for an hour, or a broken pool would be chosen first after each of the autoscaler's backoffs.
func (e *evaluator) isFailing(p *pool.Pool) bool {
	const failingFor = time.Hour
	history := e.startupHistories[p.ID]
	return e.launchesFail(p) || history != nil && history.noNodeWithinWarmUp && e.now.Sub(history.lastLateNodeAt) < failingFor
}
