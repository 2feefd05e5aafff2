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

// These are the autoscaler's defaults.
const (
	// maxNodeStartupTime is how long the autoscaler treats an unready node as booting
	// (cluster-autoscaler, clusterstate/clusterstate.go, MaxNodeStartupTime).
	maxNodeStartupTime = 15 * time.Minute
	// defaultProvisionTime is the default of --max-node-provision-time, after which the
	// autoscaler cancels an order.
	defaultProvisionTime = 15 * time.Minute
)

const (
	// informerLag is how far the autoscaler's view of Nodes may be behind nodeweir's.
	informerLag = time.Second
	// unsyncedUpcomingLimit is how long an instance counts as upcoming while Nodes cannot
	// be watched. It is the refresh interval of the built-in AWS provider
	// (cluster-autoscaler, cloudprovider/aws/aws_manager.go).
	unsyncedUpcomingLimit = time.Minute
)

// classifyNodes corrects which nodes the autoscaler counts as upcoming. showAsUpcoming and
// upcomingLimit say which should be.
//
// The autoscaler takes a pool's target size minus its ready nodes as upcoming, and
// places pending pods on that many copies of the template (cluster-autoscaler,
// clusterstate/clusterstate.go, GetUpcomingNodes). That is wrong in two ways.
//
// A Ready node that still has a startup taint is not counted, so another node is ordered
// for its pods. Reporting that the node has no pool makes it upcoming again, and also
// keeps it from being copied as the template.
//
// A node that is being drained, or is new and has broken, is counted, so pods wait for
// it in vain. Hiding it from the target size corrects that.
func (s *Server) classifyNodes(l *loop, poolsAndNodes *lifecycle.Snapshot) {
	l.upcoming, l.upcomingCount, l.hiddenFromTarget = map[string]string{}, map[string]int{}, map[string]map[string]bool{}
	l.pools = poolsAndNodes.Pools
	enforcing := s.guard == nil || s.guard.Enforcing()
	for _, p := range poolsAndNodes.Pools.Pools() {
		limit := s.upcomingLimit(p)
		for _, m := range poolsAndNodes.MembersOf(p.ID) {
			isNew := m.Node != nil && l.began.Sub(m.Node.CreationTimestamp.Time) < maxNodeStartupTime
			// Any taint might be named by the autoscaler's --startup-taint, which nodeweir cannot see.
			l.mayHaveUnreadyNewNodes = l.mayHaveUnreadyNewNodes || isNew && (m.Phase != lifecycle.Ready || slices.ContainsFunc(m.Node.Spec.Taints, cluster.BlocksScheduling))
			switch {
			case enforcing && l.began.Sub(m.OrderedAt) < limit && showAsUpcoming(m, l.began):
				l.upcoming[m.ID] = ""
				l.upcomingCount[p.ID]++
				if m.Node != nil {
					l.upcoming[m.ID] = pool.PlaceholderFor(p.ID, m.Node.Name)
				}
			case m.Node == nil || p.IsZeroOrMax():
			case cluster.IsScalingDown(m.Node), isNew && !m.StartedAt.IsZero() && autoscalerSeesUnready(m.Node):
				if l.hiddenFromTarget[p.ID] == nil {
					l.hiddenFromTarget[p.ID] = map[string]bool{}
				}
				l.hiddenFromTarget[p.ID][m.ID] = true
			}
		}
	}
}

// upcomingLimit is how long after its order a node may be reported as upcoming. It ends
// well before the autoscaler would give up on the order and back off the pool.
func (s *Server) upcomingLimit(p *pool.Pool) time.Duration {
	provisionTime := time.Duration(s.provisionTime.Load())
	limit := min(provisionTime, ptr.Deref(p.Options().MaxNodeProvisionTime, provisionTime)) * 2 / 3
	if s.nodes != nil && !s.nodes.NodesSynced() {
		return min(limit, unsyncedUpcomingLimit)
	}
	return limit
}

// showAsUpcoming reports whether a loop that begins now should count a member as upcoming. A
// node that runs workload pods is not, because the autoscaler would count its empty copy
// as free capacity.
func showAsUpcoming(m *lifecycle.Member, now time.Time) bool {
	justStarted := m.Phase == lifecycle.Ready && m.SeenRegistering && !m.MissedDeadline && now.Sub(m.StartedAt) < informerLag
	return m.Phase == lifecycle.Unregistered || m.NoWorkloadPods && (m.Phase == lifecycle.Starting || justStarted)
}

// autoscalerSeesUnready matches cluster-autoscaler's GetNodeReadiness
// (utils/kubernetes/ready.go). It reads the taints that mirror the node's conditions,
// since only the Ready condition is cached.
func autoscalerSeesUnready(node *corev1.Node) bool {
	return !cluster.IsReady(node) || slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeDiskPressure || taint.Key == corev1.TaintNodeNetworkUnavailable
	})
}
