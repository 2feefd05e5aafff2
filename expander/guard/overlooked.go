package guard

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/plan"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/provider/demand"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/template"
)

// The autoscaler overlooks a pool for a pod if the pool's next node would take the pod, but the live
// node that it copies as a template would not, or is in another zone. This file implements demand.Planner.
const (
	// overlookedTimeout and maxNodeCopies bound the work, since a verdict may be waiting for the snapshot.
	overlookedTimeout = 2 * time.Second
	maxNodeCopies     = 10
)

// PodsOfOverlookedPools returns the unschedulable pods that only an overlooked pool could serve.
func (g *Guard) PodsOfOverlookedPools(ctx context.Context) (pods []*corev1.Pod, err error) {
	err = g.withOverlookedPools(ctx, func(e *evaluator, overlooked overlookedPools) {
		for pod := range e.snapshot.Pending() {
			if overlooked.classes.Has(pod.Class()) {
				pods = append(pods, pod.Pod)
			}
		}
	})
	return pods, err
}

// PlanOverlookedPools plans new nodes in the overlooked pools for some pods. Other pods compete
// for the room, as in a verdict, but cause no node.
func (g *Guard) PlanOverlookedPools(ctx context.Context, pods sets.Set[types.UID]) (needs []demand.Need, err error) {
	err = g.withOverlookedPools(ctx, func(e *evaluator, overlooked overlookedPools) {
		e.collectOtherPods()
		for _, p := range e.queue {
			p.mayTriggerScaleUp = p.mayTriggerScaleUp && pods.Has(p.UID) && overlooked.classes.Has(p.Class())
			e.holdIfVolumePending(p, nil)
		}
		e.placeOnReadyNodes()
		var candidates []*candidatePool
		for _, p := range e.pools.Pools() {
			if overlooked.causes[p.ID] != "" {
				candidates = append(candidates, e.newCandidatePool(Option{PoolID: p.ID, RequestedNodes: p.Max - p.Target}))
			}
		}
		podPlan, awaitingTrial := e.solve(candidates), sets.New[*pendingPod]()
		for _, c := range candidates {
			// A planned node shows the pool's size as well as a trial node does.
			nodes, trialNode := e.plannedNodesOf(c, podPlan), e.trialNodeOf(c, podPlan, awaitingTrial)
			if len(nodes) == 0 {
				nodes = trialNode
			}
			if len(nodes) > 0 {
				needs = append(needs, demand.Need{Pool: c.pool, Nodes: nodes, Cause: overlooked.causes[c.PoolID]})
			}
		}
	})
	return needs, err
}

// plannedNodesOf lists the plan's nodes in one pool.
func (e *evaluator) plannedNodesOf(c *candidatePool, podPlan planWithPods) (nodes []demand.NewNode) {
	for _, planned := range podPlan.NewNodes {
		if planned.Pool != c.PoolID {
			continue
		}
		node := demand.NewNode{Zone: e.zoneNeededBy(planned, c, podPlan)}
		for _, i := range planned.Pods {
			if p := podPlan.pods[i]; p.needsNode() {
				node.Pods = append(node.Pods, p.Pod.Pod)
			}
		}
		nodes = append(nodes, node)
	}
	return nodes
}

// trialNodeOf returns one node for the first unplaced pod that needs a trial of the pool, or none.
// The other such pods are planned once it has shown its size, so they are added to awaitingTrial.
func (e *evaluator) trialNodeOf(c *candidatePool, podPlan planWithPods, awaitingTrial sets.Set[*pendingPod]) (nodes []demand.NewNode) {
	for i, p := range podPlan.pods {
		if !p.needsNode() || podPlan.Placements[i] != (plan.Placement{}) || c.upcoming != nil || awaitingTrial.Has(p) || !e.needsTrialNode(p, c) {
			continue
		}
		if awaitingTrial.Insert(p); nodes == nil {
			nodes = []demand.NewNode{{Zone: cmp.Or(e.zoneRestriction(p.Pod, c.pool, c.nextNode)...), Pods: []*corev1.Pod{p.Pod.Pod}}}
		}
	}
	return nodes
}

type overlookedPools struct {
	// classes are those of the pods that only overlooked pools could serve.
	classes sets.Set[uint64]
	// causes has a demand.Need's Cause for each of those pools, by ID.
	causes map[string]string
}

// withOverlookedPools calls use only if there are any.
func (g *Guard) withOverlookedPools(ctx context.Context, use func(*evaluator, overlookedPools)) error {
	ctx, cancel := context.WithTimeout(ctx, overlookedTimeout)
	defer cancel()
	return g.withEvaluator(ctx, nil, func(e *evaluator) {
		if overlooked := e.findOverlookedPools(); len(overlooked.classes) > 0 {
			use(e, overlooked)
		}
	})
}

