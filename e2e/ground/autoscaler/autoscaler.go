// Package autoscaler runs Cluster Autoscaler against nodeweir, in one of two forms.
//
// By default it is a thin loop of ours around the autoscaler's own scale-up
// code, linked in from sigs.k8s.io/cluster-autoscaler. That loop never scales
// down. With CLUSTER_AUTOSCALER naming a released binary, it is that binary.
//
// The autoscaler's expander messages have the same protobuf names as
// nodeweir's, so no program can link both this package and nodeweir's expander.
package autoscaler

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/nodeweir/nodeweir/e2e/ground/process"
)

// Released is the path of the released binary to run, or empty for the thin loop.
func Released() string { return os.Getenv("CLUSTER_AUTOSCALER") }

// Describe says which autoscaler Start runs.
func Describe() string {
	if Released() != "" {
		return "the released Cluster Autoscaler at " + Released()
	}
	return "Cluster Autoscaler 1.37's scale-up code in a thin loop"
}

// Endpoints are where the autoscaler finds nodeweir.
type Endpoints struct {
	// CloudConfig is the path of the file that names the provider's socket.
	CloudConfig string
	// Expander is an address, and ExpanderCert the path of its trust root.
	Expander, ExpanderCert string
}

// Settings are the autoscaler's flags that scenarios vary. The rest keep their defaults.
type Settings struct {
	ScanInterval time.Duration
	// Expanders is the chain, such as "grpc,least-waste".
	Expanders string
	// Balance spreads an increase over similar pools.
	Balance bool
	// Flags are for the released binary alone.
	Flags []string
}

// zoneLabels differ between pools that are otherwise alike. The autoscaler
// ignores them by itself only with its built-in providers.
var zoneLabels = []string{"topology.ebs.csi.aws.com/zone", "topology.k8s.aws/zone-id", "topology.gke.io/zone"}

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
	if Released() == "" {
		return startLoop(ctx, config)
	}
	flags := slices.Concat([]string{
		"--kubeconfig=" + config.Kubeconfig,
		"--cloud-provider=externalgrpc",
		"--cloud-config=" + config.CloudConfig,
		"--expander=" + config.Expanders,
		"--grpc-expander-url=" + config.Expander,
		"--grpc-expander-cert=" + config.ExpanderCert,
		"--scan-interval=" + config.ScanInterval.String(),
		fmt.Sprint("--balance-similar-node-groups=", config.Balance),
		"--address=127.0.0.1:0",
		"--leader-elect=false",
		// At the default of five calls a second, its own writes would pace fast loops.
		"--kube-client-qps=200", "--kube-client-burst=200",
		"--v=2",
	}, config.Flags)
	for _, label := range zoneLabels {
		flags = append(flags, "--balancing-ignore-label="+label)
	}
	cmd := exec.CommandContext(ctx, Released(), flags...)
	released, err := process.Start(cmd, config.Log)
	if err != nil {
		return nil, err
	}
	return released.Kill, nil
}
