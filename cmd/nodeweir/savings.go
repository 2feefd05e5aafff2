package main

import (
	"cmp"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodeweir/nodeweir/internal/app/report"
	"github.com/nodeweir/nodeweir/internal/app/savings"
	"github.com/nodeweir/nodeweir/internal/app/serve"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/internal/status"
)

func newSavings() *cobra.Command {
	var from statusSource
	cmd := &cobra.Command{
		Use:   "savings",
		Short: "Show what the nodes cost, and what the same pods could run for",
		Long: `Show the cost of each pool, what consolidation would save, and what further
changes would, by cause and with each fix. It only reads, and needs nothing but
a kubeconfig.

Pools and prices are the installed nodeweir's or, given pool flags, the cloud's.
With neither, pools are inferred from the nodes' labels and prices are estimates.`,
		Example: `  nodeweir savings

  # With the real pools and prices, which takes cloud credentials
  nodeweir savings --node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/prod

  # One page to send on
  nodeweir savings -o html > savings.html`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	output := addOutput(flags, "text", "json", "html")
	consolidateAfter := flags.Duration("consolidate-after", savings.DefaultConsolidateAfter, "the consolidateAfter to assume for pools that do not set it")
	searchTime := flags.Duration("search-time", 4*time.Second, "in a large cluster, scale up from the nodes reached in this `time`; 0 searches them all")
	from.kube.addWithNamespace(flags)
	addPoolFlags(flags, &from.poolFlags)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *consolidateAfter <= 0 {
			return errors.New("--consolidate-after must be positive, such as 10m")
		}
		in, err := readForSavings(cmd, &from)
		if err != nil {
			return err
		}
		in.Cluster, in.ConsolidateAfter, in.SearchTime = from.kube.contextName(), *consolidateAfter, *searchTime
		done := showProgress(cmd, "moving pods on a copy of the cluster")
		found, err := savings.Analyze(cmd.Context(), in)
		done()
		switch {
		case err != nil:
			return err
		case output.value == "json":
			return printJSON(cmd, found)
		case output.value == "html":
			return found.WriteHTML(cmd.OutOrStdout())
		}
		return found.WriteText(cmd.OutOrStdout())
	}
	return cmd
}

func readForSavings(cmd *cobra.Command, from *statusSource) (in savings.Input, err error) {
	var proposed config.Config
	if from.poolFlags.Given() {
		if proposed, err = loadConfig(cmd, &from.poolFlags); err != nil {
			return in, err
		}
	}
	client, contextNamespace, err := from.kube.connect()
	if err != nil {
		return in, err
	}
	done := showProgress(cmd, "reading the cluster")
	in, listed, err := savings.Read(cmd.Context(), client, time.Now())
	if done(); err != nil {
		return in, err
	}

	var current, installed status.Status
	if in.PoolFlags = from.poolFlags.Given(); in.PoolFlags {
		defer showProgress(cmd, "reading the cloud")()
		// A preview works without an installed nodeweir, so it is no error to find none.
		namespace, _ := from.kube.findNamespace(cmd.Context(), client, contextNamespace)
		if namespace != "" {
			installed, _ = report.Load(cmd.Context(), client, namespace)
		}
		current, err = serve.Preview(cmd.Context(), proposed, &serve.PreviewCluster{Client: client, Cluster: listed, Namespace: namespace}, discardLog)
	} else if current, err = from.installedStatus(cmd); errors.Is(err, state.ErrNotInstalled) || errors.Is(err, state.ErrAbsent) && from.kube.namespace == "" {
		err = nil
	}
	server := cmp.Or(installed.Server, current.Server)
	in.IsProvider = server != nil && !server.ExpanderOnly
	in.SetPools(current, err)
	return in, cmd.Context().Err()
}