func (e *evaluator) findOverlookedPools() overlookedPools {
	overlooked := overlookedPools{sets.New[uint64](), map[string]string{}}
	c, copies := poolCheck{evaluator: e, nextNodes: map[string]*nextNode{}}, map[*pool.Pool][]nodeCopy{}
	for _, pod := range slices.DeleteFunc(e.unschedulableClasses(), func(pod *scheduling.Pod) bool { return hasUnknownRules(pod.Pod) }) {
		var overlookedForPod, visibleForPod []*pool.Pool
		causes, mayFitUpcomingNode := map[*pool.Pool]string{}, false
		for _, p := range e.pools.Pools() {
			if zones := c.zoneRestrictionOnNextNode(pod, p); zones != nil {
				if mayFitUpcomingNode = mayFitUpcomingNode || e.hasUpcomingNodeInUnknownZone(p); e.canGrow(p) && e.mayRaiseMinimum(p) {
					overlookedForPod, causes[p] = append(overlookedForPod, p), "a node outside "+phrase.List(slices.Sorted(slices.Values(zones)))
				}
				continue
			}
			if !e.canGrow(p) || !c.fitsNextNode(pod, p) {
				continue
			}
			if _, known := copies[p]; !known {
				copies[p] = c.misleadingCopies(p)
			}
			if i := slices.IndexFunc(copies[p], func(n nodeCopy) bool { return e.snapshot.CheckEmptyNode(pod, n.empty) != nil }); i < 0 {
				visibleForPod = append(visibleForPod, p)
			} else if e.mayRaiseMinimum(p) {
				overlookedForPod, causes[p] = append(overlookedForPod, p), copies[p][i].cause
			}
		}
		// The autoscaler itself asks about a pod that fits a pool that it sees.
		if len(overlookedForPod) == 0 || mayFitUpcomingNode || slices.ContainsFunc(visibleForPod, func(p *pool.Pool) bool { return c.fitsInCluster(pod, p) }) {
			continue
		}
		overlooked.classes.Insert(pod.Class())
		for _, p := range overlookedForPod {
			overlooked.causes[p.ID] = cmp.Or(overlooked.causes[p.ID], causes[p])
		}
	}
	return overlooked
}

func (c poolCheck) zoneRestrictionOnNextNode(pod *scheduling.Pod, p *pool.Pool) []string {
	if !isMultiZone(p) || c.nextNodeOf(p) == nil {
		return nil
	}
	return c.zoneRestriction(pod, p, c.nextNodeOf(p).node)
}

// mayRaiseMinimum is false for a pool that has a fault or is failing: plans may ignore its upcoming
// nodes, and would order them again. It is also false for a zero-or-max pool.
func (e *evaluator) mayRaiseMinimum(p *pool.Pool) bool {
	return len(p.Faults) == 0 && !e.isFailing(p) && !p.IsZeroOrMax()
}

// nodeCopy is the template that the autoscaler would make from a live node.
type nodeCopy struct {
	empty scheduling.EmptyNode
	cause string
}

// misleadingCopies copies the nodes that are known to differ from the pool's next one. The
// autoscaler takes any ready node, and drops its transient taints (cluster-autoscaler,
// simulator/node_info_utils.go, SanitizedTemplateNodeInfoFromNodeInfo).
func (c poolCheck) misleadingCopies(p *pool.Pool) (copies []nodeCopy) {
	for _, m := range c.poolsAndNodes.MembersOf(p.ID) {
		actual, registered := c.snapshot.NodeByProviderID(m.ID)
		if !registered || m.Node == nil || m.Upcoming() || !actual.Usable() {
			continue
		}
		if difference := differenceFromNext(p, m, c.nextNodeOf(p).node); difference != "" {
			node := scheduling.NodeFromTemplate(actual.Node, nextNodeName)
			node.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), cluster.IsTransientTaint)
			if copies = append(copies, nodeCopy{actual.EmptyCopy(node), "node " + actual.Name + ", which " + difference}); len(copies) == maxNodeCopies {
				break
			}
		}
	}
	return copies
}

// differenceFromNext says how a live node differs from the pool's next one, or is empty. It ignores the
// taints of a node that was seen failing to start, since the next may fail in the same way.
func differenceFromNext(p *pool.Pool, m *lifecycle.Member, next *corev1.Node) string {
	if !template.IsRepresentative(p, m) {
		return "has an older launch configuration"
	}
	if m.MissedDeadline && m.SeenDuringWarmUp {
		return ""
	}
	for _, taint := range m.Node.Spec.Taints {
		if cluster.BlocksScheduling(taint) && !cluster.IsTransientTaint(taint) && !cluster.HasTaint(next.Spec.Taints, taint) {
			return "has gained the taint " + taint.Key
		}
	}
	return ""
}
