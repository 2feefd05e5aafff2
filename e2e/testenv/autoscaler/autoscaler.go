// Package autoscaler runs Cluster Autoscaler against nodeweir, in one of two forms.
//
// By default it runs the embedded autoscaler: a small loop of ours around the autoscaler's own
// scale-up code, from sigs.k8s.io/cluster-autoscaler. That loop never scales down. If
// CLUSTER_AUTOSCALER names a released binary, it runs that instead.
//
// The autoscaler's expander messages have the same protobuf names as
// nodeweir's, so no program can link both this package and nodeweir's expander.
package autoscaler

import (
	"context"
	"os"
	"os/exec"
	"time"

	"github.com/nodeweir/nodeweir/e2e/testenv/chart"
	"github.com/nodeweir/nodeweir/e2e/testenv/process"
)

// embeddedVersion is the version of the library that the embedded autoscaler uses.
const embeddedVersion = "1.37"

// Released is the path of the released binary to run, or empty for the embedded autoscaler.
func Released() string { return os.Getenv("CLUSTER_AUTOSCALER") }

// Describe says which autoscaler Start runs.
func Describe() string {
	if Released() != "" {
		return "the released Cluster Autoscaler at " + Released()
	}
	return "Cluster Autoscaler " + embeddedVersion + "'s scale-up code, embedded"
}

// Endpoints are where the autoscaler finds nodeweir.
type Endpoints struct {
	// CloudConfig is the path of the file that names the provider's socket.
	CloudConfig string
	// Expander is an address, and ExpanderCert the path of its trust root.
	Expander, ExpanderCert string
}

// Settings are the autoscaler's flags that scenarios vary. Those left at zero,
// and all others, are as the chart has them.
type Settings struct {
	ScanInterval time.Duration
	// Expanders is the chain, such as "grpc,least-waste".
	Expanders string
	// Balance spreads an increase over similar pools.
	Balance bool
	// Flags are for the released binary alone.
	Flags []string
}

// Config is all that an autoscaler is started with.
type Config struct {
	Endpoints
	Settings
	Kubeconfig string
	// Log is the file that its output is appended to.
	Log string
}

// Start runs the autoscaler until stop is called, or ctx ends.
func Start(ctx context.Context, config Config) (stop func(), err error) {
	flags, err := config.chartFlags()
	if err != nil {
		return nil, err
	}
	if Released() == "" {
		return startLoop(ctx, config, flags)
	}
	// At the default of five API calls a second, the autoscaler's own writes would slow its loops.
	flags = flags.With("--kube-client-qps=200", "--kube-client-burst=200", "--v=2").With(config.Flags...)
	released, err := process.Start(Command(ctx, config.Kubeconfig, nil, flags), config.Log)
	if err != nil {
		return nil, err
	}
	return released.Kill, nil
}

// Command prepares the released binary to run without leader election. It inherits no environment,
// so it cannot reach a real cluster, credential or endpoint.
func Command(ctx context.Context, kubeconfig string, env []string, flags chart.Flags) *exec.Cmd {
	cmd := exec.CommandContext(ctx, Released(), flags.With("--kubeconfig="+kubeconfig, "--address=127.0.0.1:0", "--leader-elect=false")...)
	cmd.Env = append([]string{"AWS_EC2_METADATA_DISABLED=true", "GCE_METADATA_HOST=127.0.0.1:1"}, env...)
	return cmd
}
