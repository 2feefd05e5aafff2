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

// Zones returns the zone that the minimum in force wants for each new node. An empty one is any zone.
func (c *Controller) Zones(p *pool.Pool) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m, raised := c.inForce[p.ID]; raised && m.Pool.Target == p.Target {
		return m.Zones[:min(len(m.Zones), m.Nodes)]
	}
	return nil
}

// limitWrongZoneNodes cuts each need down so that the cloud cannot put too many nodes in the wrong
// zones. It returns a warning, by pool ID, for each need that it drops.
func limitWrongZoneNodes(needs []Need, raises Raises) (kept []Need, warnings map[string]condition.Condition) {
	warnings = map[string]condition.Condition{}
	for _, need := range needs {
		if !need.Pool.AcceptsZones && len(need.namedZones()) > 0 {
			need.Nodes, need.wrongZoneNodes = need.nodesIfCloudPicksZones(len(need.Pool.MachineSpec.Zones) - raises.wrongZoneNodes(need))
		}
		if need.Nodes > 0 {
			kept = append(kept, need)
			continue
		}
		warnings[need.Pool.ID] = condition.New(condition.ZoneUnreachable,
			fmt.Sprintf("no node is ordered in %s for %s, because the cloud picks the zone and would add too many in others first", phrase.List(need.namedZones()), phrase.List(need.Workloads)),
			"make one group for each zone; or on AWS, allow autoscaling:LaunchInstances and suspend the group's AZRebalance (docs/aws.md has the conditions)")
	}
	return kept, warnings
}

func (n Need) namedZones() []string { return sets.List(sets.New(n.Zones...).Delete("")) }

// nodesIfCloudPicksZones returns how many nodes to order, and how many of them land outside the
// wanted zones if the cloud breaks every tie the wrong way.
func (n Need) nodesIfCloudPicksZones(maxWrongZoneNodes int) (nodes, wrongZoneNodes int) {
	wanted, zones, sizes := map[string]int{}, n.Pool.MachineSpec.Zones, cloud.LiveByZone(n.Pool.Instances)
	for _, zone := range n.Zones {
		wanted[zone]++
	}
	// The other zones must first catch up with a wanted one, and then a tie may still be lost.
	reachable := func(zone string) bool {
		neededElsewhereFirst := -wanted[""]
		for _, other := range zones {
			neededElsewhereFirst += max(0, sizes[zone]-sizes[other])
		}
		return neededElsewhereFirst < max(1, maxWrongZoneNodes)
	}
	if n.Pool.Unbalanced || !slices.ContainsFunc(n.namedZones(), reachable) {
		return min(n.Nodes, wanted[""]), 0
	}
	for ; nodes < n.Nodes; nodes++ {
		zone := slices.MinFunc(zones, func(a, b string) int {
			return cmp.Or(cmp.Compare(sizes[a], sizes[b]), cmp.Compare(wanted[a], wanted[b]))
		})
		switch sizes[zone]++; {
		case wanted[zone] > 0:
			wanted[zone]--
		case wanted[""] > 0:
			wanted[""]--
		case wrongZoneNodes < maxWrongZoneNodes:
			wrongZoneNodes++
		default:
			// Some pods are left without a node. Report at least one wrong-zone node, or the raise
			// would keep them from getting one later.
			return nodes, max(1, wrongZoneNodes)
		}
	}
	return nodes, wrongZoneNodes
}
