package guard

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/template"
)

const (
	checkPoolsEvery = 3 * time.Second
	// maxCheckedClasses bounds the pod classes that are tried on every pool, since a
	// verdict may be waiting for the snapshot.
	maxCheckedClasses = 100
)

// poolFindings are the cases in which what nodeweir has learned or is waiting for
// keeps a pod pending for nothing. A verdict cannot find them, since the autoscaler
// makes no request for such a pod.
type poolFindings struct {
	// poolsWithAlternative has the IDs of the pools with an order that another pool could fill.
	poolsWithAlternative sets.Set[string]
	// slowPools are the pools whose starting nodes should no longer be waited for.
	slowPools []*pool.Pool
	// assumptions let the autoscaler try a pool again for a pod that fits no other.
	assumptions template.OptimisticAssumptions
}

func (e *evaluator) checkPools() poolFindings {
	c := poolCheck{evaluator: e, unschedulable: e.unschedulableClasses(), nextNodes: map[string]*nextNode{}}
	c.unplaceable = slices.DeleteFunc(slices.Clone(c.unschedulable), c.fitsSomePool)
	found := poolFindings{
		poolsWithAlternative: sets.New[string](),
		assumptions:          template.OptimisticAssumptions{UsesOptimisticTemplate: sets.New[string](), DaemonSetRequests: map[string]corev1.ResourceList{}},
	}
	for _, p := range e.pools.Pools() {
		if c.hasPhase(p, lifecycle.Unregistered) && c.hasAlternative(p, func(*pool.Pool) bool { return true }) {
			found.poolsWithAlternative.Insert(p.ID)
		}
		if c.hasFasterAlternative(p) {
			found.slowPools = append(found.slowPools, p)
		}
		if len(c.unplaceable) == 0 {
			continue
		}
		if node, trialDue := e.templates.OptimisticTemplate(p); trialDue && c.wouldFitUnplaceablePod(p, node) {
			found.assumptions.UsesOptimisticTemplate.Insert(p.ID)
		}
		if requests := c.blockingDaemonRequests(p); requests != nil {
			found.assumptions.DaemonSetRequests[p.ID] = requests
		}
	}
	return found
}

type poolCheck struct {
	*evaluator
	// unplaceable are those of the unschedulable pods that no upcoming or new node would fit.
	unschedulable, unplaceable []*scheduling.Pod
	nextNodes                  map[string]*nextNode
}

// nextNode is the node that a pool would launch, going by all that has been learned.
type nextNode struct {
	node           *corev1.Node
	daemonRequests corev1.ResourceList
	empty          scheduling.EmptyNode
}

// hasFasterAlternative reports whether a pod waits for a slow node of the pool, although another
// pool may be quicker. The autoscaler alone would have tried that pool by now. It is false if the
// pool sets warmUp, since the operator has then said how long to wait.
func (c poolCheck) hasFasterAlternative(p *pool.Pool) bool {
	return p.Settings.WarmUp == 0 && c.hasSlowNode(p) &&
		c.hasAlternative(p, func(other *pool.Pool) bool { return !c.templates.StartsSlowly(other) && !c.hasSlowNode(other) })
}

// hasAlternative reports whether an unschedulable pod that fits the pool could get a node from another.
func (c poolCheck) hasAlternative(p *pool.Pool, acceptable func(*pool.Pool) bool) bool {
	return slices.ContainsFunc(c.unschedulable, func(pod *scheduling.Pod) bool {
		return c.fitsNextNode(pod, p) && slices.ContainsFunc(c.pools.Pools(), func(other *pool.Pool) bool {
			return other != p && c.canGrow(other) && c.fitsNextNode(pod, other) && acceptable(other) && c.fitsInCluster(pod, other)
		})
	})
}

// fitsInCluster adds the filters that look at volumes and at other pods.
func (c poolCheck) fitsInCluster(pod *scheduling.Pod, p *pool.Pool) bool {
	return c.fitsNewNode(pod, c.nextNodeOf(p).node, c.templates.RepresentativeNodeName(p))
}

