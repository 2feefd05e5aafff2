package guard

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// evaluator computes one verdict from one snapshot, at one time. It changes nothing
// but the snapshot, which is reverted afterwards.
type evaluator struct {
	snapshot  *scheduling.Snapshot
	now       time.Time
	maxHold   time.Duration
	timers    *holdTimers
	pools     *pool.Snapshot
	nodes     *lifecycle.Snapshot
	templates Templates
	progress  progressByPool
	upcoming  []*upcomingNodes

	// requested has one entry for each pod of the request.
	requested []*pendingPod
	// queue has every pod that needs a place, in the order in which they get one.
	queue []*pendingPod
}

// evaluate holds each pod that needs no new node, and counts the nodes that the others need.
func (e *evaluator) evaluate(request Request, unbound claimSet) verdict {
	timers := e.collectRequested(request.Pods)
	e.collectOthers()
	for _, p := range e.queue {
		e.checkClaims(p, unbound)
	}
	e.placeOnReadyNodes()
	e.placeOnUpcomingNodes()

	candidates := make([]*candidate, len(request.Options))
	for i, option := range request.Options {
		if e.snapshot.Expired() {
			return verdict{}
		}
		candidates[i] = e.newCandidate(option)
		e.holdForProbe(candidates[i])
	}
	v := verdict{results: e.countNodes(candidates), holds: make([]hold, len(e.requested)), timers: timers}
	for i, p := range e.requested {
		v.holds[i] = cmp.Or(p.hold, p.neverFits)
		if expired := p.timers.setHold(p.hold, e.now); expired != "" {
			v.expired = append(v.expired, expired)
		}
	}
	return v
}

// checkClaims holds a pod whose volume is being provisioned or bound. A pod whose
// volumes the filters cannot reliably check is never held.
func (e *evaluator) checkClaims(p *pendingPod, unbound claimSet) {
	key, unreliable := timerKey{reason: VolumePending}, false
	for _, name := range cluster.ClaimNames(p.Pod.Pod) {
		state := e.snapshot.Claim(p.Namespace, name)
		confirmed := !p.requested() || unbound.Has(types.NamespacedName{Namespace: p.Namespace, Name: name})
		if awaitsVolume(state) && confirmed && e.mayHold(p, key, e.maxHold) {
			p.hold = hold{reason: VolumePending, subject: name, until: p.timers.run(key, e.maxHold, e.now)}
			return
		}
		unreliable = unreliable || state != scheduling.ClaimBound && state != scheduling.ClaimWaitsForConsumer
	}
	p.neverHold = p.neverHold || unreliable && p.requested()
}

func (e *evaluator) mayHold(p *pendingPod, key timerKey, limit time.Duration) bool {
	return !p.neverHold && !p.timers.expired(key, limit, e.now)
}

// readyNodes are those that take pods and are staying.
func (e *evaluator) readyNodes() *scheduling.NodeSet {
	deleting := e.pools.Deleting()
	nodes := scheduling.NewNodeSet()
	for node := range e.snapshot.Nodes() {
		if node.Usable() && !deleting[node.Spec.ProviderID] {
			nodes.Add(node)
		}
	}
	return nodes
}

func (e *evaluator) placeOnReadyNodes() {
	nodes := e.readyNodes()
	// The scheduler has already reserved room on the node that a volume is being provisioned for.
	for _, p := range e.queue {
		if p.hold.reason == VolumePending {
			e.snapshot.Schedule(p.Pod, nodes)
		}
	}
	key := timerKey{reason: FitsExistingNode}
	for _, p := range e.queue {
		if p.hold.reason == VolumePending {
			continue
		}
		if p.timers.expired(key, e.maxHold, e.now) {
			p.leftPending = e.snapshot.FindNode(p.Pod, nodes) != nil
			continue
		}
		node := e.snapshot.Schedule(p.Pod, nodes)
		if p.onReadyNode = node != nil; p.onReadyNode && !p.neverHold {
			p.hold = hold{reason: FitsExistingNode, subject: node.Name, instance: node.Spec.ProviderID, until: p.timers.run(key, e.maxHold, e.now)}
		}
	}
}

func (e *evaluator) placeOnUpcomingNodes() {
	unplaced := slices.DeleteFunc(slices.Clone(e.queue), func(p *pendingPod) bool { return p.onReadyNode || p.hold.reason != "" })
	if !slices.ContainsFunc(unplaced, (*pendingPod).needsNode) {
		return
	}
	sets := e.addUpcomingNodes()
	for _, p := range unplaced {
		for _, set := range sets {
			// A pod that the scheduler keeps off ready nodes will do no better on starting ones.
			if p.leftPending && set.reason == FitsWarmingNode || p.timers.expired(set.timerKey(), set.warmUp, e.now) {
				continue
			}
			if node := e.snapshot.Schedule(p.Pod, set.nodes); node != nil {
				if !p.neverHold {
					p.hold = set.holdFor(node, p.timers.run(set.timerKey(), set.warmUp, e.now))
				}
				break
			}
		}
	}
}

// heldForStartingNodes finds the pods that wait for a starting node. The provider
// shows such a node as upcoming, so the autoscaler never asks about them.
func (e *evaluator) heldForStartingNodes() map[Pod]hold {
	if !slices.ContainsFunc(e.upcoming, func(u *upcomingNodes) bool {
		return slices.ContainsFunc(u.members, func(m *lifecycle.Member) bool { return m.Phase == lifecycle.Starting && m.Idle })
	}) {
		return nil
	}
	e.collectOthers()
	e.placeOnReadyNodes()
	e.placeOnUpcomingNodes()
	holds := map[Pod]hold{}
	for _, p := range e.queue {
		if p.triggersScaleUp && p.hold.reason == FitsWarmingNode {
			holds[PodOf(p.Pod.Pod)] = p.hold
		}
	}
	return holds
}
