package guard

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/plan"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/template"
)

// The autoscaler knows a multi-zone pool by one template, in one zone. The guard plans each
// of its zones as a pool, and tells the provider which zones the new nodes are for.

func isMultiZone(p *pool.Pool) bool {
	return p != nil && p.MachineSpec != nil && len(p.MachineSpec.Zones) > 1
}

// mayNeedZone is a quick test that leaves out the pods to which all zones are alike.
func mayNeedZone(pod *scheduling.Pod) bool {
	return slices.ContainsFunc(pod.TopologyKeys(), func(key string) bool { return key != corev1.LabelHostname }) ||
		len(cluster.ClaimNames(pod.Pod)) > 0 || slices.ContainsFunc(cluster.SelectedLabelKeys(pod.Pod), cluster.IsZoneLabel)
}

// inEachZone copies a node of a multi-zone pool for each zone. The emptiest comes first,
// since a plan prefers the earlier of equal nodes, and so does the cloud.
func inEachZone(p *pool.Pool, nextNode *corev1.Node) (nodes []*corev1.Node) {
	liveByZone := cloud.LiveByZone(p.Instances)
	for _, zone := range slices.SortedStableFunc(slices.Values(p.MachineSpec.Zones), func(a, b string) int { return cmp.Compare(liveByZone[a], liveByZone[b]) }) {
		node := scheduling.NodeFromTemplate(nextNode, nextNodeName)
		template.InZone(node, p.MachineSpec, zone)
		nodes = append(nodes, node)
	}
	return nodes
}

// zoneRestriction returns the zones of a pool in which a new node would take the pod. It is nil
// if the zone makes no difference: either every zone would do, or none would.
func (e *evaluator) zoneRestriction(pod *scheduling.Pod, p *pool.Pool, nextNode *corev1.Node) (zones []string) {
	if !isMultiZone(p) || !mayNeedZone(pod) {
		return nil
	}
	for _, node := range inEachZone(p, nextNode) {
		if e.fitsNewNode(pod, node, "") {
			zones = append(zones, node.Labels[corev1.LabelTopologyZone])
		}
	}
	if len(zones) == len(p.MachineSpec.Zones) {
		return nil
	}
	return zones
}

// fitsNewNode runs all filters, including those that look at volumes and at other pods.
func (e *evaluator) fitsNewNode(pod *scheduling.Pod, nextNode *corev1.Node, csiNodeName string) (fits bool) {
	e.snapshot.Fork(func() {
		node := e.snapshot.AddNode(scheduling.NodeFromTemplate(nextNode, "alternative"), nil, csiNodeName)
		fits = e.snapshot.FindNode(pod, scheduling.NewNodeSet(node)) != nil
	})
	return fits
}

// plannedZones has the zone of each of the plan's nodes in a multi-zone pool, or "" where any
// would do. The nodes for the autoscaler's own pods come first, since it may ask for fewer.
func (e *evaluator) plannedZones(c *candidatePool, podPlan planWithPods) []string {
	if !isMultiZone(c.pool) {
		return nil
	}
	var forRequest, others []string
	for _, node := range podPlan.NewNodes {
		if node.Pool != c.PoolID {
			continue
		}
		zone := e.zoneNeededBy(node, c, podPlan)
		if slices.ContainsFunc(node.Pods, func(i int) bool { return podPlan.pods[i].inRequestAndStillPending() }) {
			forRequest = append(forRequest, zone)
		} else {
			others = append(others, zone)
		}
	}
	return append(forRequest, others...)
}

// zoneNeededBy returns the zone that the pods of a planned node need it in, or "" if any would do.
func (e *evaluator) zoneNeededBy(node *plan.NewNode, c *candidatePool, podPlan planWithPods) string {
	if isMultiZone(c.pool) && slices.ContainsFunc(node.Pods, func(i int) bool {
		return podPlan.pods[i].hasNonHostnameTopologyRule() || e.zoneRestriction(podPlan.pods[i].Pod, c.pool, c.nextNode) != nil
	}) {
		return node.Zone
	}
	return ""
}

// zonesForOption is plannedZones for an option. Another expander may pick a pool that the plan has
// no node in. Its pods are then known to fit only the zone of the autoscaler's template.
func (e *evaluator) zonesForOption(c *candidatePool, podPlan planWithPods, nodes int) []string {
	if nodes == 0 || c.nextNode == nil {
		return nil
	}
	if podPlan.Count(c.PoolID) > 0 {
		return e.plannedZones(c, podPlan)
	}
	var zones []string
	for _, i := range c.Pods {
		if p := e.requestPods[i]; len(zones) < nodes && p.needsNode() && p.Pod != nil && !p.hasNonHostnameTopologyRule() && e.zoneRestriction(p.Pod, c.pool, c.nextNode) != nil {
			zones = append(zones, c.nextNode.Labels[corev1.LabelTopologyZone])
		}
	}
	return zones
}

// hasUpcomingNodeInUnknownZone reports whether a node is on its way that may turn out to be in any zone. If
// the cloud picks the zones, that lasts until the Node has joined and shows its labels.
func (e *evaluator) hasUpcomingNodeInUnknownZone(p *pool.Pool) bool {
	return slices.ContainsFunc(e.poolsAndNodes.MembersOf(p.ID), func(m *lifecycle.Member) bool {
		return m.Upcoming() && m.Node == nil && (m.Zone == "" || !p.CanChooseZones)
	})
}

// Zones returns the zone that the last verdict wants for each new node of a pool. An empty one is any zone.
func (g *Guard) Zones(poolID string) []string { return g.trimmer.zones(poolID) }