// blockingDaemonRequests returns the DaemonSet requests of the pool's next node, if a pod fits only
// beside the fewer DaemonSet pods that the pool's previous node ran. Otherwise it returns nil.
func (c poolCheck) blockingDaemonRequests(p *pool.Pool) corev1.ResourceList {
	next := c.nextNodeOf(p)
	if next == nil {
		return nil
	}
	if node := c.templates.TemplateWithDaemonSetRoom(p, next.daemonRequests); node == nil || !c.wouldFitUnplaceablePod(p, node) {
		return nil
	}
	return next.daemonRequests
}

// wouldFitUnplaceablePod reports whether an unplaceable pod would fit this pool, if its
// next node turned out like the given one.
func (c poolCheck) wouldFitUnplaceablePod(p *pool.Pool, node *corev1.Node) bool {
	empty := scheduling.NewEmptyNode(node, c.snapshot.DaemonPods(node))
	return slices.ContainsFunc(c.unplaceable, func(pod *scheduling.Pod) bool {
		return c.snapshot.CheckEmptyNode(pod, empty) == nil && !c.fitsNextNode(pod, p)
	})
}

func (c poolCheck) fitsSomePool(pod *scheduling.Pod) bool {
	return slices.ContainsFunc(c.upcoming, func(u *upcomingNodes) bool { return c.fitsNextNode(pod, u.pool) }) ||
		slices.ContainsFunc(c.pools.Pools(), func(p *pool.Pool) bool { return c.canGrow(p) && c.fitsNextNode(pod, p) })
}

// canGrow leaves out a pool that the autoscaler has backed off after a failed launch.
func (e *evaluator) canGrow(p *pool.Pool) bool { return p.Target < p.Max && !e.launchesFail(p) }

func (e *evaluator) launchesFail(p *pool.Pool) bool {
	return !p.FailingSince.IsZero() || e.now.Sub(p.FailedAt) < pool.AutoscalerBackoff
}

func (c poolCheck) hasPhase(p *pool.Pool, phase lifecycle.Phase) bool {
	return slices.ContainsFunc(c.poolsAndNodes.MembersOf(p.ID), func(m *lifecycle.Member) bool { return m.Phase == phase })
}

func (c poolCheck) hasSlowNode(p *pool.Pool) bool {
	return slices.ContainsFunc(c.poolsAndNodes.MembersOf(p.ID), func(m *lifecycle.Member) bool { return m.Phase == lifecycle.Starting && m.Slow })
}

func (c poolCheck) fitsNextNode(pod *scheduling.Pod, p *pool.Pool) bool {
	next := c.nextNodeOf(p)
	return next != nil && c.snapshot.CheckEmptyNode(pod, next.empty) == nil
}

// nextNodeOf is nil for a pool with no template.
func (c poolCheck) nextNodeOf(p *pool.Pool) *nextNode {
	if _, done := c.nextNodes[p.ID]; !done {
		c.nextNodes[p.ID] = nil
		if node, err := c.templates.TemplateWithoutAssumptions(p); err == nil {
			daemons := c.snapshot.DaemonPods(node)
			pods := make([]*corev1.Pod, len(daemons))
			for i, daemon := range daemons {
				pods[i] = daemon.Pod
			}
			c.nextNodes[p.ID] = &nextNode{node, cluster.DaemonRequests(pods), scheduling.NewEmptyNode(node, daemons)}
		}
	}
	return c.nextNodes[p.ID]
}

// unschedulableClasses has one pod of each class that the autoscaler would help, the newest first.
func (e *evaluator) unschedulableClasses() []*scheduling.Pod {
	classes := map[uint64]*scheduling.Pod{}
	for pod := range e.snapshot.Pending() {
		if pod.InSchedulingQueue() && isUnschedulable(pod.Pod) && cluster.IsWorkloadPod(pod.Pod) && !cluster.IsExpendable(pod.Pod) {
			classes[pod.Class()] = pod
		}
	}
	pods := slices.SortedFunc(maps.Values(classes), func(a, b *scheduling.Pod) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Class(), b.Class()))
	})
	return pods[:min(len(pods), maxCheckedClasses)]
}
