package policy

import (
	"errors"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// Report is the current state of one pool's policy.
type Report struct {
	// Minimum is the minimum in force, without Config.Demand. BaseMinimum also leaves out the
	// replacement nodes of a rotation or a consolidation, so it is the size that must remain after the move.
	Minimum     Minimum
	BaseMinimum int
	// MinimumUntil is the earliest time at which Minimum falls by itself, if it is due to.
	MinimumUntil time.Time
	NextSchedule Opening
	// Unmet reports that the autoscaler has had time to reach Minimum, and has not.
	Unmet bool
	// RemovalsBlocked says why no ready node may be removed now, if so.
	RemovalsBlocked string
	// RemovalsBlockedUntil is set only if the reason is minInterval or a closed window.
	RemovalsBlockedUntil time.Time
	// MinIntervalUntil is when minInterval next lets a removal start.
	MinIntervalUntil time.Time
	Warnings         condition.List
}

// Report describes a pool to which policy Applies.
func (c *Controller) Report(p *pool.Pool) Report {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	return c.report(c.current(p, now), now)
}

func (c *Controller) report(s *poolState, now time.Time) Report {
	unmet := s.unmet(now)
	r := Report{
		Minimum: s.inForce(), BaseMinimum: min(s.baseMinimum().Nodes, s.pool.Max), Unmet: !unmet.IsZero(), MinIntervalUntil: c.minIntervalUntil(s),
		Warnings: slices.DeleteFunc(condition.List{unmet, s.aboveMax()}, condition.Condition.IsZero),
	}
	r.MinimumUntil, r.NextSchedule = s.minimumUntil(now), nextSchedule(s.pool, now)
	if err := c.checkScaleDown(s, now); err != nil {
		r.RemovalsBlocked = err.Error()
		if timed, ok := errors.AsType[timedError](err); ok {
			r.RemovalsBlockedUntil = timed.until
		}
	}
	return r
}

var (
	minimumDesc = prometheus.NewDesc("nodeweir_policy_minimum_nodes", "The minimum in force in a pool that has a policy.", []string{"pool"}, nil)
	unmetDesc   = prometheus.NewDesc("nodeweir_policy_minimum_unmet", "1 while the autoscaler leaves a pool under a raised minimum.", []string{"pool"}, nil)
)

// Describe implements prometheus.Collector.
func (*Controller) Describe(descs chan<- *prometheus.Desc) {
	descs <- minimumDesc
	descs <- unmetDesc
}

// Collect implements prometheus.Collector.
func (c *Controller) Collect(metrics chan<- prometheus.Metric) {
	for _, p := range c.pools.Snapshot().Pools() {
		if !Applies(p) {
			continue
		}
		report, unmet := c.Report(p), 0.0
		if report.Unmet {
			unmet = 1
		}
		metrics <- prometheus.MustNewConstMetric(minimumDesc, prometheus.GaugeValue, float64(report.Minimum.Nodes), p.ID)
		metrics <- prometheus.MustNewConstMetric(unmetDesc, prometheus.GaugeValue, unmet, p.ID)
	}
}
