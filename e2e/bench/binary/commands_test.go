package binary_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/testenv/nodeweir"
)

// commands each have a part of their output that shows that the work was done.
var commands = []struct{ line, prints string }{
	{"pools", "pool-1"},
	{"template pool-0", "allocatable"},
	{"explain -n default waiting -o json", `"tried"`},
	{"doctor -o json", `"findings"`},
	{"savings -o json", `"PinnedNodes"`},
}

// BenchmarkCommands shows how start-up and each command grow with the cluster.
func BenchmarkCommands(b *testing.B) {
	for _, nodes := range []int{50, 500, 5000} {
		b.Run(fmt.Sprint("nodes=", nodes), func(b *testing.B) {
			server := install(b, nodes)
			b.Run("start", func(b *testing.B) {
				for b.Loop() {
					server.Kill()
					require.NoError(b, server.Start(b.Context()))
				}
			})
			// The status is published a moment after the start.
			require.Eventually(b, func() error { return run(b, server, "template pool-0", "allocatable") })
			for _, command := range commands {
				b.Run(strings.Fields(command.line)[0], func(b *testing.B) {
					for b.Loop() {
						require.NoError(b, run(b, server, command.line, command.prints))
					}
				})
			}
		})
	}
}

func run(b *testing.B, server installation, line, prints string) error {
	b.Helper()
	env := append([]string{"KUBECONFIG=" + server.Kubeconfig}, server.Env...)
	result := require.Value(nodeweir.Run(b.Context(), server.Dir, env, strings.Fields(line)...))(b)
	if strings.Contains(result.Stdout, "cannot list") || strings.Contains(result.Stdout, `"hourlySaving": null`) {
		return fmt.Errorf("%s left something unread:\n%s", line, result.Stdout)
	}
	return require.Lacks(result.Stdout+result.Stderr, prints)
}
