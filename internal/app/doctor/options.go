package doctor

import (
	"fmt"

	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/status"
)

// firstWithAllOptions is the first minor release whose externalgrpc client has
// zeroOrMaxNodeScaling and ignoreDaemonSetsUtilization. Earlier ones treat both
// as false for every pool that has any option, whatever their flags say. See
// NodeGroup.GetOptions in the autoscaler's cloudprovider/externalgrpc.
const firstWithAllOptions = 33

// unsupportedOptions finds the options that do not reach an autoscaler before firstWithAllOptions.
func (s *snapshot) unsupportedOptions(ca *component) []Finding {
	ignoresDaemonSets := ca.flags.isSetTo("ignore-daemonsets-utilization", true)
	var zeroOrMax, daemonSets []string
	for _, pool := range s.status.Pools {
		if pool.Options[status.ZeroOrMaxNodeScaling] == "true" {
			zeroOrMax = append(zeroOrMax, pool.Name)
		}
		if own := pool.Options[status.IgnoreDaemonSetsUtilization]; own == "true" || own == "" && ignoresDaemonSets && len(pool.Options) > 0 {
			daemonSets = append(daemonSets, pool.Name)
		}
	}

	var findings []Finding
	report := func(option string, pools []string, l impact, otherwise string) {
		if len(pools) > 0 {
			findings = append(findings, Finding{
				Severity: l.severity, Object: ca.workload.String(), Effect: l.effect,
				Problem: fmt.Sprintf("before 1.%d, externalgrpc turns %s off for %s", firstWithAllOptions, option, phrase.Named("pool", pools)),
				Fix:     fmt.Sprintf("upgrade the cluster and the autoscaler to 1.%d; or %s", firstWithAllOptions, otherwise),
			})
		}
	}
	report(status.ZeroOrMaxNodeScaling, zeroOrMax, impact{Warning, "such a pool grows and shrinks node by node"}, "remove the option")
	report(status.IgnoreDaemonSetsUtilization, daemonSets, impact{Wastes, "DaemonSet pods count as use, and may keep an idle node"},
		"raise the pool's scaleDownUtilizationThreshold; or set --ignore-daemonsets-utilization, and give the pool no option of its own")
	return findings
}
