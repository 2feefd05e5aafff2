package guard

import (
	"slices"
	"time"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/price"
)

// PreviewPool is what a command knows of a pool. Without a template, it must neither
// be able to grow nor have upcoming instances.
type PreviewPool struct {
	status.Pool
	CanGrow  bool
	Upcoming []status.Instance
	// CSINodeName names a ready node whose CSI drivers a new one will have, or is empty.
	CSINodeName string
	// Gained is the pool's entry in Report.Gained.
	Gained int
}

// Preview is a plan for all pending pods, and the place of one pod in it.
type Preview struct {
	// Node is the ready node that the pod goes on. If AfterOthers is set, the pod's
	// topology rules allow that only once other pods are on new nodes.
	Node        string
	AfterOthers bool
	// Pool is the index of the pool whose new or upcoming node the pod goes on, or -1.
	Pool     int
	Upcoming bool
	// Increases are sorted as the pools are.
	Increases []PlannedIncrease
	Price     price.Price
	// Unplaced counts the pods that need a node and get none.
	Unplaced int
	// Failing names the pools that were a last resort.
	Failing []string
	// EnlargedForGrowth is set if the plan leaves room for more pods, because the pools have been growing.
	EnlargedForGrowth bool
}

// PlannedIncrease is the new nodes that a plan has in one pool.
type PlannedIncrease struct {
	Pool      string   `json:"pool"`
	Nodes     int      `json:"nodes"`
	Workloads []string `json:"workloads"`
}

// PreviewPlan plans as a verdict would, if the autoscaler offered every pool that can grow. It
// returns false for a pod that the guard plans no node for. The snapshot is left as it was.
func PreviewPlan(snapshot *scheduling.Snapshot, pod *scheduling.Pod, pools []PreviewPool, now time.Time) (preview Preview, planned bool) {
	snapshot.Fork(func() {
		e := &evaluator{snapshot: snapshot, now: now}
		candidates := e.addPreviewPools(pools)
		e.collectOtherPods()
		i := slices.IndexFunc(e.queue, func(p *pendingPod) bool { return p.UID == pod.UID })
		if i < 0 || hasUnknownRules(pod.Pod) || cluster.IsExpendable(pod.Pod) {
			return
		}
		previewed := e.queue[i]
		previewed.mayTriggerScaleUp = true // Even if the scheduler has yet to try it.
		for _, p := range e.queue {
			e.holdIfVolumePending(p, nil)
		}
		if previewed.hold.reason == VolumePending {
			return
		}
		e.placeOnReadyNodes()
		preview, planned = e.previewOf(previewed, e.solve(candidates), candidates, pools), true
	})
	return preview, planned
}

// addPreviewPools gives the evaluator its pools and upcoming nodes, and returns the candidates.
func (e *evaluator) addPreviewPools(pools []PreviewPool) (candidates []*candidatePool) {
	var all []*pool.Pool
	gained := map[string]int{}
	e.instancesGained = func(poolID string, _, _ time.Time) int { return gained[poolID] }
	for _, previewed := range pools {
		p := previewed.asPool()
		all, gained[p.ID] = append(all, p), previewed.Gained
		if previewed.CanGrow {
			node := scheduling.NodeFromTemplate(previewed.Template, nextNodeName)
			candidates = append(candidates, &candidatePool{
				Option: Option{PoolID: p.ID, RequestedNodes: p.Max - p.Target}, name: p.Name, pool: p, price: previewed.nodePrice(),
				nextNode: node, daemonPods: e.snapshot.DaemonPods(node), csiNodeName: previewed.CSINodeName, emptyNodes: map[emptyNodeKey]scheduling.EmptyNode{},
			})
		}
		if len(previewed.Upcoming) == 0 {
			continue
		}
		u := &upcomingNodes{pool: p, readyTemplate: previewed.Template.DeepCopy(), csiNodeName: previewed.CSINodeName}
		u.readyTemplate.Spec.Taints = slices.DeleteFunc(u.readyTemplate.Spec.Taints, cluster.IsTransientTaint)
		for _, instance := range previewed.Upcoming {
			u.members = append(u.members, &lifecycle.Member{Instance: cloud.Instance{ID: instance.ID, Zone: instance.Zone}})
		}
		e.upcoming = append(e.upcoming, u)
	}
	e.pools = pool.NewSnapshot(all...)
	return candidates
}

// nodePrice is the one that the guard has. The status of an older release has none.
func (p PreviewPool) nodePrice() price.Price {
	if p.Price == nil {
		return price.Of(p.asPool(), p.Template.Status.Capacity)
	}
	return price.Price{Hourly: p.Price.Hourly, Estimated: p.Price.Estimated, Error: p.Price.Error}
}

// asPool has the parts of a pool that planning reads.
func (p PreviewPool) asPool() *pool.Pool {
	result := &pool.Pool{
		ID: p.ID, Name: p.Name, Target: p.Target, Max: p.Max, FailingSince: p.FailingSince, FailedAt: p.FailedAt,
		MachineSpec: &cloud.MachineSpec{Type: p.Type, Zones: p.Zones, Spot: p.Spot},
	}
	if !p.CanGrow {
		result.Max = p.Target
	}
	for _, instance := range p.Instances {
		result.Instances = append(result.Instances, cloud.Instance{ID: instance.ID, State: cloud.State(instance.State)})
	}
	if p.Template != nil {
		for key, value := range p.Template.Labels {
			if slices.Contains(p.Zones, value) {
				result.MachineSpec.ZoneLabels = append(result.MachineSpec.ZoneLabels, key)
			}
		}
	}
	return result
}

func (e *evaluator) previewOf(previewed *pendingPod, podPlan planWithPods, candidates []*candidatePool, pools []PreviewPool) Preview {
	preview := Preview{Pool: -1, EnlargedForGrowth: podPlan.EnlargedForGrowth}
	switch i := slices.Index(podPlan.pods, previewed); {
	case previewed.onReadyNode:
		preview.Node = previewed.hold.subject
	case previewed.hold.reason != "":
		preview.Upcoming = true
		preview.Pool = slices.IndexFunc(pools, func(p PreviewPool) bool {
			return slices.ContainsFunc(p.Upcoming, func(instance status.Instance) bool { return instance.ID == previewed.hold.providerID })
		})
	case podPlan.Placements[i].New != nil:
		preview.Pool = slices.IndexFunc(pools, func(p PreviewPool) bool { return p.ID == podPlan.Placements[i].New.Pool })
	case podPlan.Placements[i].ReadyOrUpcoming != nil:
		preview.Node, preview.AfterOthers = podPlan.Placements[i].ReadyOrUpcoming.Name, true
	}
	for i, p := range podPlan.pods {
		if placement := podPlan.Placements[i]; p.mayTriggerScaleUp && placement.New == nil && placement.ReadyOrUpcoming == nil {
			preview.Unplaced++
		}
	}
	for _, c := range candidates {
		if count := podPlan.Count(c.PoolID); count > 0 {
			preview.Increases = append(preview.Increases, PlannedIncrease{c.name, count, cluster.WorkloadsOf(podsPlannedOn(podPlan, c.PoolID))})
			preview.Price = preview.Price.Plus(count, c.price)
		}
		if e.isFailing(c.pool) {
			preview.Failing = append(preview.Failing, c.name)
		}
	}
	return preview
}
