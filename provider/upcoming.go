package provider

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// The autoscaler's defaults.
const (
	// startupTime is how long it takes an unready node for booting.
	startupTime = 15 * time.Minute
	// defaultProvisionTime is how long it waits for an order before it undoes it.
	defaultProvisionTime = 15 * time.Minute
)

const (
	// watchLag is how far the nodes that a loop begins with may trail ours.
	watchLag = time.Second
	// blindPatience is how long an instance is taken to be starting while Nodes
	// cannot be watched. The built-in AWS provider takes that long to learn of one.
	blindPatience = time.Minute
)

// sortNodes makes the autoscaler expect the nodes that are coming, and no others.
//
// It takes a pool's target, less its ready nodes, for upcoming, and places pending
// pods on that many copies of the template (GetUpcomingNodes). A Ready node with a
// startup taint is not among them, so its pods are bought another. Shown as of no
// pool, it is, and it is not copied as the template either.
//
// A node that is being drained, or is young and has broken, is among them, so new
// pods wait for it. It is left out of the target.
func (s *Server) sortNodes(l *loop, nodes *lifecycle.Snapshot) {
	l.starting, l.ordered, l.lost = map[string]string{}, map[string]int{}, map[string]map[string]bool{}
	enforcing := s.guard == nil || s.guard.Enforcing()
	for _, p := range nodes.Pools.Pools() {
		limit := s.startLimit(p)
		for _, m := range nodes.Of(p.ID) {
			young := m.Node != nil && l.began.Sub(m.Node.CreationTimestamp.Time) < startupTime
			// Any taint may be one that only the autoscaler's --startup-taint names.
			l.booting = l.booting || young && (m.Phase != lifecycle.Ready || slices.ContainsFunc(m.Node.Spec.Taints, cluster.BlocksScheduling))
			switch {
			case enforcing && l.began.Sub(m.OrderedAt) < limit && startingAt(m, l.began):
				l.starting[m.ID] = ""
				l.ordered[p.ID]++
				if m.Node != nil {
					l.starting[m.ID] = pool.PlaceholderFor(p.ID, m.Node.Name)
				}
			case m.Node == nil || ptr.Deref(p.Options().ZeroOrMaxNodeScaling, false):
			case cluster.IsScalingDown(m.Node), young && !m.StartedAt.IsZero() && unreadyToAutoscaler(m.Node):
				if l.lost[p.ID] == nil {
					l.lost[p.ID] = map[string]bool{}
				}
				l.lost[p.ID][m.ID] = true
			}
		}
	}
}

// startLimit is how long after its order a node may be shown as upcoming. It ends
// well before the autoscaler would give up on the order and back the pool off.
func (s *Server) startLimit(p *pool.Pool) time.Duration {
	provisionTime := time.Duration(s.provisionTime.Load())
	limit := min(provisionTime, ptr.Deref(p.Options().MaxNodeProvisionTime, provisionTime)) * 2 / 3
	if s.nodes != nil && !s.nodes.NodesSynced() {
		return min(limit, blindPatience)
	}
	return limit
}

// startingAt reports whether a loop that begins now may find a member starting. One
// that runs workload is left alone: the room of its empty copy would not be real.
func startingAt(m *lifecycle.Member, now time.Time) bool {
	justStarted := m.Phase == lifecycle.Ready && m.SeenJoining && !m.Failed && now.Sub(m.StartedAt) < watchLag
	return m.Phase == lifecycle.Ordered || m.Idle && (m.Phase == lifecycle.Starting || justStarted)
}

// unreadyToAutoscaler follows its GetNodeReadiness, by the taints that mirror the conditions.
func unreadyToAutoscaler(node *corev1.Node) bool {
	return !cluster.IsReady(node) || slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeDiskPressure || taint.Key == corev1.TaintNodeNetworkUnavailable
	})
}
