// Package binary_test times the real program on large clusters.
package binary_test

import (
	"fmt"
	"math/rand/v2"
	"net/http/httputil"
	"net/url"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/nodeweir/nodeweir/e2e/bench/large"
	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
	"github.com/nodeweir/nodeweir/e2e/testenv/nodeweir"
	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
)

const nodesPerPool = 25

// poolRules give every pool a policy, and every other one options for the autoscaler.
const poolRules = `
pools:
  - {match: "*", targetUtilization: 0.9, removals: {minInterval: 10m}}
  - {match: "*[02468]", autoscaler: {scaleDownUnneededTime: 1m}}
`

// installation is nodeweir in a cluster whose pods and nodes come from memory,
// and all else from a real API server.
type installation struct {
	*nodeweir.Server
	nodes []*corev1.Node
	front *large.Server
}

func install(b *testing.B, nodes int) installation {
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
	// The chart sets this for its limit of 4Gi.
	env := append(cloud.Env(), "GOMEMLIMIT=3276MiB")
	server := &nodeweir.Server{Dir: dir, Env: env, Config: "apiVersion: nodeweir/v1\nclouds: [" + cloud.ConfigYAML() + "]" + poolRules}
	b.Cleanup(func() {
		server.Kill()
		require.NoError(b, os.RemoveAll(dir))
	})
	server.Kubeconfig, err = plane.WriteKubeconfig(front.Config())
	require.NoError(b, err)
	require.NoError(b, server.Start(b.Context()))
	return installation{server, objects.Nodes, front}
}
