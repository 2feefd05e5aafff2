package autoscaler

import (
	"slices"
	"testing"
	"time"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/testenv/chart"
)

func TestEmbeddedAutoscalerFollowsTheChart(t *testing.T) {
	release := require.Value(chart.Rendered(chart.Balanced, embeddedVersion))(t)
	options := require.Value(parseLoopFlags(release.AutoscalerFlags.With("--node-info-cache-expire-time=7m")))(t)
	if !slices.Contains(release.AutoscalerFlags, "--expander="+options.ExpanderNames) || options.NodeInfoCacheExpireTime != 7*time.Minute ||
		!options.BalanceSimilarNodeGroups || !slices.Contains(options.BalancingExtraIgnoredLabels, "topology.gke.io/zone") {
		t.Errorf("%q became %+v", release.AutoscalerFlags, options)
	}
	if _, err := parseLoopFlags(release.AutoscalerFlags.With("--salvo-scale-up")); err == nil {
		t.Error("a flag that the loop cannot obey was accepted")
	}
}
