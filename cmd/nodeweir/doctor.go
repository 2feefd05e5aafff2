package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodeweir/nodeweir/internal/app/doctor"
	"github.com/nodeweir/nodeweir/internal/phrase"
)

// errBlocked has an exit code of its own, so that a script can tell a blocked
// cluster from a failure of the command.
var errBlocked = errors.New("scaling is blocked")

func newDoctor() *cobra.Command {
	var from statusSource
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Find what will block scaling or waste nodes, and the fix",
		Long: `Check the autoscaler's wiring, the pools, storage and HPAs, changing nothing.
Findings come worst first. The exit code is 3 if one blocks scaling. A check that
lacks a permission is skipped, and says so.

Given pool flags, check the pools that those would manage instead of the
installed nodeweir's. With neither, run the checks that need only the cluster.`,
		Example: `  nodeweir doctor

  # Before installing
  nodeweir doctor --config nodeweir.yaml

  # The CPU that HPAs keep beyond their need, in millicores
  nodeweir doctor -o json | jq '.findings[] | select(.holds) | [.object, .holds.milliCPU]'`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().SortFlags = false
	output := addOutput(cmd.Flags(), "text", "json")
	from.kube.addWithNamespace(cmd.Flags())
	addPoolFlags(cmd.Flags(), &from.poolFlags)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		report, err := examine(cmd, &from)
		if err != nil {
			return err
		}
		if output.value == "json" {
			err = printJSON(cmd, report)
		} else {
			err = report.WriteText(cmd.OutOrStdout())
		}
		if blocking := report.Count(doctor.Blocks); err == nil && blocking > 0 {
			return fmt.Errorf("%w by %s", errBlocked, phrase.Count(blocking, "finding"))
		}
		return err
	}
	return cmd
}

func examine(cmd *cobra.Command, from *statusSource) (doctor.Report, error) {
	client, _, err := from.kube.connect()
	if err != nil {
		return doctor.Report{}, err
	}
	config := doctor.Config{Client: client}
	// Whoever gives pool flags wants those pools checked, so failing to read them is an error.
	if config.Status, config.StatusErr = from.status(cmd); config.StatusErr != nil && from.poolFlags.Given() {
		return doctor.Report{}, config.StatusErr
	}
	config.Now = time.Now()
	defer showProgress(cmd, "examining the cluster")()
	return doctor.Examine(cmd.Context(), config)
}
