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

// rig is a client of a provider, and the simulator that holds its workers.
type rig struct {
	*testing.T
	sim.Cloud
	id     string
	nodes  *clustertest.Cluster
	store  *pool.Store
	client externalgrpc.CloudProviderClient
}

func onEachCloud(t *testing.T, test func(*rig)) {
	t.Helper()
	t.Parallel()
	for _, account := range []sim.Cloud{awssim.New(), gcesim.New()} {
		t.Cleanup(account.Close)
		t.Run(account.Name(), func(t *testing.T) {
			t.Parallel()
			test(&rig{T: t, Cloud: account, nodes: &clustertest.Cluster{}})
		})
	}
}

// add creates the workers, whose first machines are Nodes. Their orders wait
// until a test launches them, and AWS's victims until it has had time to react.
func (r *rig) add(size int) {
	r.id = r.AddGroup(sim.Spec{Name: workers, Size: size, Max: 10})
	r.update(func(g *sim.Group) { g.LaunchDelay, g.ScaleInDelay = time.Hour, time.Hour })
	for _, node := range r.running() {
		r.nodes.Put(clustertest.Node(node.GetProviderID()))
	}
}

func (r *rig) startWith(size int) {
	r.Helper()
	r.add(size)
	r.start(r.Cloud)
}

func (r *rig) start(accounts ...sim.Cloud) {
	r.Helper()
	var clouds []cloud.Cloud
	for _, account := range accounts {
		clouds = append(clouds, r.connect(account))
	}
	store := pool.New(pool.Config{Clouds: clouds, Nodes: r.nodes})
	require.NoError(r.T, store.Load(r.Context()))
	server := grpc.NewServer()
	provider.NewServer(provider.Config{Pools: store, Templates: template.New(template.Config{}), Nodes: r.nodes, HasAlternative: func(string) bool { return true }}).Register(server)

	// A test's own directory can be too long for the name of a socket.
	dir := require.Value(os.MkdirTemp("", "provider"))(r.T)
	listener := require.Value(net.Listen("unix", filepath.Join(dir, "provider.sock")))(r.T)
	conn := require.Value(grpc.NewClient("unix://"+listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials())))(r.T)

	var running sync.WaitGroup
	running.Go(func() { store.Run(r.Context()) })
	running.Go(func() { _ = server.Serve(listener) })
	r.Cleanup(func() {
		_ = conn.Close()
		server.Stop()
		running.Wait()
		_ = os.RemoveAll(dir)
	})
	r.store, r.client = store, externalgrpc.NewCloudProviderClient(conn)
}

func (r *rig) connect(account sim.Cloud) cloud.Cloud {
	r.Helper()
	section := account.Config()
	return require.Value(clouds.DriverFor(section).Open(r.Context(), section, nil, slog.New(slog.DiscardHandler)))(r.T)
}

func (r *rig) fails(err error, want codes.Code) {
	r.Helper()
	if status.Code(err) != want {
		r.Fatalf("error = %v, want %v", err, want)
	}
}

func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	require.Until(r.T, what, holds)
}

func (r *rig) update(change func(*sim.Group)) { r.Fleet().Update(workers, change) }

// beforeTheWrite places an event between the provider's read and its next write.
func (r *rig) beforeTheWrite(event func(*sim.Group)) {
	r.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 1, Before: func() { r.update(event) }})
}

// land launches the oldest n orders.
func land(g *sim.Group, n int) {
	for _, instance := range g.Instances {
		if instance.Phase == sim.Ordered && n > 0 {
			g.Launch(instance.Name)
			n--
		}
	}
}

// running are the workers' machines as the autoscaler would name their Nodes.
func (r *rig) running() []*externalgrpc.ExternalGrpcNode {
	var nodes []*externalgrpc.ExternalGrpcNode
	for _, instance := range r.Fleet().Group(workers).Instances {
		if instance.Phase == sim.Running {
			node := r.Node(instance)
			nodes = append(nodes, &externalgrpc.ExternalGrpcNode{Name: node.Name, ProviderID: node.Spec.ProviderID, Labels: node.Labels})
		}
	}
	return nodes
}

func (r *rig) increase(ctx context.Context, delta int32) error {
	_, err := r.client.NodeGroupIncreaseSize(ctx, &externalgrpc.NodeGroupIncreaseSizeRequest{Id: r.id, Delta: delta})
	return err
}

func (r *rig) decrease(n int32) error {
	_, err := r.client.NodeGroupDecreaseTargetSize(r.Context(), &externalgrpc.NodeGroupDecreaseTargetSizeRequest{Id: r.id, Delta: -n})
	return err
}

func (r *rig) delete(ctx context.Context, nodes ...*externalgrpc.ExternalGrpcNode) error {
	_, err := r.client.NodeGroupDeleteNodes(ctx, &externalgrpc.NodeGroupDeleteNodesRequest{Id: r.id, Nodes: nodes})
	return err
}

func (r *rig) target() int {
	r.Helper()
	reply := require.Value(r.client.NodeGroupTargetSize(r.Context(), &externalgrpc.NodeGroupTargetSizeRequest{Id: r.id}))(r.T)
	return int(reply.GetTargetSize())
}

func (r *rig) instances(state externalgrpc.InstanceStatus_InstanceState) []*externalgrpc.Instance {
	r.Helper()
	reply := require.Value(r.client.NodeGroupNodes(r.Context(), &externalgrpc.NodeGroupNodesRequest{Id: r.id}))(r.T)
	var instances []*externalgrpc.Instance
	for _, instance := range reply.GetInstances() {
		if instance.GetStatus().GetInstanceState() == state {
			instances = append(instances, instance)
		}
	}
	return instances
}

func (r *rig) poolOf(node *externalgrpc.ExternalGrpcNode) string {
	r.Helper()
	reply := require.Value(r.client.NodeGroupForNode(r.Context(), &externalgrpc.NodeGroupForNodeRequest{Node: node}))(r.T)
	return reply.GetNodeGroup().GetId()
}

// shows checks the target that the provider reports right now, and that its instances add up to it.
func (r *rig) shows(target int) {
	r.Helper()
	reply := require.Value(r.client.NodeGroupNodes(r.Context(), &externalgrpc.NodeGroupNodesRequest{Id: r.id}))(r.T)
	listed := 0
	for _, instance := range reply.GetInstances() {
		if instance.GetStatus().GetInstanceState() != externalgrpc.InstanceStatus_instanceDeleting {
			listed++
		}
	}
	if got := r.target(); got != target || listed != target {
		r.Fatalf("the provider reports target %d and %d instances, want %d", got, listed, target)
	}
}

// holds lets the cloud act on its target, and checks that it ended nothing by its own choice.
func (r *rig) holds(target, running int) {
	r.Helper()
	r.update(func(g *sim.Group) { g.ScaleInDelay = 0 })
	if g := r.Fleet().Group(workers); g.Target() != target || g.Count(sim.Running) != running || len(g.Victims) > 0 {
		r.Fatalf("the cloud has target %d, %d running and victims %v; want %d, %d and none", g.Target(), g.Count(sim.Running), g.Victims, target, running)
	}
}

// awaitRead waits until the provider has read the workers again.
func (r *rig) awaitRead() {
	r.Helper()
	since := time.Now()
	r.store.PollSoon(r.id)
	r.eventually("a read", func() bool {
		p, err := r.store.Find(r.id)
		return err == nil && p.ReadAt.After(since)
	})
}
