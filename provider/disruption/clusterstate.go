package disruption

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/consolidation"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/policy"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// clusterState describes the pools that set consolidateAfter, for a search.
func (c *Controller) clusterState(now time.Time) (state consolidation.ClusterState) {
	poolsAndNodes := c.Templates.PoolsAndNodes(now)
	pools := slices.DeleteFunc(slices.Clone(poolsAndNodes.Pools.Pools()), func(p *pool.Pool) bool { return !forCost.enabledIn(p) })
	bootTimes := poolsAndNodes.BootTimes()
	for _, p := range pools {
		described := c.describePool(p, poolsAndNodes, now)
		described.BootTime = cmp.Or(bootTimes[p.ID], consolidation.DefaultBootTime)
		state.Pools = append(state.Pools, described)
	}
	for _, cmd := range c.commands {
		var rest consolidation.Move
		for _, old := range cmd.nodes {
			rest.Remove = append(rest.Remove, &consolidation.Node{Name: old.name})
		}
		for _, p := range state.Pools {
			if p.Template != nil {
				rest.Add = append(rest.Add, slices.Repeat([]*consolidation.Pool{p}, cmd.missingReplacements(p.ID, poolsAndNodes.MembersOf(p.ID)))...)
			}
		}
		state.InProgress = append(state.InProgress, rest)
	}
	return state
}

func (c *Controller) describePool(p *pool.Pool, poolsAndNodes *lifecycle.Snapshot, now time.Time) *consolidation.Pool {
	health := c.healthIn(poolsAndNodes, p.ID, "")
	described := &consolidation.Pool{
		ID: p.ID, Name: p.Name, ConsolidateAfter: p.Settings.ConsolidateAfter, TargetUtilization: p.Settings.TargetUtilization,
		MaxRemove: health.spare(c.Policy.Report(p).BaseMinimum), MaxAdd: p.Max - p.Target,
	}
	if p.Settings.Removals.MinInterval > 0 {
		described.MaxRemove = min(described.MaxRemove, 1)
	}
	if p.IsZeroOrMax() {
		described.MaxRemove, described.MaxAdd = 0, 0
	}
	for _, m := range poolsAndNodes.MembersOf(p.ID) {
		if !m.OrderedAt.IsZero() && m.LaunchError == nil {
			described.OrderedAt = append(described.OrderedAt, m.OrderedAt)
		}
		if m.Phase == lifecycle.Ready && m.Node != nil {
			described.Nodes = append(described.Nodes, &consolidation.Node{Name: m.Node.Name, ProviderID: m.ID, Pool: described, Price: c.Price(p, m.Node.Status.Capacity)})
		}
	}
	if template, err := c.Templates.TemplateWhenReady(p); err == nil {
		described.Price, described.CSINodeName = c.Price(p, template.Status.Capacity), c.Templates.RepresentativeNodeName(p)
		described.Template = consolidation.WithoutUnknownZone(cmp.Or(c.Templates.WorstCase(p, template), template), cmp.Or(p.MachineSpec, &cloud.MachineSpec{}).Zones)
	}

	trouble := cmp.Or(c.checkPool(p, health), mayBeUpgrading(p, health))
	if rotation := c.rotationIn(p.ID); rotation != nil {
		trouble = fmt.Errorf("node %s is being rotated", rotation.nodes[0].name)
	} else if s := c.rotationStates[p.ID]; s != nil && now.Sub(s.deferredAt) < replanEvery {
		trouble = errors.New("a node is about to be rotated")
	}
	described.CannotShrink = withPoolName(p, cmp.Or(trouble, c.Policy.MayRemove(p.ID, ""), checkWindowStaysOpen(p, now)))
	described.CannotGrow = withPoolName(p, cmp.Or(trouble, c.checkLaunches(p, now)))
	return described
}

func withPoolName(p *pool.Pool, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w, in pool %s", err, p.Name)
}

// checkWindowStaysOpen keeps a replacement from being ordered just before a window closes.
func checkWindowStaysOpen(p *pool.Pool, now time.Time) error {
	if !policy.NewCalendar(p.Settings.Removals.Windows, now, now, 2*lifecycle.WarmUp(p)).Has(now) {
		return errors.New("the removal window is about to close")
	}
	return nil
}

func (c *Controller) checkLaunches(p *pool.Pool, now time.Time) error {
	if now.Sub(p.FailedAt) < pool.AutoscalerBackoff || now.Before(c.search.launchBackoffUntil[p.ID]) {
		return errors.New("a launch has just failed or was not made")
	}
	return nil
}
