package pool

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// snapshotCollector reports the Snapshot when scraped, so that a pool's series
// disappear when the pool does.
type snapshotCollector struct {
	store           *Store
	gauges          []poolGauge
	instances       *prometheus.Desc
	discoveryFaults *prometheus.Desc
}

type poolGauge struct {
	desc  *prometheus.Desc
	value func(*Pool) int64
}

func newSnapshotCollector(store *Store) snapshotCollector {
	gauge := func(name, help string, value func(*Pool) int64) poolGauge {
		return poolGauge{prometheus.NewDesc("nodeweir_pool_"+name, help, []string{"pool"}, nil), value}
	}
	return snapshotCollector{
		store: store,
		gauges: []poolGauge{
			gauge("target", "Machines that the pool is meant to have.", func(p *Pool) int64 { return int64(p.Target) }),
			gauge("min", "The pool's configured minimum.", func(p *Pool) int64 { return int64(p.Min) }),
			gauge("max", "The pool's maximum.", func(p *Pool) int64 { return int64(p.Max) }),
			gauge("refused", "1 if the pool is not offered to the autoscaler.", func(p *Pool) int64 { return oneIf(!p.Refusal.IsZero()) }),
			gauge("faults", "Kinds of read that are failing for the pool.", func(p *Pool) int64 { return int64(len(p.Faults)) }),
			gauge("launches_failing", "1 if the cloud cannot launch what was ordered.", func(p *Pool) int64 {
				return oneIf(!p.FailingSince.IsZero() || time.Since(p.DirectLaunchFailedAt) < AutoscalerBackoff)
			}),
			gauge("last_read_timestamp_seconds", "When the cloud last reported the pool.", func(p *Pool) int64 { return max(0, p.ReadAt.Unix()) }),
		},
		instances:       prometheus.NewDesc("nodeweir_pool_instances", "The pool's instances and placeholders, by state.", []string{"pool", "state"}, nil),
		discoveryFaults: prometheus.NewDesc("nodeweir_discovery_faults", "Clouds, zones and groups that discovery is failing on.", nil, nil),
	}
}

func (c snapshotCollector) Describe(descs chan<- *prometheus.Desc) {
	descs <- c.instances
	descs <- c.discoveryFaults
	for _, gauge := range c.gauges {
		descs <- gauge.desc
	}
}

func (c snapshotCollector) Collect(metrics chan<- prometheus.Metric) {
	snapshot := c.store.Snapshot()
	metrics <- prometheus.MustNewConstMetric(c.discoveryFaults, prometheus.GaugeValue, float64(len(snapshot.Faults())))
	for _, p := range snapshot.All() {
		for _, gauge := range c.gauges {
			metrics <- prometheus.MustNewConstMetric(gauge.desc, prometheus.GaugeValue, float64(gauge.value(p)), p.ID)
		}
		states := map[cloud.State]float64{cloud.Ordered: 0, cloud.Booting: 0, cloud.Running: 0, cloud.Standby: 0, cloud.Deleting: 0}
		for _, instance := range p.Instances {
			states[instance.State]++
		}
		for state, count := range states {
			metrics <- prometheus.MustNewConstMetric(c.instances, prometheus.GaugeValue, count, p.ID, string(state))
		}
	}
}

func oneIf(b bool) int64 {
	if b {
		return 1
	}
	return 0
}
