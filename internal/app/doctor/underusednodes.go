package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/nodeweir/nodeweir/internal/app/nodecost"
	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/provider/disruption"
	"github.com/nodeweir/nodeweir/provider/price"
)

const pinnedCheck = "pinned-nodes"

// An underusedNode is below the autoscaler's utilization threshold, and is old enough that the autoscaler
// has had time to remove it.
type underusedNode struct {
	nodecost.Node
	// pinnedBy is the first pod that blocks its drain, or nil.
	pinnedBy *pod
}

// underusedNodes leaves out the nodes that are meant to stay: by an annotation, or by their pool's minimum.
func (s *snapshot) underusedNodes() (underused []underusedNode, _ error) {
	if err := cmp.Or(s.poolsAndNodesErr(), s.pods.err); err != nil {
		return nil, err
	}
	pinnedBy := map[string]*pod{}
	for _, p := range s.pods.items {
		if p.blocker != (disruption.Blocker{}) && pinnedBy[p.Spec.NodeName] == nil {
			pinnedBy[p.Spec.NodeName] = p
		}
	}
	for _, node := range s.nodes.items {
		n := nodecost.Node{Node: node, Pods: s.podsOn[node.Name], Pool: s.poolOf[node.Name], Server: s.status.Server}
		if n.Pool != nil && !n.Pool.Refused() && !n.AtMinimum() && cluster.IsUsable(node) && node.Annotations[scaleDownDisabledAnnotation] != "true" &&
			s.olderThan(node, 2*n.UnneededTime()) && n.Utilization().Low() {
			underused = append(underused, underusedNode{n, pinnedBy[node.Name]})
		}
	}
	return underused, s.budgetsErr
}

func namesAndPrice(nodes []underusedNode) (names []string, sum price.Price) {
	for _, n := range nodes {
		names, sum = append(names, n.Name), sum.Plus(1, n.Price())
	}
	return names, sum
}

// pinnedNodes has one finding for each workload.
func pinnedNodes(s *snapshot) (findings []Finding, _ error) {
	underused, err := s.underusedNodes()
	byWorkload := map[string][]underusedNode{}
	for _, n := range underused {
		// The chart sets safe-to-evict to false on a single-replica autoscaler on purpose, so that is no finding.
		if p := n.pinnedBy; p != nil && len(p.components) == 0 {
			byWorkload[p.workload.String()] = append(byWorkload[p.workload.String()], n)
		}
	}
	for workload, nodes := range byWorkload {
		names, cost := namesAndPrice(nodes)
		blocker := nodes[0].pinnedBy.blocker
		findings = append(findings, Finding{
			Severity: Wastes, Object: workload, Fix: blocker.Fix,
			Problem: fmt.Sprintf("it keeps %s from being drained: %s", phrase.Named("node", names), blocker.Problem),
			Effect:  fmt.Sprintf("the autoscaler cannot remove %s, at %s", phrase.Count(len(names), "underused node"), cost),
		})
	}
	return findings, err
}

// oversizedNodes has one finding for each pair of a pool and a cheaper one.
func oversizedNodes(s *snapshot) (findings []Finding, _ error) {
	underused, err := s.underusedNodes()
	byPoolPair := map[[2]string][]underusedNode{}
	prices := map[string]price.Price{}
	for _, n := range underused {
		if n.pinnedBy != nil || cluster.HasTaintKey(n.Node.Node, cluster.DeletionCandidateTaint) || !slices.ContainsFunc(n.Pods, cluster.IsWorkloadPod) {
			continue
		}
		if to := n.CheaperPool(s.status.Pools); to != nil && (!n.Pool.Consolidates || !to.Consolidates) {
			pair := [2]string{n.Pool.Name, to.Name}
			byPoolPair[pair], prices[to.Name] = append(byPoolPair[pair], n), price.Price(*to.Price)
		}
	}
	for _, pair := range slices.SortedFunc(maps.Keys(byPoolPair), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }) {
		names, cost := namesAndPrice(byPoolPair[pair])
		findings = append(findings, Finding{
			Severity: Wastes, Object: phrase.Named("node", names),
			Problem: fmt.Sprintf("the pods of each such node of pool %s would fit one node of pool %s", pair[0], pair[1]),
			Effect:  fmt.Sprintf("the cost is %s in place of %s, and the autoscaler never swaps a node for a smaller one", cost, price.Price{}.Plus(len(names), prices[pair[1]])),
			Fix:     "set consolidateAfter on both pools",
		})
	}
	return findings, err
}
