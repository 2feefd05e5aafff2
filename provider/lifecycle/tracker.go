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

// Expectation is what is known of how a pool's nodes come up.
type Expectation struct {
	// Node is one that has finished starting.
	Node *corev1.Node
	// StartupTaints are those that earlier nodes lost as they started.
	StartupTaints []corev1.Taint
	// Complete reports that a whole start has been seen, so that they have no others.
	Complete bool
}

// Tracker keeps the members' histories. It is not safe for concurrent use.
type Tracker struct {
	cluster Cluster
	expect  func(*pool.Pool) Expectation

	last *Snapshot
	// since is when the whole cluster was first in view, or zero.
	since time.Time
}

// NewTracker returns a Tracker that has seen nothing yet.
func NewTracker(cluster Cluster, expect func(*pool.Pool) Expectation) *Tracker {
	return &Tracker{cluster: cluster, expect: expect, last: &Snapshot{}}
}

// Observe moves every member on to what the cluster shows now.
func (t *Tracker) Observe(pools *pool.Snapshot, now time.Time) *Snapshot {
	// What a node lacks in a partial view is no history of it.
	partial := t.since.IsZero()
	if partial && t.cluster.Synced() {
		t.since = now
	}
	demand := sync.OnceValue(func() demand { return demandOf(t.cluster.PendingPods()) })
	next := &Snapshot{Pools: pools, members: make(map[string][]*Member, len(pools.Pools()))}
	for _, p := range pools.Pools() {
		last, followed := t.last.members[p.ID]
		if followed && !partial && t.atRest(p, last) {
			next.members[p.ID] = last
			continue
		}
		o := &observer{
			cluster: t.cluster, now: now, since: t.since, warmUp: WarmUp(p), firstLook: !followed, demand: demand,
			expected: sync.OnceValue(func() Expectation { return t.expect(p) }),
			drivers:  sync.OnceValue(func() []string { return t.driversOf(last) }),
		}
		next.members[p.ID] = o.observeAll(p.Instances, last, partial)
	}
	t.last = next
	return next
}

// ExpireSlowNodes brings the deadline of a pool's slow nodes forward to now.
func (t *Tracker) ExpireSlowNodes(poolID string) {
	members := slices.Clone(t.last.members[poolID])
	for i, m := range members {
		if m.Phase == Starting && m.Slow {
			members[i] = new(*m)
			members[i].Failed = true
		}
	}
	t.last = t.last.with(poolID, members)
}

// atRest spares a large cluster most of the work, most of the time.
func (t *Tracker) atRest(p *pool.Pool, members []*Member) bool {
	last, _ := t.last.Pools.Get(p.ID)
	return last == p && !slices.ContainsFunc(members, func(m *Member) bool {
		node, _ := t.cluster.Node(m.ID)
		return !m.atRest(node)
	})
}

func (m *Member) atRest(node *corev1.Node) bool {
	return node == m.Node && m.Mature && !m.StartedAt.IsZero()
}

// driversOf names the CSI drivers of the newest node that has finished starting.
func (t *Tracker) driversOf(members []*Member) []string {
	newest := NewestReady(members, func(*Member) bool { return true })
	if newest == nil {
		return nil
	}
	return t.cluster.CSIDrivers(newest.Node.Name)
}

// observer takes one look at one pool.
type observer struct {
	cluster    Cluster
	now, since time.Time
	warmUp     time.Duration
	firstLook  bool

	demand   func() demand
	expected func() Expectation
	drivers  func() []string
}

func (o *observer) observeAll(instances []cloud.Instance, last []*Member, forget bool) []*Member {
	known := make(map[string]*Member, len(last))
	for _, m := range last {
		known[m.ID] = m
	}
	members := make([]*Member, 0, len(instances))
	for _, instance := range instances {
		if instance.State == cloud.Parked {
			continue
		}
		node, _ := o.cluster.Node(instance.ID)
		m := known[instance.ID]
		switch {
		case m == nil || m.replacedBy(instance, node):
			m = &Member{}
		case forget:
			m = &Member{OrderedAt: m.OrderedAt}
		}
		if m.Instance != instance || !m.atRest(node) {
			m = o.observe(*m, instance, node)
		}
		members = append(members, m)
	}
	return members
}

// replacedBy reports another life under the same ID: GCE recreates a lost machine
// under its old name.
func (m *Member) replacedBy(instance cloud.Instance, node *corev1.Node) bool {
	return instance.Created.After(m.Created) || m.Initial != nil && node != nil && node.UID != m.Initial.UID
}
