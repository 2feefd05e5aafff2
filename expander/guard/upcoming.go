package guard

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/template"
)

// upcomingNodes are the unregistered and starting nodes of one pool that pods may be held for.
type upcomingNodes struct {
	pool   *pool.Pool
	warmUp time.Duration
	// deadline is when pods stop being held for the pool unless a node becomes ready first, or zero.
	deadline time.Time
	// readyTemplate is what each of them is expected to become.
	readyTemplate *corev1.Node
	// csiNodeName names a real node whose CSI drivers a new one will have, or is empty.
	csiNodeName string
	members     []*lifecycle.Member
}

// findUpcoming puts the pools that ordered first at the front.
func findUpcoming(poolsAndNodes *lifecycle.Snapshot, startupHistories startupHistories, templates Templates) []*upcomingNodes {
	var all []*upcomingNodes
	for _, p := range poolsAndNodes.Pools.Pools() {
		if p.MachineSpec == nil || startupHistories[p.ID].noNodeWithinWarmUp {
			continue
		}
		u := &upcomingNodes{pool: p, warmUp: lifecycle.WarmUp(p)}
		for _, m := range poolsAndNodes.MembersOf(p.ID) {
			mayNeverCome := m.LaunchError != nil || m.Node == nil && (len(p.Faults) > 0 || m.State == cloud.Ordered && !p.FailingSince.IsZero())
			if m.Upcoming() && !mayNeverCome {
				u.members = append(u.members, m)
			}
		}
		if len(u.members) == 0 {
			continue
		}
		if since := startupHistories[p.ID].waitingSince; !since.IsZero() {
			u.deadline = since.Add(u.warmUp)
		}
		u.readyTemplate, _ = templates.TemplateWhenReady(p) // It fails only without p.MachineSpec.
		u.csiNodeName = templates.RepresentativeNodeName(p)
		all = append(all, u)
	}
	slices.SortStableFunc(all, func(a, b *upcomingNodes) int { return a.members[0].OrderedAt.Compare(b.members[0].OrderedAt) })
	return all
}

// timerKey is the same for unregistered, starting and trial nodes, so that one timer
// bounds all of a pod's wait for a pool.
func (u *upcomingNodes) timerKey() timerKey { return timerKey{pool: u.pool.ID} }

// nodeOnceReady is a starting node with the labels and devices that it still lacks, and
// without its startup taints.
func (u *upcomingNodes) nodeOnceReady(member *lifecycle.Member, actual *corev1.Node) *corev1.Node {
	expected := scheduling.NodeFromTemplate(u.readyTemplate, "")
	template.InZone(expected, u.pool.MachineSpec, cmp.Or(actual.Labels[corev1.LabelTopologyZone], member.Zone))

	node := *actual
	node.Labels = expected.Labels
	node.Labels[corev1.LabelHostname] = actual.Name
	maps.Copy(node.Labels, actual.Labels)
	node.Spec.Taints = slices.Concat(expected.Spec.Taints, member.PermanentTaints())
	node.Status.Conditions = expected.Status.Conditions
	node.Status.Allocatable = corev1.ResourceList{}
	maps.Copy(node.Status.Allocatable, actual.Status.Allocatable)
	for _, name := range cluster.MissingDevices(actual, expected) {
		node.Status.Allocatable[name] = expected.Status.Allocatable[name]
	}
	return &node
}

// upcomingInPhase is either the starting or the unregistered nodes of one pool, in the snapshot.
type upcomingInPhase struct {
	*upcomingNodes
	reason   Reason
	nodes    []*scheduling.Node
	memberOf map[*scheduling.Node]*lifecycle.Member
}

func newUpcomingInPhase(u *upcomingNodes, reason Reason) *upcomingInPhase {
	return &upcomingInPhase{u, reason, nil, map[*scheduling.Node]*lifecycle.Member{}}
}

func (s *upcomingInPhase) add(node *scheduling.Node, member *lifecycle.Member) {
	s.nodes = append(s.nodes, node)
	s.memberOf[node] = member
}

// holdFor expires with the first of the pod's timer, the pool's deadline and the node's warm-up.
func (s *upcomingInPhase) holdFor(node *scheduling.Node, timerExpires time.Time) hold {
	member := s.memberOf[node]
	return hold{
		reason: s.reason, subject: node.Name, pool: s.pool.Name, providerID: member.ID,
		expiresAt: earliest(earliest(timerExpires, s.deadline), member.OrderedAt.Add(s.warmUp)),
	}
}

// addUpcomingNodes puts the upcoming nodes in the snapshot as they will be once ready.
// It returns the starting ones first, as they will be ready sooner.
//
// An order in a multi-zone pool has no zone yet, and so takes no pod that needs one. But a spread
// needs only some node in each zone, and the cloud's zone balancing gives that. So if forSpread is
// set, each order is taken to go to the emptiest zone.
func (e *evaluator) addUpcomingNodes(forSpread bool) []*upcomingInPhase {
	var allStarting, allUnregistered []*upcomingInPhase
	for i, u := range e.upcoming {
		starting, unregistered := newUpcomingInPhase(u, FitsWarmingNode), newUpcomingInPhase(u, FitsComingNode)
		daemonsByZone := map[string][]*scheduling.Pod{}
		liveByZone := cloud.LiveByZone(u.pool.Instances)
		for _, member := range u.members {
			if node, registered := e.snapshot.NodeByProviderID(member.ID); registered {
				ready := u.nodeOnceReady(member, node.Node)
				e.snapshot.UpdateNode(node, ready, e.snapshot.MissingDaemonPods(node, ready), u.csiNodeName)
				starting.add(node, member)
				continue
			}
			node := scheduling.NodeFromTemplate(u.readyTemplate, fmt.Sprintf("ordered-%d-%d", i, len(unregistered.nodes)))
			zone := member.Zone
			if zone == "" && forSpread && isMultiZone(u.pool) {
				zone = slices.MinFunc(u.pool.MachineSpec.Zones, func(a, b string) int { return cmp.Compare(liveByZone[a], liveByZone[b]) })
				liveByZone[zone]++
			}
			template.InZone(node, u.pool.MachineSpec, zone)
			if _, known := daemonsByZone[zone]; !known {
				daemonsByZone[zone] = e.snapshot.DaemonPods(node)
			}
			unregistered.add(e.snapshot.AddNode(node, daemonsByZone[zone], u.csiNodeName), member)
		}
		allStarting, allUnregistered = append(allStarting, starting), append(allUnregistered, unregistered)
	}
	return slices.DeleteFunc(append(allStarting, allUnregistered...), func(s *upcomingInPhase) bool { return len(s.nodes) == 0 })
}
