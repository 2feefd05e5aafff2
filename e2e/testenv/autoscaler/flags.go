package autoscaler

import (
	"debug/buildinfo"
	"fmt"
	"sync"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/version"
	caconfig "sigs.k8s.io/cluster-autoscaler/pkg/config"

	"github.com/nodeweir/nodeweir/e2e/testenv/chart"
)

// Chart is what the chart renders for the autoscaler that Start runs.
func Chart(values chart.Values) (chart.Release, error) {
	kubernetes, err := minor()
	if err != nil {
		return chart.Release{}, err
	}
	return chart.Rendered(values, kubernetes)
}

// minor is the autoscaler's minor version. A released binary has no flag that prints it, so it is
// read from the version of Kubernetes that the binary was built with.
var minor = sync.OnceValues(func() (string, error) {
	if Released() == "" {
		return embeddedVersion, nil
	}
	build, err := buildinfo.ReadFile(Released())
	if err != nil {
		return "", err
	}
	for _, module := range build.Deps {
		if v, err := version.ParseSemantic(module.Version); err == nil && module.Path == "k8s.io/kubernetes" {
			return fmt.Sprintf("%d.%d", v.Major(), v.Minor()), nil
		}
	}
	return "", fmt.Errorf("%s does not say which Kubernetes it was built from", Released())
})

// ForgetsOrders reports whether the autoscaler stops counting unregistered nodes as upcoming when it
// restarts, as it does from 1.36.
func ForgetsOrders() (bool, error) {
	release, err := minor()
	if err != nil {
		return false, err
	}
	return version.MustParseGeneric(release).AtLeast(version.MajorMinor(1, 36)), nil
}

// ConnectionFlags point the autoscaler at nodeweir's expander, and at its provider if CloudConfig
// is set.
func (e Endpoints) ConnectionFlags() []string {
	flags := []string{"--grpc-expander-url=" + e.Expander, "--grpc-expander-cert=" + e.ExpanderCert}
	if e.CloudConfig != "" {
		flags = append(flags, "--cloud-config="+e.CloudConfig)
	}
	return flags
}

// chartFlags are the chart's flags, overridden by the endpoints and the settings.
func (c Config) chartFlags() (chart.Flags, error) {
	values := chart.Defaults
	if c.Balance {
		values = chart.Balanced
	}
	release, err := Chart(values)
	flags := release.AutoscalerFlags.With(c.ConnectionFlags()...)
	if c.ScanInterval != 0 {
		flags = flags.With("--scan-interval=" + c.ScanInterval.String())
	}
	if c.Expanders != "" {
		flags = flags.With("--expander=" + c.Expanders)
	}
	return flags, err
}

// ignoredByEmbedded are the chart's flags that do not apply to the embedded autoscaler. It has
// one provider, always leaves CSI awareness off, and shares its feature gates and its client
// with the control plane. It loops on a timer, and never waits for a pod to age.
var ignoredByEmbedded = []string{
	"--cloud-provider", "--cloud-config", "--enable-csi-node-aware-scheduling", "--feature-gates",
	"--kube-client-qps", "--kube-client-burst", "--frequent-loops-enabled", "--bypassed-scheduler-names",
}

// parseLoopFlags refuses an unknown flag, so that the embedded autoscaler cannot fall behind the
// chart unnoticed. The defaults are the released autoscaler's.
func parseLoopFlags(args chart.Flags) (caconfig.AutoscalingOptions, error) {
	o := caconfig.AutoscalingOptions{
		ExpendablePodsPriorityCutoff: -10,
		MaxTotalUnreadyPercentage:    45,
		OkTotalUnreadyCount:          3,
		MaxBinpackingTime:            5 * time.Minute,
		NodeGroupDefaults: caconfig.NodeGroupAutoscalingOptions{
			MaxNodeProvisionTime: 15 * time.Minute,
			MaxNodeStartupTime:   15 * time.Minute,
		},
	}
	flags := pflag.NewFlagSet("autoscaler", pflag.ContinueOnError)
	flags.StringVar(&o.ConfigNamespace, "namespace", "kube-system", "")
	flags.StringVar(&o.ExpanderNames, "expander", "least-waste", "")
	flags.StringVar(&o.GRPCExpanderURL, "grpc-expander-url", "", "")
	flags.StringVar(&o.GRPCExpanderCert, "grpc-expander-cert", "", "")
	flags.DurationVar(&o.ScanInterval, "scan-interval", 10*time.Second, "")
	flags.DurationVar(&o.NodeInfoCacheExpireTime, "node-info-cache-expire-time", 87600*time.Hour, "")
	flags.BoolVar(&o.EnforceNodeGroupMinSize, "enforce-node-group-min-size", false, "")
	flags.BoolVar(&o.BalanceSimilarNodeGroups, "balance-similar-node-groups", false, "")
	flags.StringArrayVar(&o.BalancingExtraIgnoredLabels, "balancing-ignore-label", nil, "")
	if err := flags.Parse(args.Without(ignoredByEmbedded...)); err != nil {
		return o, fmt.Errorf("the chart sets a flag that the embedded autoscaler lacks; add it to parseLoopFlags: %w", err)
	}
	return o, nil
}
