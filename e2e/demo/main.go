// Command demo shows a savings report in the test environment. Then it runs four scenarios, each
// with the guard off and on, and compares the nodes that were needed with those that were added.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/nodeweir/nodeweir/e2e/scenario"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/autoscaler"
	"github.com/nodeweir/nodeweir/e2e/testenv/nodeweir"
	"github.com/nodeweir/nodeweir/internal/config"
)

const races = 5

type example struct {
	name, description string
	// tolerance is how many nodes more than needed the guard may allow.
	needed, tolerance int
	// event is the reason of the Event that best explains the guard's part.
	event string
	run   func(testenv.T, scenario.Variant) *testenv.Environment
}

var examples = []example{
	{
		name: "Spread", description: "A workload that is spread over three zones and over hosts grows from 3 pods to 90.",
		needed: 6, tolerance: 3, event: "NodePlanned",
		run: func(t testenv.T, variant scenario.Variant) *testenv.Environment {
			return scenario.GrowingSpread(t, variant, false)
		},
	},
	{
		name: "Volume race", description: fmt.Sprintf("There is room, but %d pods' volumes bind just as the autoscaler looks at them.", races),
		event: "FitsExistingNode",
		run: func(t testenv.T, variant scenario.Variant) *testenv.Environment {
			return scenario.VolumeRace(t, variant, races)
		},
	},
	{
		name: "Startup taint", description: "3 pods need a node each. New nodes are Ready, but tainted for six loops. The pool's maximum is 10.",
		needed: 3, event: "FitsWarmingNode", run: scenario.StartupTaint,
	},
	{
		name: "Real need", description: "A pod does not fit beside the DaemonSets. The guard must allow its node.",
		needed: 1, event: "NodePlanned", run: scenario.RealNeed,
	},
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := demo(ctx, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func demo(ctx context.Context, out io.Writer) error {
	fmt.Fprintf(out, "Real: etcd, kube-apiserver, the scheduler, nodeweir, and %s.\nSimulated: AWS, kubelets and volumes.\n\n", autoscaler.Describe())
	var err error
	withProgress(out, "Building nodeweir ", func() { _, err = nodeweir.Binary() })
	if err != nil {
		return err
	}

	if err := showSavings(ctx, out); err != nil {
		return err
	}

	rows := []string{"\tNodes needed\tAdded, guard off\tAdded, guard on"}
	var wrong error
	for _, example := range examples {
		fmt.Fprintf(out, "\n%s. %s\n", example.name, example.description)
		var off, on result
		withProgress(out, "  Running it on two clusters ", func() {
			var both sync.WaitGroup
			both.Go(func() { off = runExample(ctx, example, config.Disabled) })
			both.Go(func() { on = runExample(ctx, example, config.Enforce) })
			both.Wait()
		})
		if err := cmp.Or(ctx.Err(), errors.Join(off.err, on.err)); err != nil {
			return err
		}
		fmt.Fprintf(out, "  Guard off: +%d. Guard on: +%d.\n", off.added, on.added)
		if on.explanation != "" {
			fmt.Fprintf(out, "  Event on %s\n", on.explanation)
		}
		rows = append(rows, fmt.Sprintf("%s\t%d\t%d\t%d", example.name, example.needed, off.added, on.added))
		if on.added < example.needed || on.added > example.needed+example.tolerance {
			wrong = errors.New("with the guard on, the nodes added are not the nodes needed")
		}
	}
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "\n%s\n", strings.Join(rows, "\n"))
	return errors.Join(table.Flush(), wrong)
}

// withProgress prints a dot a second while work runs, and then the time it took.
func withProgress(out io.Writer, label string, work func()) {
	fmt.Fprint(out, label)
	start, done := time.Now(), make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	for {
		select {
		case <-time.After(time.Second):
			fmt.Fprint(out, ".")
		case <-done:
			fmt.Fprintf(out, " %v\n", time.Since(start).Round(time.Second))
			return
		}
	}
}
