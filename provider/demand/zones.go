package demand

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// Where an increase cannot name a zone, the cloud puts each new node in the group's emptiest
// zone. To get a node in one zone, nodeweir may then have to order nodes that land in others first.
// While the pods are pending, it orders at most as many of those as the pool has zones.

// Zones returns the zone that the minimum in force wants for each node that is still to be ordered. An empty
// one is any zone. In one loop the autoscaler may grow a pool twice, first for pending pods and then to its
// minimum (cluster-autoscaler, core/static_autoscaler.go, RunOnce), so the first zones may be used up.
func (c *Controller) Zones(p *pool.Pool) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m, raised := c.inForce[p.ID]; raised && m.Pool.Target <= p.Target && p.Target < m.size() {
		return m.zones()[p.Target-m.Pool.Target:]
	}
	return nil
}

// limitWrongZoneNodes cuts each need down so that the cloud cannot put too many nodes in the wrong
// zones. It returns a warning, by pool ID, for each need that it drops.
func limitWrongZoneNodes(needs []Need, raises Raises) (kept []Need, warnings map[string]condition.Condition) {
	warnings = map[string]condition.Condition{}
	for _, need := range needs {
		limited := need
		if !need.Pool.CanChooseZones && len(need.namedZones()) > 0 {
			limited.Nodes, limited.wrongZoneNodes = need.nodesIfCloudPicksZones(len(need.Pool.MachineSpec.Zones) - raises.wrongZoneNodes(need))
		}
		if len(limited.Nodes) > 0 {
			kept = append(kept, limited)
			continue
		}
		warnings[need.Pool.ID] = condition.New(condition.ZoneUnreachable,
			fmt.Sprintf("no node is ordered in %s for %s, because the cloud picks the zone and would add too many in others first", phrase.List(need.namedZones()), need.workloads()),
			"make one group for each zone; or on AWS, allow autoscaling:LaunchInstances and suspend the group's AZRebalance (docs/aws.md has the conditions)")
	}
	return kept, warnings
}

func (n Need) namedZones() []string { return sets.List(sets.New(n.zones()...).Delete("")) }

// nodesIfCloudPicksZones returns the nodes to order, and how many of them land outside the
// wanted zones if the cloud breaks every tie the wrong way.
func (n Need) nodesIfCloudPicksZones(maxWrongZoneNodes int) (nodes []NewNode, wrongZoneNodes int) {
	wanted, zones, sizes := map[string][]NewNode{}, n.Pool.MachineSpec.Zones, cloud.LiveByZone(n.Pool.Instances)
	for _, node := range n.Nodes {
		wanted[node.Zone] = append(wanted[node.Zone], node)
	}
	// The other zones must first catch up with a wanted one, and then a tie may still be lost.
	reachable := func(zone string) bool {
		neededElsewhereFirst := -len(wanted[""])
		for _, other := range zones {
			neededElsewhereFirst += max(0, sizes[zone]-sizes[other])
		}
		return neededElsewhereFirst < max(1, maxWrongZoneNodes)
	}
	if n.Pool.Unbalanced || !slices.ContainsFunc(n.namedZones(), reachable) {
		return wanted[""], 0
	}
	for range n.Nodes {
		zone := slices.MinFunc(zones, func(a, b string) int {
			return cmp.Or(cmp.Compare(sizes[a], sizes[b]), cmp.Compare(len(wanted[a]), len(wanted[b])))
		})
		if sizes[zone]++; len(wanted[zone]) == 0 {
			zone = ""
		}
		if len(wanted[zone]) > 0 {
			nodes, wanted[zone] = append(nodes, wanted[zone][0]), wanted[zone][1:]
			continue
		}
		if wrongZoneNodes >= maxWrongZoneNodes {
			break
		}
		wrongZoneNodes++
	}
	// Each node that may land in a wrong zone is ordered for one of those that are still wanted.
	var stillWanted []NewNode
	for _, zone := range n.namedZones() {
		stillWanted = append(stillWanted, wanted[zone]...)
	}
	return append(nodes, stillWanted[:wrongZoneNodes]...), wrongZoneNodes
}
