package status

import (
	"fmt"

	"github.com/nodeweir/nodeweir/internal/config"
)

// The options that the doctor looks for in Pool.Options.
const (
	ZeroOrMaxNodeScaling        = "zeroOrMaxNodeScaling"
	IgnoreDaemonSetsUtilization = "ignoreDaemonSetsUtilization"
)

// describeOptions lists those that are set, under their names in the config.
func describeOptions(o config.AutoscalingOptions) map[string]string {
	options := map[string]string{}
	addOption(options, "scaleDownUtilizationThreshold", o.ScaleDownUtilizationThreshold)
	addOption(options, "scaleDownGpuUtilizationThreshold", o.ScaleDownGPUUtilizationThreshold)
	addOption(options, "scaleDownUnneededTime", o.ScaleDownUnneededTime)
	addOption(options, "scaleDownUnreadyTime", o.ScaleDownUnreadyTime)
	addOption(options, "maxNodeProvisionTime", o.MaxNodeProvisionTime)
	addOption(options, ZeroOrMaxNodeScaling, o.ZeroOrMaxNodeScaling)
	addOption(options, IgnoreDaemonSetsUtilization, o.IgnoreDaemonSetsUtilization)
	return options
}

func addOption[T comparable](options map[string]string, name string, value *T) {
	if value != nil {
		options[name] = fmt.Sprint(*value)
	}
}
