package guard

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/scheduling"
)

// pendingPod is a pod that needs a place, and what one evaluation has found about it.
type pendingPod struct {
	// Pod is nil for a pod of the request that is not pending in the snapshot.
	*scheduling.Pod
	// timers is set only for the request's pods that are still pending in the snapshot.
	timers *podTimers
	// mayTriggerScaleUp is set if the pod is a reason to add a node when it finds no room.
	mayTriggerScaleUp bool
	// neverHold is set if the pod may cause a scale-up even when the guard finds room for it.
	neverHold bool
	// hasUnknownRules is set if the filters here do not decide where it goes.
	hasUnknownRules bool

	// ignoredByAutoscaler is set if the autoscaler has seen the pod and asks for no node for it.
	ignoredByAutoscaler bool

	onReadyNode bool
	// pendingDespiteRoom is set if a ready node has room, but the scheduler has left the pod
	// pending for longer than maxHold.
	pendingDespiteRoom bool
	// trialNodePool is the pool whose trial node the pod waits for, or nil. That node is already on its way.
	trialNodePool *candidatePool
	hold          hold
	// neverFits names the first pool that the autoscaler proposed for the pod in vain.
	neverFits hold
}

func (p *pendingPod) inRequestAndStillPending() bool { return p.timers != nil }

func (p *pendingPod) needsNode() bool { return p.mayTriggerScaleUp && p.hold.reason == "" }

// hasNonHostnameTopologyRule reports whether the pod has a required spread or affinity over zones,
// or over any other topology key but the hostname.
func (p *pendingPod) hasNonHostnameTopologyRule() bool {
	return slices.ContainsFunc(p.TopologyKeys(), func(key string) bool { return key != corev1.LabelHostname })
}

// hasUnknownNeed reports that the guard cannot tell how much room the pod needs.
func (p *pendingPod) hasUnknownNeed() bool {
	return p.needsNode() && (p.Pod == nil || p.hasUnknownRules)
}

// collectRequestPods looks the request's pods up, and returns copies of their timers.
func (e *evaluator) collectRequestPods(pods []Pod) []timerUpdate {
	byPod := make(map[*scheduling.Pod]*pendingPod, len(pods))
	var found []*scheduling.Pod
	for _, pod := range pods {
		p := e.lookUp(pod)
		if same := byPod[p.Pod]; same != nil {
			p = same
		} else if p.Pod != nil {
			byPod[p.Pod], found, e.queue = p, append(found, p.Pod), append(e.queue, p)
		}
		e.requestPods = append(e.requestPods, p)
	}
	updates := e.timers.copyFor(found)
	for i, pod := range found {
		byPod[pod].timers = updates[i].timers
	}
	return updates
}

// lookUp finds a pod of the request in the snapshot, which has caught up with the request.
func (e *evaluator) lookUp(requestPod Pod) *pendingPod {
	if requestPod.synthetic {
		return &pendingPod{mayTriggerScaleUp: true}
	}
	if pod, pending := e.snapshot.PendingPod(requestPod.Namespace, requestPod.Name); pending && pod.UID == requestPod.UID && pod.DeletionTimestamp == nil {
		unknownRules := hasUnknownRules(pod.Pod)
		return &pendingPod{Pod: pod, mayTriggerScaleUp: true, hasUnknownRules: unknownRules, neverHold: unknownRules || cluster.OptsOutOfGuard(pod.Pod)}
	}
	if pod, bound := e.snapshot.BoundPod(requestPod.Namespace, requestPod.Name); bound && pod.UID == requestPod.UID {
		if node, exists := e.snapshot.Node(pod.Spec.NodeName); !exists || cluster.IsBeingRemoved(node.Node) {
			return &pendingPod{mayTriggerScaleUp: true}
		}
	}
	return &pendingPod{hold: hold{reason: Gone}}
}

// collectOtherPods adds the pods that compete with the request's for room. The
// autoscaler leaves a pod out of its request once it has found room for it
// (filterOutSchedulablePodListProcessor), so that room must not be given out twice.
func (e *evaluator) collectOtherPods() {
	queued := make(map[*scheduling.Pod]bool, len(e.queue))
	for _, p := range e.queue {
		queued[p.Pod] = true
	}
	for pod := range e.snapshot.Pending() {
		if !queued[pod] && pod.InSchedulingQueue() && !e.placeIfNominatedOrDaemon(pod) {
			e.queue = append(e.queue, &pendingPod{Pod: pod, mayTriggerScaleUp: isUnschedulable(pod.Pod) && !cluster.IsExpendable(pod.Pod)})
		}
	}
	e.collectPodsOfDrainingNodes()

	slices.SortFunc(e.queue, func(a, b *pendingPod) int {
		if byPriority := cmp.Compare(b.Priority(), a.Priority()); byPriority != 0 {
			return byPriority
		}
		// The autoscaler has already given room to the pods that it left out, so those come first.
		if a.inRequestAndStillPending() != b.inRequestAndStillPending() {
			if b.inRequestAndStillPending() {
				return -1
			}
			return 1
		}
		return scheduling.LargestFirst(a.Pod, b.Pod)
	})
}

// markIgnoredByAutoscaler marks the unschedulable pods that the autoscaler has left out of its request on
// purpose, so that no new node is planned for them. It may know of a delay or a rule that the
// guard does not.
//
// Two kinds of pod are missing for other reasons, and are not marked:
//   - one of the same class as a pod in the request, since the autoscaler leaves out some
//     replicas of a spread;
//   - one under youngPodAge old, which the autoscaler may not have seen yet, unless it has unknown rules.
func (e *evaluator) markIgnoredByAutoscaler() {
	classInRequest := map[uint64]bool{}
	for _, p := range e.queue {
		classInRequest[p.Class()] = classInRequest[p.Class()] || p.inRequestAndStillPending()
	}
	for _, p := range e.queue {
		p.ignoredByAutoscaler = p.mayTriggerScaleUp && !classInRequest[p.Class()] && (e.now.Sub(p.CreationTimestamp.Time) > youngPodAge || hasUnknownRules(p.Pod.Pod))
	}
}

// placeIfNominatedOrDaemon handles a nominated pod or a DaemonSet pod, and reports whether it is one.
func (e *evaluator) placeIfNominatedOrDaemon(pod *scheduling.Pod) bool {
	if node, nominated := e.snapshot.Node(pod.Status.NominatedNodeName); nominated {
		e.snapshot.AssumePod(pod, node)
		return true
	}
	if cluster.DaemonSetOf(pod.Pod) == "" {
		return false
	}
	name, _ := daemonutil.GetTargetNodeName(pod.Pod)
	if node, exists := e.snapshot.Node(name); exists {
		e.snapshot.Schedule(pod, scheduling.NewNodeSet(node))
	}
	return true
}

// collectPodsOfDrainingNodes adds the pods that will be recreated when the draining nodes' pods are evicted.
func (e *evaluator) collectPodsOfDrainingNodes() {
	for node := range e.snapshot.Nodes() {
		if node.Usable() || !cluster.IsBeingRemoved(node.Node) {
			continue
		}
		for _, pod := range e.snapshot.RemoveWorkload(node) {
			if pod.DeletionTimestamp == nil {
				e.queue = append(e.queue, &pendingPod{Pod: scheduling.NewPod(pod)})
			}
		}
	}
}
