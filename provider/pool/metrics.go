package pool

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

type callMetrics struct {
	total    *prometheus.CounterVec
	duration *prometheus.HistogramVec
}

func newCallMetrics(registry prometheus.Registerer) callMetrics {
	metrics := promauto.With(registry)
	return callMetrics{
		total: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "nodeweir_cloud_operations_total",
			Help: "Operations on a cloud, each of one or more API calls, by result.",
		}, []string{"operation", "result"}),
		duration: metrics.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "nodeweir_cloud_operation_duration_seconds",
			Help:    "Time that an operation on a cloud took, with its pages and retries.",
			Buckets: []float64{.05, .1, .25, .5, 1, 2.5, 5, 10, 30, 120},
		}, []string{"operation"}),
	}
}

func (m callMetrics) observe(operation string, began time.Time, err error) error {
	m.total.WithLabelValues(operation, resultOf(err)).Inc()
	m.duration.WithLabelValues(operation).Observe(time.Since(began).Seconds())
	return err
}

func resultOf(err error) string {
	switch {
	case err == nil:
		return "ok"
	case errors.Is(err, cloud.ErrOutcomeUnknown):
		return "unknown"
	case errors.Is(err, cloud.ErrThrottled):
		return "throttled"
	case errors.Is(err, cloud.ErrForbidden):
		return "forbidden"
	case errors.Is(err, cloud.ErrRejected):
		return "rejected"
	case errors.Is(err, cloud.ErrNotFound):
		return "not_found"
	}
	return "error"
}

// measuredCloud counts and times the operations of any cloud alike.
type measuredCloud struct {
	cloud   cloud.Cloud
	metrics callMetrics
}

func (c measuredCloud) List(ctx context.Context) (cloud.Listing, error) {
	began := time.Now()
	listing, err := c.cloud.List(ctx)
	return listing, c.metrics.observe("list", began, err)
}

func (c measuredCloud) Read(ctx context.Context, id string) (cloud.Group, error) {
	began := time.Now()
	g, err := c.cloud.Read(ctx, id)
	return g, c.metrics.observe("read", began, err)
}

func (c measuredCloud) Machine(ctx context.Context, g cloud.Group) (cloud.Machine, error) {
	began := time.Now()
	machine, err := c.cloud.Machine(ctx, g)
	return machine, c.metrics.observe("machine", began, err)
}

func (c measuredCloud) Grow(ctx context.Context, g cloud.Group, delta int) error {
	return c.metrics.observe("grow", time.Now(), c.cloud.Grow(ctx, g, delta))
}

func (c measuredCloud) Delete(ctx context.Context, g cloud.Group, instanceIDs []string) error {
	return c.metrics.observe("delete", time.Now(), c.cloud.Delete(ctx, g, instanceIDs))
}

func (c measuredCloud) Cancel(ctx context.Context, g cloud.Group, n int) error {
	return c.metrics.observe("cancel", time.Now(), c.cloud.Cancel(ctx, g, n))
}

// snapshotCollector reports the Snapshot when scraped, so that a pool's series
// end when the pool does.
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
			gauge("refused", "1 if the pool is not offered to the autoscaler.", func(p *Pool) int64 { return oneIf(p.Refusal != "") }),
			gauge("faults", "Kinds of read that are failing for the pool.", func(p *Pool) int64 { return int64(len(p.Faults)) }),
			gauge("launches_failing", "1 if the cloud cannot launch what was ordered.", func(p *Pool) int64 { return oneIf(!p.FailingSince.IsZero()) }),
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
		states := map[cloud.State]float64{cloud.Ordered: 0, cloud.Starting: 0, cloud.Running: 0, cloud.Parked: 0, cloud.Deleting: 0}
		for _, instance := range p.Instances {
			states[instance.State]++
		}
		for state, count := range states {
			metrics <- prometheus.MustNewConstMetric(c.instances, prometheus.GaugeValue, count, p.ID, string(state))
		}
	}
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}
