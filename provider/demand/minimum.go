package demand

import (
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/condition"
)

// MinimumRaised is the reason of the Event on a pod that a minimum is raised for.
const MinimumRaised = "MinimumRaised"

// A raised minimum also stops scale-down in its pool. So if the autoscaler has not met it after
// withdrawAfter, it is withdrawn. withdrawFor is longer than a node must be unneeded before it is removed.
const (
	withdrawAfter = 2 * time.Minute
	withdrawFor   = 30 * time.Minute
)

// minimum is a Need that the autoscaler has been shown.
type minimum struct {
	Need
	// since is when the pool's minimum was first raised above its present target.
	since time.Time
}

// StartLoop fixes the minimums for one of the autoscaler's loops. It reads them at the
// start and acts on them at the end, when the provider must still know why the pool grows.
func (c *Controller) StartLoop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	now, last := time.Now(), c.inForce
	maps.DeleteFunc(c.withdrawnAt, func(_ string, withdrawn time.Time) bool { return now.Sub(withdrawn) >= withdrawFor })
	c.inForce = map[string]minimum{}
	if !c.planStillValid(now) {
		return
	}
	for _, need := range c.planned {
		id := need.Pool.ID
		m, earlier := minimum{need, now}, last[id]
		if earlier.Pool != nil && earlier.Pool.Target == need.Pool.Target {
			m.since = earlier.since
		}
		if now.Sub(m.since) >= withdrawAfter {
			c.withdrawnAt[id] = now
			c.config.Log.Warn("raised minimum withdrawn", "pool", id, "reason", unmetWarning.String())
		}
		if _, withdrawn := c.withdrawnAt[id]; !withdrawn {
			c.inForce[id] = m
			c.reportChanges(m, earlier)
		}
	}
}

// planStillValid reports whether nothing that the plan rests on has changed. In particular, a
// minimum ends with the loop in which its pool grew.
func (c *Controller) planStillValid(now time.Time) bool {
	if len(c.planned) == 0 || now.Sub(c.plannedAt) > planLifetime || !c.config.Planner.Enforcing() {
		return false
	}
	pools, pending := c.config.Pools.Snapshot(), c.pending()
	return !slices.ContainsFunc(c.planned, func(need Need) bool {
		p, found := pools.Get(need.Pool.ID)
		return !found || p.Target != need.Pool.Target || p.CanChooseZones != need.Pool.CanChooseZones || !pending.IsSuperset(uidsOf(need.pods()))
	})
}

func (c *Controller) isWithdrawn(poolID string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(c.withdrawnAt[poolID]) < withdrawFor
}

// reportChanges reports what is new since the last loop.
func (c *Controller) reportChanges(m, earlier minimum) {
	why := m.String()
	if earlier.Pool == nil || earlier.size() != m.size() {
		c.config.Log.Info("minimum raised", "pool", m.Pool.ID, "minimum", m.size(), "why", why)
	}
	alreadyReported := uidsOf(earlier.pods())
	for _, pod := range m.pods() {
		if !alreadyReported.Has(pod.UID) {
			c.config.Events.Eventf(pod, corev1.EventTypeNormal, MinimumRaised, "In pool %s, %s", m.Pool.Name, why)
		}
	}
}

// Minimum is the size that the pool should be grown to in this loop, or zero.
func (c *Controller) Minimum(poolID string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m, raised := c.inForce[poolID]; raised {
		return m.size()
	}
	return 0
}

var unmetWarning = condition.New(condition.MinimumUnmet,
	"the autoscaler did not grow the pool when its minimum was raised for pending pods",
	"check that the autoscaler has --enforce-node-group-min-size, and room under its own limits")

// Report is what has been done about one overlooked pool.
type Report struct {
	// Raises describes the minimum in force, and the earlier ones whose pods are still pending.
	Raises   []string
	Warnings condition.List
}

// Report describes a pool.
func (c *Controller) Report(poolID string) Report {
	c.mu.Lock()
	defer c.mu.Unlock()
	var report Report
	alreadyOrderedFor := c.raises.podsWithNodesOrdered(c.nodesWereTaken)
	for _, r := range c.raises {
		if r.Pool == poolID && r.met() {
			text := fmt.Sprintf("the minimum was raised to %d %s. The pool grew at %s", r.Size, r.Why, r.MetAt.Format(time.RFC3339))
			if alreadyOrderedFor.HasAll(r.Pods...) {
				text += ", and is not grown again for the same pods"
			}
			report.Raises = append(report.Raises, text)
		}
	}
	if m, raised := c.inForce[poolID]; raised && c.calledByAutoscaler() {
		report.Raises = append(report.Raises, m.String())
	}
	if _, withdrawn := c.withdrawnAt[poolID]; withdrawn {
		report.Warnings = condition.List{unmetWarning}
	}
	if warning, found := c.zoneWarnings[poolID]; found {
		report.Warnings = append(report.Warnings, warning)
	}
	return report
}
