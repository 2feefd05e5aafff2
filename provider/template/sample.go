package template

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// maxSampleNodes keeps learning cheap in a large pool, and is enough to outnumber unusual nodes.
const maxSampleNodes = 15

const unknownLaunchConfig = "unknown"

// sampleNode is a usable node that was launched in the same way as the pool's next one will be.
type sampleNode struct {
	*lifecycle.Member
	// trusted is set if new facts may be learned from the node. A node that was not
	// observed during its warm-up may have changed since, so it only confirms or
	// contradicts facts, unless the pool has no record yet.
	trusted bool
	// hasWorkload is set if the node runs a workload pod.
	hasWorkload bool
	// staticPodRequests and daemonSetRequests are the totals of those pods on the node.
	staticPodRequests, daemonSetRequests corev1.ResourceList
}

func (sample sampleNode) isReady() bool { return sample.Phase == lifecycle.Ready }

// neverUsed reports that the node did not start properly and runs no workload pod.
func (sample sampleNode) neverUsed() bool {
	return !sample.hasWorkload && (sample.MissedDeadline || len(sample.TaintsGainedWhileStarting) > 0)
}

// sampling caches a pool's sample nodes, with the pool and members that they were picked from,
// and when.
type sampling struct {
	pool        *pool.Pool
	members     []*lifecycle.Member
	at          time.Time
	sampleNodes []sampleNode
}

// isFresh reports whether the sampling is recent and only pods can have changed since.
// Sampling every pool every second is costly in a large cluster.
func (sampled sampling) isFresh(p *pool.Pool, members []*lifecycle.Member, now time.Time) bool {
	const recent = 15 * time.Second
	return sampled.pool == p && now.Sub(sampled.at) < recent && slices.Equal(sampled.members, members)
}

// IsRepresentative reports whether a member has a usable Node, and was launched as the
// pool's next instance may be.
func IsRepresentative(p *pool.Pool, m *lifecycle.Member) bool {
	return p.MachineSpec != nil && m.Node != nil && m.State.Live() && cluster.IsUsable(m.Node) &&
		cmp.Or(m.LaunchConfig, unknownLaunchConfig) == p.MachineSpec.LaunchConfig && (p.MachineSpec.Mixed || m.Type == "" || m.Type == p.MachineSpec.Type)
}

// ofTemplateType reports whether a representative member has the instance type that the
// template describes. In a mixed pool, only the node's label may tell its type.
func ofTemplateType(p *pool.Pool, m *lifecycle.Member) bool {
	return !p.MachineSpec.Mixed || m.Node.Labels[corev1.LabelInstanceTypeStable] == p.MachineSpec.Type
}

// asLaunched returns a copy of the pool with the launch configuration and instance type of its
// newest usable node, and without the current spec's labels, taints and allocatable resources.
// It returns the pool itself if a usable node has the current launch configuration, or if no
// node is usable.
func asLaunched(p *pool.Pool, members []*lifecycle.Member) *pool.Pool {
	usable := slices.DeleteFunc(slices.Clone(members), func(m *lifecycle.Member) bool { return m.Node == nil || !cluster.IsUsable(m.Node) })
	if len(usable) == 0 || slices.ContainsFunc(usable, func(m *lifecycle.Member) bool { return m.LaunchConfig == p.MachineSpec.LaunchConfig }) {
		return p
	}
	newest, outdated, machine := slices.MinFunc(usable, newestFirst), *p, *p.MachineSpec
	machine.LaunchConfig, machine.Type = cmp.Or(newest.LaunchConfig, unknownLaunchConfig), cmp.Or(newest.Type, machine.Type)
	machine.Labels, machine.Taints, machine.Allocatable, machine.MinAllocatable = nil, nil, nil, nil
	outdated.MachineSpec = &machine
	return &outdated
}

// sampleNodes picks the nodes to learn from. Those in their warm-up come first, and
// within each part the newest come first.
func sampleNodes(p *pool.Pool, members []*lifecycle.Member, nodes Cluster, firstRecord bool) []sampleNode {
	var warming, pastWarmUp []sampleNode
	for _, m := range slices.SortedFunc(slices.Values(members), newestFirst) {
		switch sample := (sampleNode{Member: m, trusted: m.SeenDuringWarmUp || firstRecord}); {
		case !IsRepresentative(p, m):
		case m.PastWarmUp || m.MissedDeadline:
			pastWarmUp = append(pastWarmUp, sample)
		default:
			warming = append(warming, sample)
		}
	}
	// Many new nodes must not displace the older ones, which show what a node finally becomes.
	pastWarmUp = pastWarmUp[:min(len(pastWarmUp), maxSampleNodes-min(len(warming), maxSampleNodes/3))]
	found := slices.Concat(warming[max(0, len(warming)+len(pastWarmUp)-maxSampleNodes):], pastWarmUp)
	for i := range found {
		pods := nodes.PodsOn(found[i].Node.Name)
		found[i].hasWorkload = slices.ContainsFunc(pods, cluster.IsWorkloadPod)
		found[i].staticPodRequests, found[i].daemonSetRequests = cluster.StaticRequests(pods), cluster.DaemonRequests(pods)
	}
	return found
}

func newestFirst(a, b *lifecycle.Member) int {
	return cmp.Or(b.OrderedAt.Compare(a.OrderedAt), cmp.Compare(a.ID, b.ID))
}

// orderedSince returns the sample nodes that were ordered at or after a time.
func orderedSince(samples []sampleNode, since time.Time) []sampleNode {
	return slices.DeleteFunc(slices.Clone(samples), func(sample sampleNode) bool { return sample.OrderedAt.Before(since) })
}
