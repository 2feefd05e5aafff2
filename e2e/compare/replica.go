package compare

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/e2e/testenv/autoscaler"
	"github.com/nodeweir/nodeweir/e2e/testenv/chart"
	"github.com/nodeweir/nodeweir/e2e/testenv/nodeweir"
	"github.com/nodeweir/nodeweir/e2e/testenv/process"
)

// Side is one of the two installations that a case is run against.
type Side string

// The sides.
const (
	Baseline     Side = "baseline"
	WithNodeweir Side = "nodeweir"
)

// replica is one pod of an installation: an autoscaler and, unless it is the baseline's, a nodeweir.
type replica struct {
	ctx             context.Context
	dir, kubeconfig string
	env             []string
	flags           chart.Flags

	autoscaler *process.Process
	nodeweir   *nodeweir.Server
	// serving is whether nodeweir is meant to be running.
	serving bool
}

// newReplica prepares a replica that keeps its files and logs in dir.
func newReplica(ctx context.Context, c Case, side Side, cloud *awssim.Cloud, kubeconfig, dir string) (*replica, error) {
	r := &replica{ctx: ctx, dir: dir, kubeconfig: kubeconfig, env: cloud.Env()}
	builtInConfig := filepath.Join(dir, "aws.ini")
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(builtInConfig, []byte(cloud.BuiltInConfig()), 0o600)); err != nil {
		return nil, err
	}

	if side == Baseline {
		r.flags = chart.Flags{"--cloud-provider=aws", "--node-group-auto-discovery=asg:tag=" + awssim.DiscoveryTag}
	} else if err := r.install(c.Observing); err != nil {
		return nil, err
	}
	if side == Baseline || c.Observing {
		// The built-in provider would otherwise list instance types without heeding its config.
		r.flags = r.flags.With("--cloud-config="+builtInConfig, "--aws-use-static-instance-list")
	}
	if c.UnneededTime != 0 {
		r.flags = r.flags.With("--scale-down-unneeded-time="+c.UnneededTime.String(),
			"--scale-down-delay-after-add="+scanInterval.String(), "--unremovable-node-recheck-timeout="+scanInterval.String())
	}
	r.flags = r.flags.With("--v=4")
	return r, nil
}

// install takes everything from the chart except the paths.
func (r *replica) install(observing bool) error {
	values := chart.Defaults
	if observing {
		values = chart.Observing
	}
	release, err := autoscaler.Chart(values)
	if err != nil {
		return err
	}
	r.nodeweir = &nodeweir.Server{
		Dir: r.dir, Kubeconfig: r.kubeconfig, Env: r.env,
		Config: release.NodeweirConfig, Flags: release.NodeweirFlags.Without("--config"),
	}
	endpoints := autoscaler.Endpoints{Expander: r.nodeweir.Expander(), ExpanderCert: r.nodeweir.ExpanderCert()}
	if !observing {
		endpoints.CloudConfig = r.nodeweir.CloudConfig()
	}
	r.flags = release.AutoscalerFlags.With(endpoints.ConnectionFlags()...)
	return nil
}

func (r *replica) startNodeweir() error {
	if r.nodeweir == nil {
		return nil
	}
	r.serving = true
	return r.nodeweir.Start(r.ctx)
}

func (r *replica) startAutoscaler() (err error) {
	r.autoscaler, err = process.Start(autoscaler.Command(r.ctx, r.kubeconfig, r.env, r.flags), r.autoscalerLog())
	return err
}

func (r *replica) autoscalerLog() string { return filepath.Join(r.dir, "autoscaler.log") }

func (r *replica) killNodeweir() {
	if r.serving {
		r.nodeweir.Kill()
		r.serving = false
	}
}

func (r *replica) killAutoscaler() {
	if r.autoscaler != nil {
		r.autoscaler.Kill()
		r.autoscaler = nil
	}
}

func (r *replica) kill() {
	r.killAutoscaler()
	r.killNodeweir()
}

// crashed reports a program that exited by itself, which would make the comparison meaningless.
func (r *replica) crashed() error {
	switch {
	case r.autoscaler != nil && !r.autoscaler.Running():
		return fmt.Errorf("the autoscaler exited: see %s", r.autoscalerLog())
	case r.serving && !r.nodeweir.Running():
		return fmt.Errorf("nodeweir exited: see %s", r.nodeweir.Log())
	}
	return nil
}
