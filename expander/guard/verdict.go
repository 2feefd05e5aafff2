package guard

import (
	"fmt"
	"slices"
	"time"
)

// Reason is why no node is added for a pod.
type Reason string

// The reasons. Their values appear in the pods' Events and in metrics, so they never change.
const (
	// Gone is a pod that has been scheduled or deleted since the autoscaler listed it.
	Gone             Reason = "Gone"
	FitsExistingNode Reason = "FitsExistingNode"
	VolumePending    Reason = "VolumePending"
	// FitsWarmingNode is a pod that waits for a node in the phase lifecycle.Starting.
	FitsWarmingNode Reason = "FitsWarmingNode"
	// FitsComingNode is a pod that waits for a node in the phase lifecycle.Unregistered.
	FitsComingNode Reason = "FitsComingNode"
	// AwaitingProbe is a pod that waits for a trial node. It has nothing to do with a container's probes.
	AwaitingProbe Reason = "AwaitingProbe"
	// NeverFits concerns one pool only: a node from another may well help.
	NeverFits Reason = "NeverFits"
)

var reasons = []Reason{Gone, FitsExistingNode, VolumePending, FitsWarmingNode, FitsComingNode, AwaitingProbe, NeverFits}

// hold is why a pod must cause no scale-up for now. The zero value is none.
//
// Gone and NeverFits are reported like holds, and so have this type too, but make no pod wait and have
// no timer. A Gone pod is no longer pending, and NeverFits rules out only one pool.
type hold struct {
	reason Reason
	// subject is the node or claim that the pod waits for. For NeverFits it is the
	// scheduler's reason for rejecting the pool's node.
	subject string
	pool    string
	// providerID is that of the node that the pod is expected on.
	providerID string
	// expiresAt is when the hold expires. It is zero for Gone and NeverFits.
	expiresAt time.Time
}

func (h hold) String() string {
	switch h.reason {
	case FitsExistingNode:
		return "it fits node " + h.subject
	case VolumePending:
		return fmt.Sprintf("it waits for the volume of claim %s, which no new node can supply", h.subject)
	case FitsWarmingNode:
		return fmt.Sprintf("it will fit node %s of pool %s once that has finished starting", h.subject, h.pool)
	case FitsComingNode:
		return fmt.Sprintf("it will fit a node that pool %s has already ordered", h.pool)
	case AwaitingProbe:
		return fmt.Sprintf("it may not fit the nodes of pool %s, and a trial node is on its way to find out", h.pool)
	case NeverFits:
		return fmt.Sprintf("it would not fit a real node of pool %s: %s", h.pool, h.subject)
	case Gone:
	}
	return "it is no longer pending"
}

// verdict is the guard's answer to one request, with a result for each of its options.
type verdict struct {
	// results[i] is for Request.Options[i], and holds[i] is for Request.Pods[i].
	results []optionResult
	holds   []hold
	// choice is nil unless the guard has picked one option.
	choice *choice
	// expired has the reason of each hold that has expired since the last verdict.
	expired []Reason
	// timers are committed only if the verdict is finished in time.
	timers []timerUpdate
}

// optionResult is how many of an option's nodes are needed. Unless the option is passed over,
// zero is a veto, and any other number below the option's own is a trim.
type optionResult struct {
	Option
	neededNodes int
	// zones has the zone that each needed node should be in. An empty one is any zone.
	zones []string
	// capAtNeededNodes limits the pool's increase to neededNodes. It is set if a pod has a required spread or
	// affinity over a key other than the hostname, usually the zone. A node of one pool then cannot
	// stand in for a node of another, unless canReplaceChosen is set.
	capAtNeededNodes bool
	// zeroOrMax is set if the pool gets all the requested nodes or none.
	zeroOrMax bool
	// passedOver is set if the guard has picked another option.
	passedOver bool
	// canReplaceChosen is set if a pool that is passed over suits the same pods. The autoscaler's
	// balancing may then give it some of the picked option's nodes, even if the plan needs none of its own.
	canReplaceChosen bool
}

// unneeded reports whether none of the option's nodes is needed. Unless it is passed over, that is a veto.
func (r optionResult) unneeded() bool { return r.neededNodes == 0 && r.RequestedNodes > 0 }

// inReply reports whether the option is left for the autoscaler to pick, trimmed or not.
func (r optionResult) inReply() bool { return !r.unneeded() && !r.passedOver }

// mustNotGrow reports whether the pool gets no node even if the autoscaler's balancing assigns it some.
func (r optionResult) mustNotGrow() bool { return r.unneeded() && !r.canReplaceChosen }

// outcome sums a verdict up for logs and metrics.
type outcome string

const (
	allow outcome = "allow"
	trim  outcome = "trim"
	veto  outcome = "veto"
)

func (v verdict) outcome() outcome {
	result := allow
	if len(v.results) > 0 && !slices.ContainsFunc(v.results, optionResult.inReply) {
		return veto
	}
	for _, r := range v.results {
		if r.neededNodes < r.RequestedNodes && r.inReply() {
			result = trim
		}
	}
	return result
}
