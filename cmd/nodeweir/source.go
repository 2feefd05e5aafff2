package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nodeweir/nodeweir/internal/app/clouds"
	"github.com/nodeweir/nodeweir/internal/app/report"
	"github.com/nodeweir/nodeweir/internal/app/serve"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/internal/status"
)

// A statusSource gives a command its status. That is the installed nodeweir's or,
// given pool flags, a preview of what those flags would manage.
type statusSource struct {
	kube      kubeFlags
	poolFlags config.Source
	// noCluster works from the cloud alone.
	noCluster bool
}

func addPoolFlags(flags *pflag.FlagSet, source *config.Source) {
	flags.StringVar(&source.File, "config", "", "config `file`")
	addSelectionFlags(flags, source)
}

func addSelectionFlags(flags *pflag.FlagSet, source *config.Source) {
	source.Clouds = clouds.Schemas()
	source.AddFlags(flags)
}

// addFlags adds the kubeconfig flags, the pool flags and --no-cluster. It is for commands that can work without a cluster.
func (s *statusSource) addFlags(cmd *cobra.Command) {
	cmd.Flags().SortFlags = false
	s.kube.addWithNamespace(cmd.Flags())
	addPoolFlags(cmd.Flags(), &s.poolFlags)
	cmd.Flags().BoolVar(&s.noCluster, "no-cluster", false, "with pool flags, work from the cloud alone")
}

// status reads the published status, or computes a preview.
func (s *statusSource) status(cmd *cobra.Command) (status.Status, error) {
	if !s.poolFlags.Given() && !s.noCluster {
		return s.installedStatus(cmd)
	}
	cfg, err := loadConfig(cmd, &s.poolFlags)
	if err != nil {
		return status.Status{}, err
	}
	var preview *serve.PreviewCluster
	if !s.noCluster {
		if preview, err = s.watchCluster(cmd); errors.Is(err, errNoCluster) {
			note(cmd, "no cluster is configured, so this is from the cloud alone")
		} else if err != nil && cmd.Context().Err() == nil {
			note(cmd, "this is from the cloud alone: %v", err)
		}
	}
	if preview != nil {
		if preview.Scheduler, err = scheduling.New(cmd.Context(), preview.Cluster); err != nil {
			return status.Status{}, err
		}
	}
	defer showProgress(cmd, "reading the cloud")()
	return serve.Preview(cmd.Context(), cfg, preview, discardLog)
}

func (s *statusSource) installedStatus(cmd *cobra.Command) (status.Status, error) {
	defer showProgress(cmd, "reading nodeweir's status")()
	ctx, cancel := context.WithTimeout(cmd.Context(), requestTimeout)
	defer cancel()

	var current status.Status
	client, namespace, err := s.kube.connectToInstalled(ctx)
	if err == nil {
		current, err = report.Load(ctx, client, namespace)
	}
	if errors.Is(err, state.ErrAbsent) {
		err = fmt.Errorf("no nodeweir has run in namespace %q: %w", namespace, err)
	}
	if errors.Is(err, errNoCluster) || errors.Is(err, state.ErrNotInstalled) || errors.Is(err, state.ErrAbsent) {
		return current, fmt.Errorf("%w; to work from the cloud instead, give --config, --nodes or --node-group-auto-discovery", err)
	}
	if err == nil && current.Stale(time.Now()) {
		note(cmd, "nodeweir last reported %s ago and may have stopped; this is its state at that time", time.Since(current.Time).Round(time.Second))
	}
	return current, err
}

// watchCluster lists the cluster, and watches it while the command runs.
func (s *statusSource) watchCluster(cmd *cobra.Command) (*serve.PreviewCluster, error) {
	defer showProgress(cmd, "reading the cluster")()
	client, contextNamespace, err := s.kube.connect()
	if err != nil {
		return nil, err
	}
	watched, err := serve.WatchCluster(cmd.Context(), client, discardLog)
	if err != nil {
		return nil, err
	}
	// A preview works without an installed nodeweir, so it is no error to find none.
	namespace, _ := s.kube.findNamespace(cmd.Context(), client, contextNamespace)
	return &serve.PreviewCluster{Client: client, Cluster: watched, Namespace: namespace}, nil
}

// loadConfig reads a config file or Helm values. It adds the values' poolFlags to the command's.
func loadConfig(cmd *cobra.Command, source *config.Source) (config.Config, error) {
	data, err := source.Read()
	if err != nil {
		return config.Config{}, err
	}
	values, err := config.ReadHelmValues(source.File, data)
	if err != nil {
		return config.Config{}, err
	}
	source.ValuesKey = values.ConfigKey
	if err := cmd.Flags().Parse(values.PoolFlags); err != nil {
		return config.Config{}, fmt.Errorf("%s: poolFlags: %w", source.File, err)
	}
	cfg, err := source.Parse(data)
	for _, rule := range cfg.Pools {
		if values.ExpanderOnly && rule.IsSet() {
			return cfg, fmt.Errorf("%s: the pools entry %q has a policy, which has no effect with expanderOnly: remove one or the other", source.File, rule.Match)
		}
	}
	return cfg, err
}
