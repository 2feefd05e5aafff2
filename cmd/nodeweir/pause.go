package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/nodeweir/nodeweir/internal/app/report"
	"github.com/nodeweir/nodeweir/internal/state"
)

func newPause() *cobra.Command {
	return newPauseOrResume(true, "paused: every scale-up is allowed and no node is replaced", &cobra.Command{
		Use:   "pause",
		Short: "Allow every scale-up and stop replacing nodes, at once",
		Long: `Allow every scale-up and stop rotation and consolidation, until you run resume.
Pools are still served. The pause survives restarts and upgrades.`,
		Example: "  nodeweir pause\n  nodeweir pause -n kube-system",
	})
}

func newResume() *cobra.Command {
	return newPauseOrResume(false, "resumed", &cobra.Command{Use: "resume", Short: "End a pause", Example: "  nodeweir resume"})
}

// newPauseOrResume makes cmd pause or resume. The command waits for nodeweir to confirm,
// so that a pause in the wrong namespace does not look like one that worked.
func newPauseOrResume(paused bool, confirmation string, cmd *cobra.Command) *cobra.Command {
	var kube kubeFlags
	kube.addWithNamespace(cmd.Flags())
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		defer showProgress(cmd, "waiting for nodeweir")()
		ctx, cancel := context.WithTimeout(cmd.Context(), requestTimeout)
		defer cancel()

		client, namespace, err := kube.connectToInstalled(ctx)
		if err != nil {
			return err
		}
		if err := state.NewPause(client, namespace).Set(ctx, paused); err != nil {
			return err
		}
		if err := report.AwaitPaused(ctx, client, namespace, paused); err != nil {
			return fmt.Errorf("the %s is recorded in namespace %q, but not confirmed: %w", cmd.Name(), namespace, err)
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), confirmation)
		return err
	}
	return cmd
}
