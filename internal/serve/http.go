package serve

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"
)

// serveHTTP serves metrics and probes. The port is open to the pod network, so
// it offers nothing else, and no fault's text.
func (s *server) serveHTTP(ctx context.Context, running *errgroup.Group, listener net.Listener) {
	if listener == nil {
		return
	}
	errorLog := slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(s.metrics, promhttp.HandlerOpts{ErrorLog: errorLog, ErrorHandling: promhttp.ContinueOnError}))
	// An outage of the cloud or the API server is nothing that a restart mends.
	mux.Handle("GET /healthz", probe(func() bool { return true }))
	mux.Handle("GET /readyz", probe(func() bool { return s.announced.Load() && ctx.Err() == nil }))

	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, ErrorLog: errorLog}
	running.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return fmt.Errorf("serve %s: %w", listener.Addr(), err)
		}
		return nil
	})
	running.Go(func() error {
		<-ctx.Done()
		return server.Close()
	})
}

func probe(passes func() bool) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if !passes() {
			http.Error(w, "not ready: the log says why", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}

func newRegistry(version string) *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	promauto.With(registry).NewGauge(prometheus.GaugeOpts{
		Name: "nodeweir_build_info", Help: "Always 1, labelled with the version.", ConstLabels: prometheus.Labels{"version": version},
	}).Set(1)
	return registry
}

func (s *server) registerMetrics() {
	gauge := func(name, help string, value func() float64) {
		promauto.With(s.metrics).NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, value)
	}
	gauge("nodeweir_paused", "1 while nodeweir is paused.", func() float64 {
		if s.pause.Paused() {
			return 1
		}
		return 0
	})
	gauge("nodeweir_certificate_expiry_timestamp_seconds", "When the server's certificate expires.", func() float64 {
		return float64(s.certs.Expiry().Unix())
	})
}
