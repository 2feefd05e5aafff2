// Package replica runs the released Cluster Autoscaler against a simulated AWS,
// either with its built-in provider or beside nodeweir as the chart installs it.
package replica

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

// Config says what a replica consists of and where it runs.
type Config struct {
	Cloud      *awssim.Cloud
	Kubeconfig string
	// Dir holds its files and logs.
	Dir string
	// Values installs the chart with those values. If it is empty, the autoscaler runs alone.
	Values chart.Values
	// Flags are more flags for the autoscaler. Where the chart sets the same flag, the chart wins.
	Flags chart.Flags
}

// Replica is one pod of an installation: an autoscaler, and perhaps a nodeweir.
type Replica struct {
	// Nodeweir is nil if the autoscaler runs alone. Its Config may be changed before it starts.
	Nodeweir *nodeweir.Server

	config     Config
	flags      chart.Flags
	autoscaler *process.Process
	// serving is whether nodeweir is meant to be running.
	serving bool
}

// New prepares a replica, and starts nothing.
func New(config Config) (*Replica, error) {
	r := &Replica{config: config, flags: config.Flags}
	builtInConfig := filepath.Join(config.Dir, "aws.ini")
	if err := errors.Join(os.MkdirAll(config.Dir, 0o700), os.WriteFile(builtInConfig, []byte(config.Cloud.BuiltInConfig()), 0o600)); err != nil {
		return nil, err
	}

	if config.Values == "" {
		r.flags = r.flags.With("--cloud-provider=aws", "--node-group-auto-discovery=asg:tag="+awssim.DiscoveryTag)
	} else if err := r.installChart(); err != nil {
		return nil, err
	}
	if r.usesBuiltInProvider() {
		// The built-in provider would otherwise list instance types without heeding its config.
		r.flags = r.flags.With("--cloud-config="+builtInConfig, "--aws-use-static-instance-list")
	}
	return r, nil
}

func (r *Replica) usesBuiltInProvider() bool {
	return r.config.Values == "" || r.config.Values == chart.Observing
}

// installChart takes everything but the paths from the chart.
func (r *Replica) installChart() error {
	release, err := autoscaler.Chart(r.config.Values)
	if err != nil {
		return err
	}
	r.Nodeweir = &nodeweir.Server{
		Dir: r.config.Dir, Kubeconfig: r.config.Kubeconfig, Env: r.config.Cloud.Env(),
		Config: release.NodeweirConfig, Flags: release.NodeweirFlags.Without("--config"),
	}
	endpoints := autoscaler.Endpoints{Expander: r.Nodeweir.Expander(), ExpanderCert: r.Nodeweir.ExpanderCert()}
	if !r.usesBuiltInProvider() {
		endpoints.CloudConfig = r.Nodeweir.CloudConfig()
	}
	r.flags = r.flags.With(release.AutoscalerFlags...).With(endpoints.ConnectionFlags()...)
	return nil
}

// StartNodeweir returns once nodeweir is ready, or at once if the replica has none.
func (r *Replica) StartNodeweir(ctx context.Context) error {
	if r.Nodeweir == nil {
		return nil
	}
	r.serving = true
	return r.Nodeweir.Start(ctx)
}

// StartAutoscaler starts the autoscaler, which runs until it is killed or ctx ends.
func (r *Replica) StartAutoscaler(ctx context.Context) (err error) {
	if err := RequireLoopbackOnly(); err != nil {
		return err
	}
	r.autoscaler, err = process.Start(autoscaler.Command(ctx, r.config.Kubeconfig, r.config.Cloud.Env(), r.flags), r.AutoscalerLog())
	return err
}

// AutoscalerLog is the path of the output of all the autoscaler's runs.
func (r *Replica) AutoscalerLog() string { return filepath.Join(r.config.Dir, "autoscaler.log") }

// CheckGuardWasCalled returns an error if the replica has a nodeweir that has given no
// verdict since it started. The autoscaler goes ahead silently when it cannot reach an expander.
func (r *Replica) CheckGuardWasCalled(ctx context.Context) error {
	if r.Nodeweir == nil {
		return nil
	}
	verdicts, err := r.Nodeweir.Metric(ctx, "nodeweir_guard_verdicts_total")
	if err == nil && verdicts == 0 {
		return fmt.Errorf("pools grew, but the guard was never asked: see %s", r.AutoscalerLog())
	}
	return err
}

// Crashed returns an error if a program has exited by itself.
func (r *Replica) Crashed() error {
	switch {
	case r.autoscaler != nil && !r.autoscaler.Running():
		return fmt.Errorf("the autoscaler exited: see %s", r.AutoscalerLog())
	case r.serving && !r.Nodeweir.Running():
		return fmt.Errorf("nodeweir exited: see %s", r.Nodeweir.Log())
	}
	return nil
}

// KillNodeweir kills nodeweir, if it is running.
func (r *Replica) KillNodeweir() {
	if r.serving {
		r.Nodeweir.Kill()
		r.serving = false
	}
}

// KillAutoscaler kills the autoscaler, if it is running.
func (r *Replica) KillAutoscaler() {
	if r.autoscaler != nil {
		r.autoscaler.Kill()
		r.autoscaler = nil
	}
}

// Kill kills both programs.
func (r *Replica) Kill() {
	r.KillAutoscaler()
	r.KillNodeweir()
}
