package serve

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

func newRegistry(version string) *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	promauto.With(registry).NewGauge(prometheus.GaugeOpts{
		Name: "nodeweir_build_info", Help: "Always 1, labelled with the version.", ConstLabels: prometheus.Labels{"version": version},
	}).Set(1)
	return registry
}

func (s *server) registerMetrics() {
	s.metrics.MustRegister(s.backoffs, s.saved)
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
