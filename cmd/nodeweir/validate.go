package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/nodeweir/nodeweir/internal/config"
)

func newValidate() *cobra.Command {
	var source config.Source
	cmd := &cobra.Command{
		Use:   "validate FILE",
		Short: "Check a config file or Helm values, with no cluster or cloud",
		Long: `Check a config file and report every mistake in it. Give the pool flags too if
serve gets them. To see which groups the file selects, use pools --config.

FILE may also be the Helm chart's values. Their config and poolFlags are checked,
and the other keys are left to Helm.`,
		Example: `  nodeweir validate nodeweir.yaml
  nodeweir validate values.yaml
  nodeweir validate nodeweir.yaml --nodes 1:10:workers`,
		Args: oneArg("FILE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			source.File = args[0]
			cfg, err := loadConfig(cmd, &source)
			if err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s is valid (clouds: %d, pool rules: %d, guard: %s)\n", source.File, len(cfg.Clouds), len(cfg.Pools), cfg.Guard.Mode)
			return err
		},
	}
	addSelectionFlags(cmd.Flags(), &source)
	return cmd
}
