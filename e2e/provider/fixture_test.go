package provider

import (
	"context"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/e2e/sim/gcesim"
	"github.com/nodeweir/nodeweir/internal/app/clouds"
	"github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/provider"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/template"
)

// workers is the group that each test is about.
const workers = "workers"

// Each simulator's config names its own endpoint. The environment only keeps
// the SDKs from looking for real credentials.
func TestMain(m *testing.M) {
	for _, variable := range append(awssim.InMemory().Env(), "GCE_METADATA_HOST=127.0.0.1:1") {
		name, value, _ := strings.Cut(variable, "=")
		if err := os.Setenv(name, value); err != nil {
			panic(err)
		}
	}
	m.Run()
}

// fixture is a client of a provider, and the simulated cloud that has its workers.
type fixture struct {
	*testing.T
	sim.Cloud
	id     string
	nodes  *clustertest.Cluster
	store  *pool.Store
	client externalgrpc.CloudProviderClient
}

func onEachCloud(t *testing.T, test func(*fixture)) {
	t.Helper()
	t.Parallel()
	for _, account := range []sim.Cloud{awssim.New(), gcesim.New()} {
		t.Cleanup(account.Close)
		t.Run(account.Name(), func(t *testing.T) {
			t.Parallel()
			test(&fixture{T: t, Cloud: account, nodes: &clustertest.Cluster{}})
		})
	}
}

// add creates the workers, whose first instances have Nodes. New orders wait until a
// test launches them, and AWS delays a scale-in so that the provider has time to react.
func (f *fixture) add(size int) {
	f.id = f.AddGroup(sim.Spec{Name: workers, Size: size, Max: 10})
	f.update(func(g *sim.Group) { g.LaunchDelay, g.ScaleInDelay = time.Hour, time.Hour })
	for _, node := range f.running() {
		f.nodes.Put(clustertest.Node(node.GetProviderID()))
	}
}

func (f *fixture) startWith(size int) {
	f.Helper()
	f.add(size)
	f.start(f.Cloud)
}

func (f *fixture) start(accounts ...sim.Cloud) {
	f.Helper()
	var clouds []cloud.Cloud
	for _, account := range accounts {
		clouds = append(clouds, f.connect(account))
	}
	store := pool.New(pool.Config{Clouds: clouds, Nodes: f.nodes})
	require.NoError(f.T, store.Load(f.Context()))
	server := grpc.NewServer()
	provider.NewServer(provider.Config{Pools: store, Templates: template.New(template.Config{}), Nodes: f.nodes, HasAlternative: func(string) bool { return true }}).Register(server)

	// A test's own directory can be too long for the name of a socket.
	dir := require.Value(os.MkdirTemp("", "provider"))(f.T)
	listener := require.Value(net.Listen("unix", filepath.Join(dir, "provider.sock")))(f.T)
	conn := require.Value(grpc.NewClient("unix://"+listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials())))(f.T)

	var running sync.WaitGroup
	running.Go(func() { store.Run(f.Context()) })
	running.Go(func() { _ = server.Serve(listener) })
	f.Cleanup(func() {
		_ = conn.Close()
		server.Stop()
		running.Wait()
		_ = os.RemoveAll(dir)
	})
	f.store, f.client = store, externalgrpc.NewCloudProviderClient(conn)
}

func (f *fixture) connect(account sim.Cloud) cloud.Cloud {
	f.Helper()
	section := account.Config()
	return require.Value(clouds.DriverFor(section).Open(f.Context(), section, nil, slog.New(slog.DiscardHandler)))(f.T)
}

func (f *fixture) wantCode(err error, want codes.Code) {
	f.Helper()
	if status.Code(err) != want {
		f.Fatalf("error = %v, want %v", err, want)
	}
}

func (f *fixture) eventually(what string, done func() bool) {
	f.Helper()
	require.Until(f.T, what, done)
}

func (f *fixture) update(change func(*sim.Group)) { f.Fleet().Update(workers, change) }

// beforeTheWrite places an event between the provider's read and its next write.
func (f *fixture) beforeTheWrite(event func(*sim.Group)) {
	f.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 1, Before: func() { f.update(event) }})
}

