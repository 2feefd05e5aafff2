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

// fixture is a large cluster, new for each run, behind a fake API server.
type fixture struct {
	large.Cluster
	random *rand.Rand
	server *large.Server
	client kubernetes.Interface
	pools  *pool.Snapshot
}

func newFixture(b *testing.B, nodes int) *fixture {
	b.Helper()
	f := &fixture{random: rand.New(rand.NewPCG(rand.Uint64(), 0))}
	f.Cluster = large.New(f.random, nodes)
	f.server = large.NewServer(http.NotFoundHandler(),
		&corev1.Pod{}, &corev1.Node{}, &corev1.Namespace{}, &appsv1.DaemonSet{}, &corev1.PersistentVolumeClaim{}, &corev1.PersistentVolume{},
		&storagev1.StorageClass{}, &storagev1.CSINode{}, &storagev1.CSIDriver{}, &storagev1.CSIStorageCapacity{}, &storagev1.VolumeAttachment{})
	b.Cleanup(f.server.Close)
	large.Add(f.server, f.Nodes...)
	large.Add(f.server, f.Pods...)
	large.Add(f.server, f.DaemonSets...)
	f.client = kubernetes.NewForConfigOrDie(f.server.Config())

	pools := make([]*pool.Pool, options)
	for i := range pools {
		node := large.Node(i)
		pools[i] = &pool.Pool{ID: fmt.Sprint("pool-", i), Max: pool.MaxSize, MachineSpec: &cloud.MachineSpec{
			LaunchConfig: "v1", OS: "linux", Zones: []string{node.Labels[corev1.LabelTopologyZone]}, Allocatable: node.Status.Allocatable,
		}}
		pools[i].Settings.HourlyPrice = new(0.7 + 0.1*f.random.Float64())
	}
	for i, node := range f.Nodes {
		p := pools[i%options]
		p.Target++
		p.Instances = append(p.Instances, cloud.Instance{ID: node.Spec.ProviderID, State: cloud.Running, LaunchConfig: "v1"})
	}
	f.pools = pool.NewSnapshot(pools...)
	return f
}

func (f *fixture) Snapshot() *pool.Snapshot { return f.pools }
func (f *fixture) PollSoon(string)          {}

// background runs until the benchmark ends.
func background(b *testing.B, run func(context.Context)) {
	var running sync.WaitGroup
	running.Go(func() { run(b.Context()) })
	b.Cleanup(running.Wait)
}

func (f *fixture) watch(b *testing.B) (*cluster.Cluster, *scheduling.Scheduler) {
	b.Helper()
	view := cluster.New(f.client, quiet)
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
func (f *fixture) churn(ctx context.Context) {
	running := append([]*corev1.Pod(nil), f.Pods...)
	ticker := time.NewTicker(20 * time.Minute / time.Duration(len(running)))
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			i := rand.IntN(len(running))
			f.server.Delete(running[i])
			running[i] = f.Workloads[rand.IntN(len(f.Workloads))].Running(running[i].Spec.NodeName)
			large.Add(f.server, running[i])
		}
	}
}

// guardServer is a guard behind gRPC, on a Unix socket.
type guardServer struct {
	guard      *guard.Guard
	connection *grpc.ClientConn
	registry   *prometheus.Registry
}

func (f *fixture) serve(b *testing.B) guardServer {
	b.Helper()
	view, scheduler := f.watch(b)
	templates := template.New(template.Config{Pools: f, Cluster: view})
	templates.PoolsAndNodes(time.Now())
	registry := prometheus.NewRegistry()
	g := guard.New(guard.Config{
		Settings: config.Guard{Mode: config.Enforce, MaxHold: time.Hour, Prefer: config.PreferCheapest},
		Owners:   cluster.Owners{Client: f.client},
		Cluster:  view, Scheduler: scheduler, Claims: f.client.CoreV1(), Pools: f, Templates: templates,
		Paused: func() bool { return false }, Events: &record.FakeRecorder{}, Log: quiet, Metrics: registry,
	})
	background(b, g.Run)
	background(b, f.churn)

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
	return guardServer{g, connection, registry}
}

func (f *fixture) request(b *testing.B, pods []*corev1.Pod) []byte {
	b.Helper()
	templates := map[string]*corev1.Node{}
	for _, p := range f.pools.Pools() {
		templates[p.ID] = require.Value(template.New(template.Config{}).Template(p))(b)
	}
	return large.Request(templates, pods)
}

// review answers a request with no transport.
func (g guardServer) review(b *testing.B, request []byte) {
	b.Helper()
	decoded, err := expander.Decode(b.Context(), mem.BufferSlice{mem.SliceBuffer(request)})
	require.NoError(b, err)
	g.guard.Review(b.Context(), decoded)
}

// total sums those series of one of the guard's counters that have the label values.
func (g guardServer) total(b *testing.B, name string, labelValues ...string) int {
	b.Helper()
	metrics := nodeweir.Metrics{}
	for _, family := range require.Value(g.registry.Gather())(b) {
		metrics[family.GetName()] = family
	}
	return int(metrics.Sum("nodeweir_guard_"+name, labelValues...))
}
