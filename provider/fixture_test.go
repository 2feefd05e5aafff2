package provider_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"

	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/provider"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/template"
)

// fixture is a Server over one cloud, called directly and in virtual time.
type fixture struct {
	*testing.T
	cloud  *cloudtest.Cloud
	rules  config.PoolRules
	config provider.Config
	server *provider.Server
	// cluster is nil unless the test starts with one.
	cluster *ct.Cluster
}

func run(t *testing.T, name string, test func(*fixture)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { inVirtualTime(t, test) })
}

func inVirtualTime(t *testing.T, test func(*fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		test(&fixture{T: t, cloud: cloudtest.New(cloudtest.Counted), config: provider.Config{Templates: template.New(template.Config{})}})
	})
}

// add creates a group with its settings.
func (f *fixture) add(id string, size int, settings config.Pool) {
	f.cloud.Add(id, size)
	f.rules = append(f.rules, config.PoolRule{Match: id, Pool: settings})
}

func (f *fixture) start() {
	f.Helper()
	store := pool.New(pool.Config{Clouds: []cloud.Cloud{f.cloud}, Rules: f.rules})
	f.must(nil, store.Load(f.Context()))
	var running sync.WaitGroup
	running.Go(func() { store.Run(f.Context()) })
	f.Cleanup(running.Wait)
	f.config.Pools = store
	if f.cluster != nil {
		templates := template.New(template.Config{Pools: store, Cluster: f.cluster})
		templates.PoolsAndNodes(time.Now())
		f.config.Templates, f.config.Lifecycle, f.config.Nodes = templates, templates, f.cluster
	}
	f.server = provider.NewServer(f.config)
}

func (f *fixture) startWithCluster() {
	f.Helper()
	f.cluster = &ct.Cluster{}
	f.start()
}

// launch adds an instance to pool a, and returns the Node that it would register.
func (f *fixture) launch() *corev1.Node {
	const id = "a"
	f.Helper()
	f.must(nil, f.config.Pools.Increase(f.Context(), id, 1, nil))
	f.cloud.Edit(id, func(g *cloudtest.Group) { g.Launch(1) })
	time.Sleep(5 * time.Second)
	p, err := f.config.Pools.Find(id)
	f.must(p, err)
	return ct.Node(p.Instances[len(p.Instances)-1].ID)
}

func (f *fixture) target(id string) int32 {
	f.Helper()
	reply, err := f.server.NodeGroupTargetSize(f.Context(), &externalgrpc.NodeGroupTargetSizeRequest{Id: id})
	f.must(reply, err)
	return reply.GetTargetSize()
}

func (f *fixture) must(_ any, err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) increase(id string, delta int32) {
	f.Helper()
	f.must(f.server.NodeGroupIncreaseSize(f.Context(), &externalgrpc.NodeGroupIncreaseSizeRequest{Id: id, Delta: delta}))
}

func (f *fixture) refresh() { f.must(f.server.Refresh(f.Context(), &externalgrpc.RefreshRequest{})) }

func (f *fixture) instances(id string) []*externalgrpc.Instance {
	f.Helper()
	reply, err := f.server.NodeGroupNodes(f.Context(), &externalgrpc.NodeGroupNodesRequest{Id: id})
	f.must(reply, err)
	return reply.GetInstances()
}

// failed returns the failed launches of a pool, as the nodes that the autoscaler makes of them.
func (f *fixture) failed(id string) []*externalgrpc.ExternalGrpcNode {
	f.Helper()
	var nodes []*externalgrpc.ExternalGrpcNode
	for _, instance := range f.instances(id) {
		if instance.GetStatus().GetErrorInfo() != nil {
			nodes = append(nodes, createError(instance.GetId()))
		}
	}
	return nodes
}

func createError(id string) *externalgrpc.ExternalGrpcNode {
	return &externalgrpc.ExternalGrpcNode{Name: id, ProviderID: id, Annotations: map[string]string{"k8s.io/cluster-autoscaler/fake-node-reason": "create-error"}}
}

func (f *fixture) groupFor(node *externalgrpc.ExternalGrpcNode) *externalgrpc.NodeGroup {
	f.Helper()
	reply, err := f.server.NodeGroupForNode(f.Context(), &externalgrpc.NodeGroupForNodeRequest{Node: node})
	f.must(reply, err)
	return reply.GetNodeGroup()
}

func node(providerID string) *externalgrpc.ExternalGrpcNode {
	return &externalgrpc.ExternalGrpcNode{Name: "node", ProviderID: providerID}
}

func code(_ any, err error) codes.Code { return status.Code(err) }

// guard trims each increase to a fixed number, holds pods for one node, and vetoes one pool.
type guard struct {
	keep             int
	holdsFor, vetoed string
	off              bool
	trims, refreshes int
}

func (g *guard) Enforcing() bool                     { return !g.off }
func (g *guard) ReportAsFull(poolID string) bool     { return poolID == g.vetoed }
func (g *guard) StartLoop()                          { g.refreshes++ }
func (g *guard) HoldsPodsFor(providerID string) bool { return providerID == g.holdsFor }

func (g *guard) Trim(*pool.Pool, int) int {
	g.trims++
	return g.keep
}

type minimums struct{ scaleUp, scaleDown int }

func (m minimums) ScaleUpMinimum(*pool.Pool) int           { return m.scaleUp }
func (m minimums) ScaleDownMinimum(*pool.Pool, string) int { return m.scaleDown }
