package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/e2e/scenario"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/nodeweir"
)

// showSavings prints the report on a cluster whose peak has passed.
func showSavings(ctx context.Context, out io.Writer) (err error) {
	fmt.Fprintln(out, "\nSavings. A peak has passed, and nothing is installed.")
	var report string
	withProgress(out, "  Starting a cluster ", func() { err = testenv.Run(ctx, func(t testenv.T) { report = savingsReport(t) }) })
	if err == nil {
		fmt.Fprint(out, "\n  $ nodeweir savings\n")
		for line := range strings.Lines(report) {
			fmt.Fprint(out, "  ", line)
		}
	}
	return err
}

func savingsReport(t testenv.T) string {
	pool := func(name, team string, cpus, nodes int) testenv.Pool {
		return testenv.Pool{Spec: sim.Spec{Name: name, CPUs: cpus, Size: nodes, Managed: true, Labels: map[string]string{"team": team}}}
	}
	of := func(team string) func(*corev1.PodSpec) {
		return func(spec *corev1.PodSpec) { spec.NodeSelector = map[string]string{"team": team} }
	}
	env := testenv.StartCluster(t, testenv.Setup{Cloud: scenario.AWS, Pools: []testenv.Pool{
		pool("web", "shop", 4, 6), pool("batch", "data", 8, 2), pool("batch-small", "data", 2, 1), pool("search", "search", 4, 3),
	}})
	env.Deploy(
		testenv.Workload{Name: "storefront", Replicas: 12, CPU: "600m", Memory: "1Gi", Adjust: of("shop")},
		testenv.Workload{Name: "reports", Replicas: 3, CPU: "1200m", Memory: "2Gi", Adjust: of("data")},
		testenv.Workload{Name: "indexer", Replicas: 3, CPU: "1", Memory: "4Gi", Adjust: func(spec *corev1.PodSpec) {
			of("search")(spec)
			spec.Volumes = []corev1.Volume{{Name: "scratch"}}
		}},
	)
	env.AwaitRunning()

	home, err := os.MkdirTemp("", "demo")
	env.Must(err)
	t.Cleanup(func() { _ = os.RemoveAll(home) })
	result, err := nodeweir.Run(t.Context(), home, nil, "savings", "--kubeconfig", env.ControlPlane.Kubeconfig)
	if env.Must(err); result.Code != 0 {
		t.Fatalf("nodeweir savings: %s", result.Stderr)
	}
	return result.Stdout
}
