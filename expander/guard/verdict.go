package guard

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Request is what the autoscaler is about to choose from.
type Request struct {
	// Pods holds each pod once, however many options carry it.
	Pods    []Pod
	Options []Option
}

// Option is one way to grow the cluster.
type Option struct {
	Pool  string
	Nodes int
	// Pods are those that it is meant for, as indexes into the request's.
	Pods []int
	// Template is the autoscaler's idea of a new node of the pool, or nil.
	Template *corev1.Node
}

// Reason is why a pod needs no new node.
type Reason string

// The reasons.
const (
	Gone             Reason = "Gone"
	FitsExistingNode Reason = "FitsExistingNode"
	VolumePending    Reason = "VolumePending"
	FitsWarmingNode  Reason = "FitsWarmingNode"
	FitsComingNode   Reason = "FitsComingNode"
	AwaitingProbe    Reason = "AwaitingProbe"
	// NeverFits concerns one pool only: a node from another may well help.
	NeverFits Reason = "NeverFits"
)

var reasons = []Reason{Gone, FitsExistingNode, VolumePending, FitsWarmingNode, FitsComingNode, AwaitingProbe, NeverFits}

// hold is the finding that a pod needs no new node. The zero value is none.
type hold struct {
	reason Reason
	// subject is the node or claim that the pod waits for, or for NeverFits the
	// scheduler's objection.
	subject string
	pool    string
	// instance is the provider ID of the node that is counted on.
	instance string
	// until is when the hold ends at the latest. It is zero for plain facts.
	until time.Time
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
		return fmt.Sprintf("it may be too large for pool %s, and a first node is on its way to find out", h.pool)
	case NeverFits:
		return fmt.Sprintf("it would not fit a real node of pool %s: %s", h.pool, h.subject)
	case Gone:
	}
	return "it is no longer pending"
}

// verdict is the guard's answer to one request.
type verdict struct {
	// rulings match the request's options, and holds its pods.
	rulings []ruling
	holds   []hold
	// expired has the reason of each hold that ran out since the last verdict.
	expired []Reason
}

// ruling is how many of an option's nodes are needed.
type ruling struct {
	Option
	needed int
	// spread is set if it matters to the needy pods which pool gets a node.
	spread bool
}

func (r ruling) vetoed() bool { return r.needed == 0 && r.Nodes > 0 }

// outcome sums a verdict up for logs and metrics.
type outcome string

const (
	allow outcome = "allow"
	trim  outcome = "trim"
	veto  outcome = "veto"
)

func (v verdict) outcome() outcome {
	vetoed, cut := 0, 0
	for _, r := range v.rulings {
		if r.vetoed() {
			vetoed++
		}
		if r.needed < r.Nodes {
			cut++
		}
	}
	switch {
	case cut == 0:
		return allow
	case vetoed == len(v.rulings):
		return veto
	}
	return trim
}
