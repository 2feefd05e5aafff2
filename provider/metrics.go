package provider

import (
	"context"
	"runtime/debug"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

type metrics struct {
	requests    *prometheus.CounterVec
	duration    *prometheus.HistogramVec
	lastRefresh prometheus.Gauge
}

func newMetrics(registry prometheus.Registerer) metrics {
	factory := promauto.With(registry)
	return metrics{
		requests: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "nodeweir_provider_requests_total",
			Help: "Calls from the autoscaler to the provider, by gRPC status.",
		}, []string{"method", "code"}),
		duration: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "nodeweir_provider_request_duration_seconds",
			Help:    "Time taken to answer a call from the autoscaler.",
			Buckets: []float64{.001, .01, .1, .5, 1, 2.5, 5, 30},
		}, []string{"method"}),
		lastRefresh: factory.NewGauge(prometheus.GaugeOpts{
			Name: "nodeweir_provider_last_refresh_timestamp_seconds",
			Help: "When an autoscaler last began a loop against this process.",
		}),
	}
}

// instrument counts and times a method, and turns a panic into an error. A loop makes
// tens of thousands of calls, so unlike an interceptor it looks up the metrics' labels
// only once for successful calls.
func (s *Server) instrument(method grpc.MethodDesc) grpc.MethodDesc {
	name, handle := method.MethodName, method.Handler
	succeeded := s.metrics.requests.WithLabelValues(name, codes.OK.String())
	duration := s.metrics.duration.WithLabelValues(name)
	method.Handler = func(server any, ctx context.Context, decode func(any) error, interceptor grpc.UnaryServerInterceptor) (reply any, err error) {
		began := time.Now()
		defer func() {
			if cause := recover(); cause != nil {
				s.log.Error("provider call panicked", "method", name, "panic", cause, "stack", string(debug.Stack()))
				err = status.Errorf(codes.Internal, "%s failed inside nodeweir: see its log", name)
			}
			ended := time.Now()
			s.lastCallAt.Store(ended.UnixNano())
			duration.Observe(ended.Sub(began).Seconds())
			if err == nil {
				succeeded.Inc()
			} else {
				s.metrics.requests.WithLabelValues(name, status.Code(err).String()).Inc()
			}
		}()
		return handle(server, ctx, decode, interceptor)
	}
	return method
}
