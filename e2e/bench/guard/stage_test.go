// Package guard_test measures the guard beside the autoscaler's own simulator.
package guard_test

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/mem"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"

	"github.com/nodeweir/nodeweir/e2e/bench/large"
	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/testenv/nodeweir"
	"github.com/nodeweir/nodeweir/expander"
	"github.com/nodeweir/nodeweir/expander/guard"
	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/template"
)

const options = 20

var quiet = slog.New(slog.DiscardHandler)

// stage is a large cluster, new for each run, behind a stand-in API server.
type stage struct {
	large.Cluster
	random *rand.Rand
	server *large.Server
	client kubernetes.Interface
	pools  *pool.Snapshot
}

func newStage(b *testing.B, nodes int) *stage {
	b.Helper()
	s := &stage{random: rand.New(rand.NewPCG(rand.Uint64(), 0))}
	s.Cluster = large.New(s.random, nodes)
	s.server = large.NewServer(http.NotFoundHandler(),
		&corev1.Pod{}, &corev1.Node{}, &corev1.Namespace{}, &appsv1.DaemonSet{}, &corev1.PersistentVolumeClaim{}, &corev1.PersistentVolume{},
		&storagev1.StorageClass{}, &storagev1.CSINode{}, &storagev1.CSIDriver{}, &storagev1.CSIStorageCapacity{}, &storagev1.VolumeAttachment{})
	b.Cleanup(s.server.Close)
	large.Add(s.server, s.Nodes...)
	large.Add(s.server, s.Pods...)
	large.Add(s.server, s.DaemonSets...)
	s.client = kubernetes.NewForConfigOrDie(s.server.Config())

	pools := make([]*pool.Pool, options)
	for i := range pools {
		node := large.Node(i)
		pools[i] = &pool.Pool{ID: fmt.Sprint("pool-", i), Machine: &cloud.MachineSpec{
			LaunchConfig: "v1", OS: "linux", Zones: []string{node.Labels[corev1.LabelTopologyZone]}, Allocatable: node.Status.Allocatable,
		}}
	}
	for i, node := range s.Nodes {
		p := pools[i%options]
		p.Instances = append(p.Instances, cloud.Instance{ID: node.Spec.ProviderID, State: cloud.Running, LaunchConfig: "v1"})
	}
	s.pools = pool.NewSnapshot(pools...)
	return s
}

func (s *stage) Snapshot() *pool.Snapshot { return s.pools }
func (s *stage) PollSoon(string)          {}

// background runs until the benchmark ends.
func background(b *testing.B, run func(context.Context)) {
	var running sync.WaitGroup
	running.Go(func() { run(b.Context()) })
	b.Cleanup(running.Wait)
}

func (s *stage) watch(b *testing.B) (*cluster.Cluster, *scheduling.Scheduler) {
	b.Helper()
	view := cluster.New(s.client, quiet)
	background(b, view.Run)
	for !view.Synced() {
		time.Sleep(10 * time.Millisecond)
	}
	scheduler, err := scheduling.New(b.Context(), view)
	require.NoError(b, err)
	require.NoError(b, scheduler.WithSnapshot(b.Context(), func(*scheduling.Snapshot) error { return nil }))
	return view, scheduler
}

// churn replaces each pod about once in twenty minutes, on the same node.
func (s *stage) churn(ctx context.Context) {
	running := append([]*corev1.Pod(nil), s.Pods...)
	ticker := time.NewTicker(20 * time.Minute / time.Duration(len(running)))
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			i := rand.IntN(len(running))
			s.server.Delete(running[i])
			running[i] = s.Workloads[rand.IntN(len(s.Workloads))].Running(running[i].Spec.NodeName)
			large.Add(s.server, running[i])
		}
	}
}

// served is a guard behind gRPC, on a Unix socket.
type served struct {
	guard      *guard.Guard
	connection *grpc.ClientConn
	registry   *prometheus.Registry
}

func (s *stage) serve(b *testing.B) served {
	b.Helper()
	view, scheduler := s.watch(b)
	templates := template.New(template.Config{Pools: s, Cluster: view})
	templates.Observe(time.Now())
	registry := prometheus.NewRegistry()
	g := guard.New(guard.Config{
		Settings: config.Guard{Mode: config.Enforce, MaxHold: time.Hour},
		Cluster:  view, Scheduler: scheduler, Claims: s.client.CoreV1(), Pools: s, Templates: templates,
		Paused: func() bool { return false }, Events: &record.FakeRecorder{}, Log: quiet, Metrics: registry,
	})
	background(b, g.Run)
	background(b, s.churn)

	socket := filepath.Join(b.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	require.NoError(b, err)
	server := grpc.NewServer(expander.ServerOptions()...)
	expander.NewServer(g, quiet).Register(server)
	go func() { _ = server.Serve(listener) }()
	b.Cleanup(server.Stop)

	connection, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(b, err)
	b.Cleanup(func() { _ = connection.Close() })
	return served{g, connection, registry}
}

func (s *stage) request(b *testing.B, pods []*corev1.Pod) []byte {
	b.Helper()
	templates := map[string]*corev1.Node{}
	for _, p := range s.pools.Pools() {
		templates[p.ID] = require.Value(template.New(template.Config{}).Template(p))(b)
	}
	return large.Request(templates, pods)
}

// judge answers a request with no transport.
func (s served) judge(b *testing.B, request []byte) {
	b.Helper()
	decoded, err := expander.Decode(b.Context(), mem.BufferSlice{mem.SliceBuffer(request)})
	require.NoError(b, err)
	s.guard.Review(b.Context(), decoded)
}

// total sums those series of one of the guard's counters that have the label values.
func (s served) total(b *testing.B, name string, labelValues ...string) int {
	b.Helper()
	metrics := nodeweir.Metrics{}
	for _, family := range require.Value(s.registry.Gather())(b) {
		metrics[family.GetName()] = family
	}
	return int(metrics.Sum("nodeweir_guard_"+name, labelValues...))
}
