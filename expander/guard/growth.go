package guard

import "time"

// When load rises in steps, a node that is just large enough leaves each step to wait for a
// boot, and the cluster with many small nodes. So recent growth is taken to continue, and
// buys larger nodes. It buys no more nodes, and a quiet cluster gets the cheapest.
const (
	// growthWindow is a few boot times.
	growthWindow = 5 * time.Minute
	// maxGrowthShare of the pools' cost bounds what is lost if the load stops rising.
	maxGrowthShare = 0.1
)

// growthBudget is the hourly price of the instances that were lately added for earlier
// pods, within maxGrowthShare. The steps of one plan are no evidence for each other.
func (e *evaluator) growthBudget(candidates []*candidate, pods []*pendingPod) float64 {
	if !e.preferCheapest {
		return 0
	}
	from, until := e.now.Add(-growthWindow), e.now
	for _, p := range pods {
		if p.needsNode() && !p.ignored {
			until = earliest(until, p.CreationTimestamp.Add(-burstAge))
		}
	}
	var total, added float64
	for _, c := range candidates {
		if c.pool == nil {
			continue
		}
		total += float64(c.pool.Target) * c.price.Hourly
		for _, instance := range c.pool.Instances {
			if instance.State.Live() && instance.Created.After(from) && instance.Created.Before(until) {
				added += c.price.Hourly
			}
		}
	}
	return min(added, total*maxGrowthShare)
}
