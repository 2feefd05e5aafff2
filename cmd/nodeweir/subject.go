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
	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/internal/status"
)

// A subject is what a command looks at: the installed nodeweir or, given pool
// flags, the one that those flags would make.
type subject struct {
	kube   kubeFlags
	source config.Source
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

// addFlags is for commands that can do without a cluster.
func (s *subject) addFlags(cmd *cobra.Command) {
	cmd.Flags().SortFlags = false
	s.kube.addWithNamespace(cmd.Flags())
	addPoolFlags(cmd.Flags(), &s.source)
	cmd.Flags().BoolVar(&s.noCluster, "no-cluster", false, "with pool flags, work from the cloud alone")
}

// status reads or works out the subject's state.
func (s *subject) status(cmd *cobra.Command) (status.Status, error) {
	if !s.source.Given() && !s.noCluster {
		return s.installed(cmd)
	}
	cfg, err := s.source.Load()
	if err != nil {
		return status.Status{}, err
	}
	var preview *serve.Preview
	if !s.noCluster {
		if preview, err = s.watch(cmd); errors.Is(err, errNoCluster) {
			note(cmd, "no cluster is configured, so this is from the cloud alone")
		} else if err != nil && cmd.Context().Err() == nil {
			note(cmd, "this is from the cloud alone: %v", err)
		}
	}
	defer showProgress(cmd, "reading the cloud")()
	return serve.WorkOut(cmd.Context(), cfg, preview, quiet)
}

func (s *subject) installed(cmd *cobra.Command) (status.Status, error) {
	defer showProgress(cmd, "reading nodeweir's status")()
	ctx, cancel := context.WithTimeout(cmd.Context(), requestTimeout)
	defer cancel()

	var current status.Status
	client, namespace, err := s.kube.locate(ctx)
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
		note(cmd, "nodeweir last reported %s ago and may have stopped; this is how things stood then", time.Since(current.Time).Round(time.Second))
	}
	return current, err
}

// watch reads the whole cluster, and follows it while the command runs.
func (s *subject) watch(cmd *cobra.Command) (*serve.Preview, error) {
	defer showProgress(cmd, "reading the cluster")()
	client, contextNamespace, err := s.kube.connect()
	if err != nil {
		return nil, err
	}
	watched, err := serve.Watch(cmd.Context(), client, quiet)
	if err != nil {
		return nil, err
	}
	// A preview needs no installed nodeweir, and only borrows from one.
	namespace, _ := s.kube.find(cmd.Context(), client, contextNamespace)
	return &serve.Preview{Client: client, Cluster: watched, Namespace: namespace}, nil
}
