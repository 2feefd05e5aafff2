package binary_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/e2e/bench/large"
	"github.com/nodeweir/nodeweir/e2e/require"
)

const mebibyte = 1 << 20

// BenchmarkRequests asks the expander, over TLS and at 5,000 nodes, about ever
// more pods of which half fit. The third request is close to both the limit on
// bytes and that on pods, and the last is past the first of these.
func BenchmarkRequests(b *testing.B) {
	server := install(b, 5000)
	trust := require.Value(credentials.NewClientTLSFromFile(server.ExpanderCert(), ""))(b)
	expander := require.Value(grpc.NewClient(server.Expander(), grpc.WithTransportCredentials(trust)))(b)
	b.Cleanup(func() { _ = expander.Close() })
	metric := func(b *testing.B, name string) float64 { return require.Value(server.Metric(b.Context(), name))(b) }

	var pods []*corev1.Pod
	for _, c := range []struct {
		pods, options int
		want          codes.Code
	}{{1000, 20, codes.OK}, {10_000, 20, codes.OK}, {100_000, 4, codes.OK}, {100_000, 5, codes.ResourceExhausted}} {
		b.Run(fmt.Sprintf("pods=%d/options=%d", c.pods, c.options), func(b *testing.B) {
			pods = server.addPendingPods(b, pods, c.pods)
			templates := map[string]*corev1.Node{}
			for i := range c.options {
				templates[fmt.Sprint("pool-", i)] = large.Node(i)
			}
			request := large.Request(templates, pods)
			before, failedOpen := metric(b, "process_resident_memory_bytes"), metric(b, "nodeweir_guard_fail_open_total")
			for b.Loop() {
				if err := large.Ask(b.Context(), expander, request); status.Code(err) != c.want {
					b.Errorf("got %v, want %v", err, c.want)
				}
			}
			b.ReportMetric(float64(len(request))/mebibyte, "request-MiB")
			b.ReportMetric(before/mebibyte, "resident-before-MiB")
			b.ReportMetric(metric(b, "process_resident_memory_bytes")/mebibyte, "resident-after-MiB")
			b.ReportMetric((metric(b, "nodeweir_guard_fail_open_total")-failedOpen)/float64(b.N), "fail-open/op")
		})
	}
}

// addPendingPods brings the pending pods up to a count, and waits until nodeweir has them.
func (in installation) addPendingPods(b *testing.B, pods []*corev1.Pod, count int) []*corev1.Pod {
	b.Helper()
	const replicas = 20
	for len(pods) < count {
		milliCPU := 100 + rand.IntN(150)
		if len(pods)/replicas%2 == 0 {
			milliCPU = 12_000 + rand.IntN(3000)
		}
		workload := large.NewWorkload(fmt.Sprint("new-", len(pods)), milliCPU, 128+rand.IntN(512))
		for range replicas {
			pods = append(pods, workload.Pending())
			large.Add(in.front, pods[len(pods)-1])
		}
	}
	in.Kill()
	require.NoError(b, in.Start(b.Context()))
	return pods
}
