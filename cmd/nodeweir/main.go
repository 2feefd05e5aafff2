// Nodeweir is a cloud provider and an expander for Kubernetes Cluster
// Autoscaler that keeps it from buying nodes that no pod needs.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/phrase"
)

// The exit codes.
const (
	exitFailure     = 1
	exitUsage       = 2
	exitBlocked     = 3
	exitInterrupted = 130
)

func main() { os.Exit(run()) }

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal then ends the process at once.
	context.AfterFunc(ctx, stop)
	// Commands report client-go's failures themselves, and serve sets its own logger.
	klog.SetSlogLogger(discardLog)

	root := newRoot(os.Args[0])
	root.SetOut(phrase.EscapingWriter{To: os.Stdout})
	root.SetErr(phrase.EscapingWriter{To: os.Stderr})
	// Cobra has checked the flags and arguments by the time that it calls this.
	var argsValid bool
	root.PersistentPreRun = func(*cobra.Command, []string) { argsValid = true }

	cmd, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return 0
	case !argsValid:
		root.PrintErrf("error: %s\nRun '%s --help' for usage.\n", phrase.Safe(err.Error()), cmd.CommandPath())
		return exitUsage
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		return exitInterrupted
	}
	for line := range strings.Lines(err.Error()) {
		root.PrintErrln("error:", phrase.Safe(strings.TrimSuffix(line, "\n")))
	}
	if errors.Is(err, errBlocked) {
		return exitBlocked
	}
	if problems, found := errors.AsType[config.ProblemsError](err); found && problems.OnlyInFlags() {
		return exitUsage
	}
	return exitFailure
}

func newRoot(executable string) *cobra.Command {
	root := &cobra.Command{
		Use:   "nodeweir",
		Short: "Keep Cluster Autoscaler from buying nodes that no pod needs",
		Long: `nodeweir runs beside Kubernetes Cluster Autoscaler. It is the autoscaler's cloud
provider for AWS Auto Scaling groups and GCE managed instance groups ("pools"),
and its expander (the "guard"), which checks just before a resize that the
nodes are still needed.`,
		Example: `  # See what the cluster costs and could save, with nothing installed
  nodeweir savings

  # Check a config, and see what it would manage
  nodeweir validate nodeweir.yaml
  nodeweir pools --config nodeweir.yaml

  # See what the installed nodeweir manages
  nodeweir pools`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(newSavings(), newServe(), newPools(), newTemplate(), newExplain(), newDoctor(), newPause(), newResume(), newValidate(), newVersion())

	if strings.HasPrefix(filepath.Base(executable), "kubectl-") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl nodeweir"}
		for _, cmd := range append(root.Commands(), root) {
			cmd.Example = strings.ReplaceAll(cmd.Example, "  nodeweir ", "  kubectl nodeweir ")
		}
	}
	return root
}

// oneArg accepts a single argument, and names it if it is missing.
func oneArg(name string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("expected one %s, got %d arguments", name, len(args))
		}
		return nil
	}
}
