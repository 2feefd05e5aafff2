package guard

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/price"
	"github.com/nodeweir/nodeweir/provider/template"
)

const nextNodeName = "candidate"

// candidatePool is a pool that could grow, with the node that it would really launch. Its
// Option has no nodes if the autoscaler does not offer the pool.
type candidatePool struct {
	Option
	name string
	// pool is nil if nodeweir does not manage it.
	pool  *pool.Pool
	price price.Price
	// emptyAutoscalerNode is AutoscalerTemplate as a node without pods.
	emptyAutoscalerNode scheduling.EmptyNode
	// nextNode is that template with what nodeweir has learned applied.
	// It is nil if nothing is known of the pool's nodes.
	nextNode   *corev1.Node
	daemonPods []*scheduling.Pod
	// csiNodeName names a real node whose CSI drivers a new one will have, or is empty.
	csiNodeName string
	// likeNewestNode is nextNode with the size and DaemonSet pods of the pool's newest, or nil.
	likeNewestNode *scheduling.EmptyNode
	// worstCaseNode is the least that nextNode may turn out to be. It is nil unless one trial
	// node would remove that uncertainty.
	worstCaseNode *corev1.Node
	// upcoming is nil unless the pool has upcoming nodes. If a trial node is needed, any of them serves.
	upcoming *upcomingNodes

	emptyNodes map[emptyNodeKey]scheduling.EmptyNode
}

type emptyNodeKey struct {
	node     *corev1.Node
	priority int32
}

func (e *evaluator) newCandidatePool(option Option) *candidatePool {
	c := &candidatePool{Option: option, name: option.PoolID, emptyNodes: map[emptyNodeKey]scheduling.EmptyNode{}}
	p, managed := e.pools.Get(option.PoolID)
	if managed {
		c.pool, c.name = p, p.Name
	}
	if option.AutoscalerTemplate != nil {
		c.nextNode, c.emptyAutoscalerNode = option.AutoscalerTemplate.DeepCopy(), scheduling.NewEmptyNode(option.AutoscalerTemplate, nil)
	} else if managed {
		c.nextNode, _ = e.templates.Template(p)
	}
	if c.nextNode == nil || len(c.nextNode.Status.Allocatable) == 0 {
		c.nextNode = nil
		return c
	}
	c.nextNode = scheduling.NodeFromTemplate(c.nextNode, nextNodeName)
	if managed {
		c.csiNodeName = e.templates.RepresentativeNodeName(p)
		e.templates.ApplyLearned(p, c.nextNode)
		c.worstCaseNode, c.likeNewestNode = e.worstCaseNode(p, c.nextNode), e.likeNewestNode(p, c.nextNode)
	}
	if i := slices.IndexFunc(e.upcoming, func(u *upcomingNodes) bool { return u.pool == p }); i >= 0 {
		c.upcoming = e.upcoming[i]
	}
	c.daemonPods = e.snapshot.DaemonPods(c.nextNode)
	c.price = price.Of(c.pool, c.nextNode.Status.Capacity)
	return c
}

func (c *candidatePool) offered() bool { return c.RequestedNodes > 0 }

func (c *candidatePool) target() int {
	if c.pool == nil {
		return 0
	}
	return c.pool.Target
}

// maxNewNodes is how many nodes the pool may add. It is the autoscaler's count if nodeweir does not manage
// the pool, or sees it as full although the autoscaler has offered it.
func (c *candidatePool) maxNewNodes() int {
	if c.pool == nil || c.pool.Target >= c.pool.Max {
		return c.RequestedNodes
	}
	return c.pool.Max - c.pool.Target
}

