package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/nodeweir/nodeweir/internal/app/report"
)

func newPools() *cobra.Command {
	var from statusSource
	cmd := &cobra.Command{
		Use:   "pools",
		Short: "Show what is managed: bounds, size, instances and faults",
		Long: `Show the installed nodeweir's pools, and its next move to cheaper nodes. Given pool
flags, read the cloud instead and show what those flags would do, changing nothing.`,
		Example: `  nodeweir pools

  # Preview a config
  nodeweir pools --config nodeweir.yaml

  # List the instances that failed to launch
  nodeweir pools -o json | jq '.pools[].instances[] | select(.launchError)'`,
		Args: cobra.NoArgs,
	}
	output := addOutput(cmd.Flags(), "table", "json")
	from.addFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		current, err := from.status(cmd)
		if err != nil {
			return err
		}
		if output.value == "table" {
			return report.WriteTable(cmd.OutOrStdout(), current)
		}
		// Templates would be most of the output, and have a command of their own.
		for i := range current.Pools {
			current.Pools[i].Template, current.Pools[i].TemplateValues = nil, nil
		}
		return printJSON(cmd, current)
	}
	return cmd
}

func newTemplate() *cobra.Command {
	var from statusSource
	cmd := &cobra.Command{
		Use:   "template POOL",
		Short: "Show the Node that a new instance of a pool is expected to become",
		Long: `Show the Node that a new instance of a pool is expected to become. The autoscaler
uses it to decide whether the pool would help a pod. POOL is a name or an ID.
Comments above the YAML say where each value came from, and which are estimates.
Given pool flags, compute it from the cloud instead of asking the installed nodeweir.`,
		Example: `  nodeweir template workers
  nodeweir template workers --nodes 0:10:workers -o json`,
		Args: oneArg("POOL"),
	}
	output := addOutput(cmd.Flags(), "yaml", "json")
	from.addFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		current, err := from.status(cmd)
		if err != nil {
			return err
		}
		pool, err := current.Find(args[0])
		if err != nil {
			return err
		}
		if pool.Template == nil {
			return fmt.Errorf("pool %q has no template: %s", pool.Name, cmp.Or(pool.Refusal.String(), strings.Join(pool.Faults.Strings(), "; ")))
		}
		pool.Template.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Node"))
		if output.value == "json" {
			return printJSON(cmd, pool.Template)
		}
		text, err := yaml.Marshal(pool.Template)
		if err != nil {
			return err
		}
		if err := report.WriteTemplateSources(cmd.OutOrStdout(), pool); err != nil {
			return err
		}
		_, err = cmd.OutOrStdout().Write(text)
		return err
	}
	return cmd
}
