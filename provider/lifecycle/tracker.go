package lifecycle

import (
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// Cluster shows the pools' real nodes. *cluster.Cluster is one.
type Cluster interface {
	Synced() bool
	Node(providerID string) (*corev1.Node, bool)
	PodsOn(nodeName string) []*corev1.Pod
	PendingPods() []*corev1.Pod
	CSIDrivers(nodeName string) []string
}

// Expectation is what is known about how a pool's nodes start.
type Expectation struct {
	// Node is the template of a node that has finished starting.
	Node *corev1.Node
	// StartupTaints are the taints that earlier nodes lost as they started.
	StartupTaints []corev1.Taint
	// StartupTaintsComplete reports that a node was observed through its entire start, so
	// there are no other startup taints.
	StartupTaintsComplete bool
}

// Tracker keeps the members' histories. It is not safe for concurrent use.
type Tracker struct {
	cluster       Cluster
	expectationOf func(*pool.Pool) Expectation

	last *Snapshot
	// syncedAt is when the cluster's caches were first synced, or zero.
	syncedAt time.Time
}

// NewTracker returns a Tracker that has seen nothing yet.
func NewTracker(cluster Cluster, expect func(*pool.Pool) Expectation) *Tracker {
	return &Tracker{cluster: cluster, expectationOf: expect, last: &Snapshot{}}
}

// Observe updates every member from the current state of the cluster.
func (t *Tracker) Observe(pools *pool.Snapshot, now time.Time) *Snapshot {
	// A node may seem to lack things while the caches are filling, so the history recorded
	// until then is discarded.
	wasUnsynced := t.syncedAt.IsZero()
	if wasUnsynced && t.cluster.Synced() {
		t.syncedAt = now
	}
	pendingConstraints := sync.OnceValue(func() podConstraints { return constraintsOf(t.cluster.PendingPods()) })
	next := &Snapshot{Pools: pools, members: make(map[string][]*Member, len(pools.Pools()))}
	for _, p := range pools.Pools() {
		last, tracked := t.last.members[p.ID]
		if tracked && !wasUnsynced && t.unchanged(p, last) {
			next.members[p.ID] = last
			continue
		}
		o := &observer{
			cluster: t.cluster, now: now, syncedAt: t.syncedAt, warmUp: WarmUp(p), firstObservation: !tracked, pendingConstraints: pendingConstraints,
			expected:           sync.OnceValue(func() Expectation { return t.expectationOf(p) }),
			expectedCSIDrivers: sync.OnceValue(func() []string { return t.expectedCSIDrivers(last) }),
		}
		next.members[p.ID] = o.observeAll(p.Instances, last, wasUnsynced)
	}
	t.last = next
	return next
}

// StopWaitingForSlowNodes brings the deadline of a pool's slow nodes forward to now.
func (t *Tracker) StopWaitingForSlowNodes(poolID string) {
	members := slices.Clone(t.last.members[poolID])
	for i, m := range members {
		if m.Phase == Starting && m.Slow {
			members[i] = new(*m)
			members[i].MissedDeadline = true
		}
	}
	t.last = t.last.with(poolID, members)
}

// unchanged reports whether a pool's members need no update. Skipping such pools saves
// most of the work in a large cluster.
func (t *Tracker) unchanged(p *pool.Pool, members []*Member) bool {
	last, _ := t.last.Pools.Get(p.ID)
	return last == p && !slices.ContainsFunc(members, func(m *Member) bool {
		node, _ := t.cluster.Node(m.ID)
		return !m.unchanged(node)
	})
}

func (m *Member) unchanged(node *corev1.Node) bool {
	return node == m.Node && m.PastWarmUp && !m.StartedAt.IsZero()
}

// expectedCSIDrivers names the CSI drivers of the pool's newest Ready node.
func (t *Tracker) expectedCSIDrivers(members []*Member) []string {
	newest := NewestReady(members, func(*Member) bool { return true })
	if newest == nil {
		return nil
	}
	return t.cluster.CSIDrivers(newest.Node.Name)
}

// observer holds the inputs for one update of one pool.
type observer struct {
	cluster          Cluster
	now, syncedAt    time.Time
	warmUp           time.Duration
	firstObservation bool

	pendingConstraints func() podConstraints
	expected           func() Expectation
	expectedCSIDrivers func() []string
}

func (o *observer) observeAll(instances []cloud.Instance, last []*Member, resetHistory bool) []*Member {
	known := make(map[string]*Member, len(last))
	for _, m := range last {
		known[m.ID] = m
	}
	members := make([]*Member, 0, len(instances))
	for _, instance := range instances {
		if instance.State == cloud.Standby {
			continue
		}
		node, _ := o.cluster.Node(instance.ID)
		m := known[instance.ID]
		switch {
		case m == nil || m.replacedBy(instance, node):
			m = &Member{}
		case resetHistory:
			m = &Member{OrderedAt: m.OrderedAt}
		}
		if m.Instance != instance || !m.unchanged(node) {
			m = o.observe(*m, instance, node)
		}
		members = append(members, m)
	}
	return members
}

// replacedBy reports whether a different instance now has the member's ID. A GCE MIG
// recreates a lost instance under its old name.
func (m *Member) replacedBy(instance cloud.Instance, node *corev1.Node) bool {
	return instance.Created.After(m.Created) || m.HasRegistered() && node != nil && node.UID != m.Initial.UID
}