// likeNewestNode returns an empty node with the allocatable and the running DaemonSet pods of the
// pool's newest ready node. Those may be fewer than should run: a DaemonSet that is
// added to full nodes stays pending there, and on a new node it can lose the race
// for room to the pod that was waiting.
func (e *evaluator) likeNewestNode(p *pool.Pool, nextNode *corev1.Node) *scheduling.EmptyNode {
	newest := lifecycle.NewestReady(e.poolsAndNodes.MembersOf(p.ID), func(m *lifecycle.Member) bool { return template.IsRepresentative(p, m) })
	if newest == nil {
		return nil
	}
	actual, exists := e.snapshot.NodeByProviderID(newest.ID)
	if !exists {
		return nil
	}
	node := *nextNode
	node.Status.Allocatable = corev1.ResourceList{}
	for name := range nextNode.Status.Allocatable {
		node.Status.Allocatable[name] = actual.Status.Allocatable[name]
	}
	return new(actual.EmptyCopy(&node))
}

// worstCaseNode is nil for a pool whose new nodes are past their warmUp, since a trial node would not arrive
// either. A pool that uses its optimistic template keeps its worst case all the same.
func (e *evaluator) worstCaseNode(p *pool.Pool, nextNode *corev1.Node) *corev1.Node {
	worst := e.templates.WorstCase(p, nextNode)
	if worst == nil || e.startupHistories[p.ID].noNodeWithinWarmUp && !e.templates.UsesOptimisticTemplate(p) {
		return nil
	}
	return scheduling.NodeFromTemplate(worst, nextNodeName)
}

// checkEmptyNode says why the pod cannot fit the node, which is c.nextNode or c.worstCaseNode,
// even when that runs only its DaemonSet pods.
func (e *evaluator) checkEmptyNode(p *pendingPod, c *candidatePool, node *corev1.Node) error {
	key := emptyNodeKey{node, p.Priority()}
	empty, cached := c.emptyNodes[key]
	if !cached {
		// The pod would preempt DaemonSet pods of a lower priority.
		empty = scheduling.NewEmptyNode(node, slices.DeleteFunc(slices.Clone(c.daemonPods), func(daemon *scheduling.Pod) bool { return daemon.Priority() < key.priority }))
		c.emptyNodes[key] = empty
	}
	return e.snapshot.CheckEmptyNode(p.Pod, empty)
}

// trustsAutoscaler reports whether one of the option's own pods counts as fitting,
// whatever checkEmptyNode says. That is so if:
//   - the pod has opted out of the guard;
//   - the filters here reject even the autoscaler's own template, so the autoscaler knows
//     more, such as a DeviceClass that supplies a resource; or
//   - the pool's newest node could run the pod.
func (e *evaluator) trustsAutoscaler(p *pendingPod, c *candidatePool) bool {
	return cluster.OptsOutOfGuard(p.Pod.Pod) || c.AutoscalerTemplate != nil && e.snapshot.CheckEmptyNode(p.Pod, c.emptyAutoscalerNode) != nil ||
		c.likeNewestNode != nil && e.snapshot.CheckEmptyNode(p.Pod, *c.likeNewestNode) == nil
}

// needsTrialNode reports whether only a real node can tell if the pod fits the candidate pool.
func (e *evaluator) needsTrialNode(p *pendingPod, c *candidatePool) bool {
	fitIsUncertain := c.worstCaseNode != nil && e.checkEmptyNode(p, c, c.worstCaseNode) != nil && e.checkEmptyNode(p, c, c.nextNode) == nil
	if !fitIsUncertain {
		return false
	}
	// A trial is of use only if the pod may be held until it ends.
	if c.upcoming == nil {
		return !p.neverHold
	}
	return e.mayHold(p, c.upcoming.timerKey(), c.upcoming.warmUp)
}

// markAwaitingTrialNode marks the pods that depend on a trial node which is already on its way.
func (e *evaluator) markAwaitingTrialNode(c *candidatePool) {
	if c.upcoming == nil || c.worstCaseNode == nil {
		return
	}
	for _, i := range c.Pods {
		if p := e.requestPods[i]; p.needsNode() && p.Pod != nil && p.trialNodePool == nil && e.needsTrialNode(p, c) {
			p.trialNodePool = c
		}
	}
}

func (c *candidatePool) isZeroOrMax() bool { return c.pool != nil && c.pool.IsZeroOrMax() }
