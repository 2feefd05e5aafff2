package guard

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/nodeweir/nodeweir/internal/config"
)

type metrics struct {
	verdicts, held, avoided, expired, failOpen, bypassed *prometheus.CounterVec
	duration                                             prometheus.Histogram
}

func newMetrics(registry prometheus.Registerer) *metrics {
	factory := promauto.With(registry)
	return &metrics{
		verdicts: counters(factory, "verdicts_total", "Verdicts: no option is left (veto), one that is left needs only some of its nodes (trim), or neither (allow).",
			"outcome", allow, trim, veto),
		held: counters(factory, "held_pods_total", "Pods that were held, or that a pool was ruled out for. A pod counts each time its reason changes.",
			"reason", reasons...),
		avoided: counters(factory, "nodes_avoided_total", "Nodes that were not bought (enforce) or were bought in vain (observe).",
			"mode", config.Enforce, config.Observe),
		expired: counters(factory, "expired_holds_total", "Holds that expired with the pod still pending.",
			"reason", FitsExistingNode, VolumePending, FitsWarmingNode, FitsComingNode, AwaitingProbe),
		failOpen: counters(factory, "fail_open_total", "Requests that were allowed because the guard could not evaluate them.",
			"cause", causeStale, causeTimeout, causePanic, causeError),
		bypassed: counters(factory, "bypassed_total", "Increases above a pool's minimum that got past the guard.",
			"cause", bypasses...),
		duration: factory.NewHistogram(prometheus.HistogramOpts{
			Name: "nodeweir_guard_verdict_duration_seconds", Help: "Time taken to reach a verdict.",
			Buckets: prometheus.ExponentialBuckets(0.001, 2, 13),
		}),
	}
}

// counters starts each series at zero, so that its first increase shows in a rate.
func counters[V ~string](factory promauto.Factory, name, help, label string, values ...V) *prometheus.CounterVec {
	vector := factory.NewCounterVec(prometheus.CounterOpts{Name: "nodeweir_guard_" + name, Help: help}, []string{label})
	for _, value := range values {
		vector.WithLabelValues(string(value))
	}
	return vector
}
