// Package lifecycle follows each instance of a pool from its order to its end.
// It is the one place that says whether a node has finished starting.
//
//	Ordered ─→ Starting ─→ Ready ⇄ Impaired
//	   └──────────┴─ deadline ───────┘
//
// A node in any phase may turn Leaving. None is Starting a second time.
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

// Phase is where an instance stands in its life.
type Phase string

// The phases.
const (
	// Ordered has no Node yet.
	Ordered Phase = "ordered"
	// Starting has a Node that has yet to turn Ready, to lose a startup taint, or
	// to gain a device, a CSI driver or a label that a pending pod selects.
	Starting Phase = "starting"
	// Ready has finished starting, and takes the pods that it took then.
	Ready Phase = "ready"
	// Impaired missed its deadline, or has since turned unready or gained a taint.
	Impaired Phase = "impaired"
	// Leaving is cordoned, being drained or being deleted.
	Leaving Phase = "leaving"
)

// Member is an instance of a pool, or a placeholder for one, with its history.
type Member struct {
	cloud.Instance
	Phase Phase
	// Node is nil unless the instance has one.
	Node *corev1.Node

	// OrderedAt is zero if nothing tells the instance's age.
	OrderedAt time.Time
	// StartedAt is when the node was first seen to have finished starting, or zero.
	StartedAt time.Time
	// Failed is set for good if its deadline passed before that.
	Failed bool
	// Slow is set for good if it was still starting when the autoscaler alone
	// would have given up on it.
	Slow bool
	// Idle reports that a node that has not finished starting runs no workload.
	Idle bool

	// Initial is the node as it came up: with the labels and resources that it
	// had at the end of its warm-up, and none of the taints that it gained later.
	// It is nil until there is a Node.
	Initial *corev1.Node
	// SeenYoung reports that Initial dates from the node's warm-up. If not, it is
	// a later state, less what evidently came later.
	SeenYoung bool
	// SeenJoining reports that the node registered while it was being followed.
	SeenJoining bool
	// Mature is set once the warm-up is over, and Initial with it.
	Mature bool
	// StartupTaints are those of Initial that the node must lose to finish starting.
	StartupTaints []corev1.Taint
	// StuckTaints are those that it still had when it failed.
	StuckTaints []corev1.Taint
	// LateTaints are those that it gained once Ready, but before it ever took pods.
	// One node cannot tell whether they are its pool's, or a stroke of bad luck.
	LateTaints []corev1.Taint
	// LiftedTaints are those that it has lost while starting.
	LiftedTaints []corev1.Taint

	// readyAt is when the node was first seen with its Ready condition.
	readyAt time.Time
	// schedulable is set for good once it has been Ready with no startup taint.
	schedulable bool
}

// Upcoming reports whether the instance is still expected to become usable.
func (m *Member) Upcoming() bool { return m.Phase == Ordered || m.Phase == Starting }

// PermanentTaints are those that a node came up with, and is not expected to lose.
func (m *Member) PermanentTaints() []corev1.Taint {
	if m.Initial == nil {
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

// Of lists a pool's members. A member's pointer changes only when it or its Node may have.
func (s *Snapshot) Of(poolID string) []*Member { return s.members[poolID] }

func (s *Snapshot) with(poolID string, members []*Member) *Snapshot {
	next := &Snapshot{Pools: s.Pools, members: maps.Clone(s.members)}
	next.members[poolID] = members
	return next
}
