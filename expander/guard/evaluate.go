package guard

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/plan"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// evaluator computes one verdict from one snapshot, at one time. It changes nothing
// but the snapshot, which is reverted afterwards.
type evaluator struct {
	snapshot         *scheduling.Snapshot
	now              time.Time
	maxHold          time.Duration
	timers           *holdTimers
	pools            *pool.Snapshot
	poolsAndNodes    *lifecycle.Snapshot
	templates        Templates
	startupHistories startupHistories
	upcoming         []*upcomingNodes
	// preferCheapest is set if the guard picks among the options.
	preferCheapest bool
	// instancesGained is how much a pool grew between two times. It is nil unless growth may buy larger nodes.
	instancesGained func(poolID string, from, until time.Time) int
	// desiredPods is how many pods the pending pods' controllers are to have, by UID.
	desiredPods map[types.UID]int

	// requestPods has one entry for each pod of the request.
	requestPods []*pendingPod
	// queue has every pod that needs a place, in the order in which they get one.
	queue []*pendingPod
	// readyNodes are the nodes that take pods and are staying.
	readyNodes []*scheduling.Node
}

// evaluate holds each pod that needs no new node, and plans nodes for the others. recheckedClaims are
// those that looked unbound, and that catchUp has just read from the API server.
func (e *evaluator) evaluate(request Request, recheckedClaims claimSet) verdict {
	timers := e.collectRequestPods(request.Pods)
	e.collectOtherPods()
	e.markIgnoredByAutoscaler()
	for _, p := range e.queue {
		e.holdIfVolumePending(p, recheckedClaims)
	}
	e.placeOnReadyNodes()

	candidates := make([]*candidatePool, len(request.Options))
	for i, option := range request.Options {
		if e.snapshot.ContextDone() {
			return verdict{}
		}
		candidates[i] = e.newCandidatePool(option)
		e.markAwaitingTrialNode(candidates[i])
	}
	v := verdict{holds: make([]hold, len(e.requestPods)), timers: timers}
	v.results, v.choice = e.countNodes(candidates, e.solve(candidates))
	for i, p := range e.requestPods {
		v.holds[i] = cmp.Or(p.hold, p.neverFits)
		if expired := p.timers.setHold(p.hold, e.now); expired != "" {
			v.expired = append(v.expired, expired)
		}
	}
	return v
}

// holdIfVolumePending holds a pod whose volume is being provisioned or bound. Otherwise, a pod
// whose volumes the filters cannot reliably check is never held.
func (e *evaluator) holdIfVolumePending(p *pendingPod, recheckedClaims claimSet) {
	key, filtersCannotCheck := timerKey{reason: VolumePending}, false
	for _, name := range cluster.ClaimNames(p.Pod.Pod) {
		state := e.snapshot.ClaimStateOf(p.Namespace, name)
		trustClaimState := !p.inRequestAndStillPending() || recheckedClaims.Has(types.NamespacedName{Namespace: p.Namespace, Name: name})
		if awaitsVolume(state) && trustClaimState && e.mayHold(p, key, e.maxHold) {
			p.hold = hold{reason: VolumePending, subject: name, expiresAt: p.timers.startOrContinue(key, e.maxHold, e.now)}
			return
		}
		filtersCannotCheck = filtersCannotCheck || state != scheduling.ClaimBound && state != scheduling.ClaimWaitsForConsumer
	}
	p.neverHold = p.neverHold || filtersCannotCheck && p.inRequestAndStillPending()
}

func (e *evaluator) mayHold(p *pendingPod, key timerKey, limit time.Duration) bool {
	return !p.neverHold && !p.timers.expired(key, limit, e.now)
}

var readyNodeTimerKey = timerKey{reason: FitsExistingNode}

func (e *evaluator) placeOnReadyNodes() {
	deleting := e.pools.Deleting()
	for node := range e.snapshot.Nodes() {
		if node.Usable() && !deleting[node.Spec.ProviderID] {
			e.readyNodes = append(e.readyNodes, node)
		}
	}
	nodes := scheduling.NewNodeSet(e.readyNodes...)
	var tried []*pendingPod
	var pods []*scheduling.Pod
	for _, p := range e.queue {
		nominatedNode, nominated := e.snapshot.Node(p.Status.NominatedNodeName)
		switch {
		case nominated && p.hold.reason == "" && e.mayHold(p, readyNodeTimerKey, e.maxHold):
			// The autoscaler listed the pod before the scheduler made room for it by preemption.
			e.snapshot.AssumePod(p.Pod, nominatedNode)
			p.onReadyNode = true
			e.holdForReadyNode(p, nominatedNode)
		case p.hold.reason == VolumePending:
			// The scheduler has already reserved room on the node that its volume is for.
			e.snapshot.Schedule(p.Pod, nodes)
		case !p.timers.expired(readyNodeTimerKey, e.maxHold, e.now):
			tried, pods = append(tried, p), append(pods, p.Pod)
		}
	}
	for i, node := range plan.Place(e.snapshot, pods, nodes) {
		p := tried[i]
		if p.onReadyNode = node != nil; p.onReadyNode && !p.neverHold {
			e.holdForReadyNode(p, node)
		}
	}
	for _, p := range e.queue {
		p.pendingDespiteRoom = p.timers.expired(readyNodeTimerKey, e.maxHold, e.now) && e.snapshot.FindNode(p.Pod, nodes) != nil
	}
}

func (e *evaluator) holdForReadyNode(p *pendingPod, node *scheduling.Node) {
	expiresAt := p.timers.startOrContinue(readyNodeTimerKey, e.maxHold, e.now)
	p.hold = hold{reason: FitsExistingNode, subject: node.Name, providerID: node.Spec.ProviderID, expiresAt: expiresAt}
}

// heldForStartingNodes finds the pods that wait for a starting node. The provider
// shows such a node as upcoming, so the autoscaler never asks about them.
func (e *evaluator) heldForStartingNodes() map[Pod]hold {
	if !slices.ContainsFunc(e.upcoming, func(u *upcomingNodes) bool {
		return slices.ContainsFunc(u.members, func(m *lifecycle.Member) bool { return m.Phase == lifecycle.Starting && m.NoWorkloadPods })
	}) {
		return nil
	}
	e.collectOtherPods()
	e.placeOnReadyNodes()
	e.solve(nil)
	holds := map[Pod]hold{}
	for _, p := range e.queue {
		if p.mayTriggerScaleUp && p.hold.reason == FitsWarmingNode {
			holds[PodOf(p.Pod.Pod)] = p.hold
		}
	}
	return holds
}
