package compare

import (
	"github.com/nodeweir/nodeweir/e2e/testenv/chart"
)

// Side is one of the two installations that a case is run against.
type Side string

// The sides.
const (
	Baseline     Side = "baseline"
	WithNodeweir Side = "nodeweir"
)

// values are the chart's values for the side, or empty if it does not install the chart.
func (s Side) values(c Case) chart.Values {
	switch {
	case s == Baseline:
		return ""
	case c.Observing:
		return chart.Observing
	default:
		return chart.Defaults
	}
}

// autoscalerFlags are those that both sides get.
func (c Case) autoscalerFlags() chart.Flags {
	flags := chart.Flags{"--v=4"}
	if c.UnneededTime != 0 {
		flags = flags.With("--scale-down-unneeded-time="+c.UnneededTime.String(),
			"--scale-down-delay-after-add="+scanInterval.String(), "--unremovable-node-recheck-timeout="+scanInterval.String())
	}
	return flags
}