// launch launches the oldest n orders.
func launch(g *sim.Group, n int) {
	for _, instance := range g.Instances {
		if instance.Phase == sim.Ordered && n > 0 {
			g.Launch(instance.Name)
			n--
		}
	}
}

// running are the workers' instances as the autoscaler would name their Nodes.
func (f *fixture) running() []*externalgrpc.ExternalGrpcNode {
	var nodes []*externalgrpc.ExternalGrpcNode
	for _, instance := range f.Fleet().Group(workers).Instances {
		if instance.Phase == sim.Running {
			node := f.Node(instance)
			nodes = append(nodes, &externalgrpc.ExternalGrpcNode{Name: node.Name, ProviderID: node.Spec.ProviderID, Labels: node.Labels})
		}
	}
	return nodes
}

func (f *fixture) increase(ctx context.Context, delta int32) error {
	_, err := f.client.NodeGroupIncreaseSize(ctx, &externalgrpc.NodeGroupIncreaseSizeRequest{Id: f.id, Delta: delta})
	return err
}

func (f *fixture) decrease(n int32) error {
	_, err := f.client.NodeGroupDecreaseTargetSize(f.Context(), &externalgrpc.NodeGroupDecreaseTargetSizeRequest{Id: f.id, Delta: -n})
	return err
}

func (f *fixture) delete(ctx context.Context, nodes ...*externalgrpc.ExternalGrpcNode) error {
	_, err := f.client.NodeGroupDeleteNodes(ctx, &externalgrpc.NodeGroupDeleteNodesRequest{Id: f.id, Nodes: nodes})
	return err
}

func (f *fixture) target() int {
	f.Helper()
	reply := require.Value(f.client.NodeGroupTargetSize(f.Context(), &externalgrpc.NodeGroupTargetSizeRequest{Id: f.id}))(f.T)
	return int(reply.GetTargetSize())
}

func (f *fixture) instances(state externalgrpc.InstanceStatus_InstanceState) []*externalgrpc.Instance {
	f.Helper()
	reply := require.Value(f.client.NodeGroupNodes(f.Context(), &externalgrpc.NodeGroupNodesRequest{Id: f.id}))(f.T)
	var instances []*externalgrpc.Instance
	for _, instance := range reply.GetInstances() {
		if instance.GetStatus().GetInstanceState() == state {
			instances = append(instances, instance)
		}
	}
	return instances
}

func (f *fixture) poolOf(node *externalgrpc.ExternalGrpcNode) string {
	f.Helper()
	reply := require.Value(f.client.NodeGroupForNode(f.Context(), &externalgrpc.NodeGroupForNodeRequest{Node: node}))(f.T)
	return reply.GetNodeGroup().GetId()
}

// wantReported checks the target size that the provider reports now, and that its
// instances add up to it.
func (f *fixture) wantReported(target int) {
	f.Helper()
	reply := require.Value(f.client.NodeGroupNodes(f.Context(), &externalgrpc.NodeGroupNodesRequest{Id: f.id}))(f.T)
	listed := 0
	for _, instance := range reply.GetInstances() {
		if instance.GetStatus().GetInstanceState() != externalgrpc.InstanceStatus_instanceDeleting {
			listed++
		}
	}
	if got := f.target(); got != target || listed != target {
		f.Fatalf("the provider reports target %d and %d instances, want %d", got, listed, target)
	}
}

// wantInCloud lets the cloud act on its target size, and checks that it chose no
// instance to terminate by itself.
func (f *fixture) wantInCloud(target, running int) {
	f.Helper()
	f.update(func(g *sim.Group) { g.ScaleInDelay = 0 })
	if g := f.Fleet().Group(workers); g.Target() != target || g.Count(sim.Running) != running || len(g.TerminatedByCloud) > 0 {
		f.Fatalf("the cloud has target %d, %d running and %v terminated by the cloud; want %d, %d and none", g.Target(), g.Count(sim.Running), g.TerminatedByCloud, target, running)
	}
}

// awaitRead waits until the provider has read the workers again.
func (f *fixture) awaitRead() {
	f.Helper()
	since := time.Now()
	f.store.PollSoon(f.id)
	f.eventually("a read", func() bool {
		p, err := f.store.Find(f.id)
		return err == nil && p.ReadAt.After(since)
	})
}
