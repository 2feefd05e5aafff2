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

// instrumentedCloud counts and times the operations of a cloud.
type instrumentedCloud struct {
	cloud   cloud.Cloud
	metrics callMetrics
}

func (c instrumentedCloud) List(ctx context.Context) (cloud.Listing, error) {
	began := time.Now()
	listing, err := c.cloud.List(ctx)
	return listing, c.metrics.observe("list", began, err)
}

func (c instrumentedCloud) Read(ctx context.Context, id string) (cloud.Group, error) {
	began := time.Now()
	g, err := c.cloud.Read(ctx, id)
	return g, c.metrics.observe("read", began, err)
}

func (c instrumentedCloud) MachineSpec(ctx context.Context, g cloud.Group) (cloud.MachineSpec, error) {
	began := time.Now()
	machine, err := c.cloud.MachineSpec(ctx, g)
	return machine, c.metrics.observe("machine", began, err)
}

func (c instrumentedCloud) Increase(ctx context.Context, g cloud.Group, delta int) error {
	return c.metrics.observe("grow", time.Now(), c.cloud.Increase(ctx, g, delta))
}

func (c instrumentedCloud) LaunchDirectly(ctx context.Context, g cloud.Group, r cloud.DirectLaunchRequest) (cloud.DirectLaunchResult, error) {
	began := time.Now()
	result, err := c.cloud.LaunchDirectly(ctx, g, r)
	if errors.Is(err, cloud.ErrCannotLaunchDirectly) {
		return result, err // That is no failure to grow: the Increase that follows is counted.
	}
	return result, c.metrics.observe("grow", began, err)
}

func (c instrumentedCloud) CanLaunchDirectly(ctx context.Context, id string) (bool, error) {
	began := time.Now()
	can, err := c.cloud.CanLaunchDirectly(ctx, id)
	return can, c.metrics.observe("read", began, err)
}

func (c instrumentedCloud) Delete(ctx context.Context, g cloud.Group, instanceIDs []string, callerWaiting cloud.CallerWaiting) error {
	return c.metrics.observe("delete", time.Now(), c.cloud.Delete(ctx, g, instanceIDs, callerWaiting))
}

func (c instrumentedCloud) Cancel(ctx context.Context, g cloud.Group, n int, callerWaiting cloud.CallerWaiting) error {
	return c.metrics.observe("cancel", time.Now(), c.cloud.Cancel(ctx, g, n, callerWaiting))
}
