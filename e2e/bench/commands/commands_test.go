// Package commands_test times the real binary on clusters of growing size.
package commands_test

import (
	"fmt"
	"math/rand/v2"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/nodeweir/nodeweir/e2e/bench/large"
	"github.com/nodeweir/nodeweir/e2e/ground/controlplane"
	"github.com/nodeweir/nodeweir/e2e/ground/nodeweir"
	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
)

const nodesPerPool = 25

// BenchmarkCommands shows how start-up and each command grow with the cluster.
// Pods and nodes come from memory, and all else from a real API server.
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
			for _, command := range [][]string{{"pools"}, {"template", "pool-0"}, {"explain", "-n", "default", "waiting"}, {"doctor"}} {
				b.Run(command[0], func(b *testing.B) {
					for deadline := time.Now().Add(time.Minute); run(b, server, command) != nil && time.Now().Before(deadline); {
						time.Sleep(time.Second) // Until the server has published its status.
					}
					for b.Loop() {
						require.NoError(b, run(b, server, command))
					}
				})
			}
		})
	}
}

func install(b *testing.B, nodes int) *nodeweir.Server {
	b.Helper()
	cloud, objects := awssim.New(), large.New(rand.New(rand.NewPCG(rand.Uint64(), 0)), nodes)
	b.Cleanup(cloud.Close)
	for i := range nodes / nodesPerPool {
		name := fmt.Sprint("pool-", i)
		cloud.AddGroup(sim.Spec{Name: name, Max: 100, Size: nodesPerPool})
		for j, instance := range cloud.Fleet().Group(name).Instances {
			objects.Nodes[i*nodesPerPool+j].Spec.ProviderID = cloud.Node(instance).Spec.ProviderID
		}
	}

	plane := controlplane.ForTest(b)
	waiting, err := plane.Client.CoreV1().Pods("default").Create(b.Context(), ct.Pod("waiting", "cpu", "14"), metav1.CreateOptions{})
	require.NoError(b, err)
	target, err := url.Parse(plane.Config.Host)
	require.NoError(b, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(plane.Config)
	require.NoError(b, err)
	front := large.NewServer(proxy, &corev1.Pod{}, &corev1.Node{})
	b.Cleanup(front.Close)
	large.Add(front, objects.Nodes...)
	large.Add(front, append(objects.Pods, waiting)...)

	// A socket's path must be short, and a benchmark's own directory is not.
	dir, err := os.MkdirTemp("", "bench")
	require.NoError(b, err)
	server := &nodeweir.Server{Dir: dir, Env: cloud.Env(), Config: "apiVersion: nodeweir/v1\nclouds: [" + cloud.ConfigYAML() + "]"}
	b.Cleanup(func() {
		server.Kill()
		require.NoError(b, os.RemoveAll(dir))
	})
	server.Kubeconfig, err = plane.WriteKubeconfig(front.Config())
	require.NoError(b, err)
	require.NoError(b, server.Start(b.Context()))
	return server
}

func run(b *testing.B, server *nodeweir.Server, command []string) error {
	b.Helper()
	binary, err := nodeweir.Binary()
	require.NoError(b, err)
	cmd := exec.CommandContext(b.Context(), binary, command...)
	cmd.Env = append([]string{"KUBECONFIG=" + server.Kubeconfig}, server.Env...)
	// With no autoscaler in the cluster, doctor rightly finds that scaling is blocked.
	const blocked = 3
	if output, err := cmd.CombinedOutput(); err != nil && cmd.ProcessState.ExitCode() != blocked {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}
