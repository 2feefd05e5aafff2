package saved

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/nodeweir/nodeweir/internal/status"
)

var (
	labels        = []string{"pool", "cause"}
	nodeHoursDesc = prometheus.NewDesc("nodeweir_saved_node_hours_total", "Node-hours saved, at the least. The cause observed is what enforcing would have saved.", labels, nil)
	dollarsDesc   = prometheus.NewDesc("nodeweir_saved_dollars_total", "US dollars saved, at the least. The cause observed is what enforcing would have saved.", labels, nil)
)

// Describe implements prometheus.Collector.
func (*Counter) Describe(descs chan<- *prometheus.Desc) {
	descs <- nodeHoursDesc
	descs <- dollarsDesc
}

// Collect implements prometheus.Collector. Each series starts at zero, so that its first increase shows in a rate.
func (c *Counter) Collect(metrics chan<- prometheus.Metric) {
	var zeros status.Saved
	for _, p := range c.config.Pools.Snapshot().Pools() {
		for _, cause := range []status.SavingCause{status.Consolidating, status.Observed, status.ScaleUpTrimmed, status.ScaleUpAvoided} {
			zeros.Entries = append(zeros.Entries, status.Saving{Pool: p.ID, Cause: cause})
		}
	}
	for _, s := range c.Total().Plus(1, zeros).Entries {
		metrics <- prometheus.MustNewConstMetric(nodeHoursDesc, prometheus.CounterValue, s.NodeHours, s.Pool, string(s.Cause))
		metrics <- prometheus.MustNewConstMetric(dollarsDesc, prometheus.CounterValue, s.Dollars, s.Pool, string(s.Cause))
	}
}
