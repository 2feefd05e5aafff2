package disruption

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	rotations, consolidations, consolidatedNodes *prometheus.CounterVec
	overdue                                      *prometheus.GaugeVec
	saving                                       prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer) metrics {
	with := promauto.With(registerer)
	m := metrics{
		rotations: with.NewCounterVec(prometheus.CounterOpts{
			Name: "nodeweir_rotations_total", Help: "Rotations that have ended, by outcome: rotated or undone.",
		}, []string{"pool", "outcome"}),
		overdue: with.NewGaugeVec(prometheus.GaugeOpts{
			Name: "nodeweir_rotation_overdue_nodes", Help: "Nodes that are older than their pool's maxNodeAge.",
		}, []string{"pool"}),
		consolidations: with.NewCounterVec(prometheus.CounterOpts{
			Name: "nodeweir_consolidations_total", Help: "Moves to cheaper nodes that have ended, by outcome: done or undone.",
		}, []string{"outcome"}),
		consolidatedNodes: with.NewCounterVec(prometheus.CounterOpts{
			Name: "nodeweir_consolidation_nodes_total", Help: "Nodes that moves have changed, by action: added or removed.",
		}, []string{"pool", "action"}),
		saving: with.NewCounter(prometheus.CounterOpts{
			Name: "nodeweir_consolidation_hourly_saving_dollars_total", Help: "The sum of the hourly savings of the moves that are done, in US dollars.",
		}),
	}
	m.consolidations.WithLabelValues("done")
	m.consolidations.WithLabelValues("undone")
	return m
}
