// Package lifecycle follows each instance of a pool from its order to its deletion.
// It is the only place that decides whether a node has finished starting.
//
//	Unregistered ─→ Starting ─→ Ready ⇄ Impaired
//	     └─────────────┴─ deadline ───────┘
//
// A node in any phase may become Leaving. A node is never Starting a second time.
package lifecycle

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// Phase is a step in the life cycle of an instance.
type Phase string

// The phases.
const (
	// Unregistered means that the pool's target includes the instance, but it has no Node yet. It
	// may be an order, or may have launched. The status publishes the value, so it must not change.
	Unregistered Phase = "ordered"
	// Starting means that the Node has yet to become Ready, lose a startup taint, or gain
	// a device, a CSI driver or a label that a pending pod selects.
	Starting Phase = "starting"
	// Ready means that the node has finished starting and is still as usable as it was then.
	Ready Phase = "ready"
	// Impaired means that the node missed its deadline, or has since become unready or gained a taint.
	Impaired Phase = "impaired"
	// Leaving means that the node is cordoned, being drained or being deleted.
	Leaving Phase = "leaving"
)

// Member is an instance of a pool, or a placeholder for one, with its history.
type Member struct {
	cloud.Instance
	Phase Phase
	// Node is nil unless the instance has one.
	Node *corev1.Node

	// OrderedAt is zero if the instance's age is unknown.
	OrderedAt time.Time
	// StartedAt is when the node was first seen to have finished starting, or to have broken while
	// starting. It is zero until then.
	StartedAt time.Time
	// BrokeWhileStarting is set if the node turned unready or gained a taint before it had finished
	// starting. It is never cleared.
	BrokeWhileStarting bool
	// MissedDeadline is set if the Node was still starting at its deadline: warmUp after OrderedAt,
	// or sooner by StopWaitingForSlowNodes. It is never cleared.
	MissedDeadline bool
	// Slow is set if the node was still starting when the autoscaler alone would have
	// given up on it. It is never cleared.
	Slow bool
	// NoWorkloadPods reports that the node runs no workload pod. It is updated only until StartedAt.
	NoWorkloadPods bool

	// Initial is the node as it started: it has none of the taints that were added later, and its
	// labels and resources are no longer updated once the node has started and is PastWarmUp. It is
	// nil until there is a Node.
	Initial *corev1.Node
	// SeenDuringWarmUp reports that Initial was recorded before the node was PastWarmUp.
	// Otherwise Initial is a later state, without the taints that were evidently added later.
	SeenDuringWarmUp bool
	// SeenRegistering reports that the Tracker was already running when the node registered.
	SeenRegistering bool
	// PastWarmUp is set once the pool's warmUp has passed since the Node registered. That is later
	// than the deadline, which counts from OrderedAt.
	PastWarmUp bool
	// StartupTaints are the taints of Initial that the node must lose to finish starting.
	StartupTaints []corev1.Taint
	// StuckTaints are the startup taints that the node still had when it missed its deadline.
	StuckTaints []corev1.Taint
	// TaintsGainedWhileStarting were added after the node became Ready, but before it was ever
	// schedulable. One node is not enough to tell whether every node of the pool gets them.
	TaintsGainedWhileStarting []corev1.Taint
	// RemovedTaints are the taints that the node lost while starting.
	RemovedTaints []corev1.Taint

	// readyAt is when the node turned Ready, or zero if it was never seen so. It comes from the Node,
	// so that a restart or a failover does not begin the wait for a slow node again.
	readyAt time.Time
	// wasSchedulable is set once the node has been Ready with no startup taint. It is never cleared.
	wasSchedulable bool
}

// Upcoming reports whether the instance is still expected to become usable.
func (m *Member) Upcoming() bool { return m.Phase == Unregistered || m.Phase == Starting }

// HasRegistered reports whether the instance has had a Node, which may have been deleted since.
func (m *Member) HasRegistered() bool { return m.Initial != nil }

// PermanentTaints returns the taints that the node started with and is not expected to lose.
func (m *Member) PermanentTaints() []corev1.Taint {
	if !m.HasRegistered() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(m.Initial.Spec.Taints), func(taint corev1.Taint) bool { return cluster.HasTaint(m.StartupTaints, taint) })
}

// NewestReady returns the Ready member that was ordered last among those that
// match, or nil if there is none.
func NewestReady(members []*Member, matches func(*Member) bool) *Member {
	var newest *Member
	for _, m := range members {
		if m.Phase == Ready && (newest == nil || !m.OrderedAt.Before(newest.OrderedAt)) && matches(m) {
			newest = m
		}
	}
	return newest
}

// Snapshot is every pool's members at one moment. It is immutable.
type Snapshot struct {
	// Pools are those that the members were taken from.
	Pools   *pool.Snapshot
	members map[string][]*Member
}

// MembersOf lists a pool's members. A member keeps its pointer from one snapshot to the next
// unless it or its Node may have changed.
func (s *Snapshot) MembersOf(poolID string) []*Member { return s.members[poolID] }

func (s *Snapshot) with(poolID string, members []*Member) *Snapshot {
	next := &Snapshot{Pools: s.Pools, members: maps.Clone(s.members)}
	next.members[poolID] = members
	return next
}
