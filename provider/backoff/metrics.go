package backoff

import "github.com/prometheus/client_golang/prometheus"

var (
	activeDesc  = prometheus.NewDesc("nodeweir_pool_backoff", "1 while the autoscaler does not grow the pool, after a failed scale-up.", []string{"pool"}, nil)
	nextTryDesc = prometheus.NewDesc("nodeweir_pool_backoff_end_timestamp_seconds", "About when the autoscaler may try the pool again, or 0.", []string{"pool"}, nil)
)

// Describe implements prometheus.Collector.
func (*Tracker) Describe(descs chan<- *prometheus.Desc) {
	descs <- activeDesc
	descs <- nextTryDesc
}

// Collect implements prometheus.Collector.
func (t *Tracker) Collect(metrics chan<- prometheus.Metric) {
	for _, p := range t.pools() {
		var active, nextTry float64
		if b := t.Of(p.ID); b != nil {
			active, nextTry = 1, float64(b.NextTry.Unix())
		}
		metrics <- prometheus.MustNewConstMetric(activeDesc, prometheus.GaugeValue, active, p.ID)
		metrics <- prometheus.MustNewConstMetric(nextTryDesc, prometheus.GaugeValue, nextTry, p.ID)
	}
}
