package provider_test

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"

	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/provider"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// BenchmarkLoop makes the calls of one loop of Cluster Autoscaler 1.36, at 5,000
// nodes in 200 pools, over a Unix socket. The two servers take turns in short
// stretches, so that other load on the machine falls on both alike.
func BenchmarkLoop(b *testing.B) {
	server, pools := largeProvider(b, 200, 25)
	calls := loopCalls(pools)
	conns := []*grpc.ClientConn{serve(b, server.Register), serve(b, registerEmpty)}

	var spent [2]time.Duration
	for b.Loop() {
		for stretch := range slices.Chunk(calls, 20) {
			for i, conn := range conns {
				began := time.Now()
				for _, c := range stretch {
					ctx, cancel := context.WithTimeout(b.Context(), 5*time.Second)
					if err := conn.Invoke(ctx, c.method, c.request, c.reply); err != nil {
						b.Fatal(err)
					}
					cancel()
				}
				spent[i] += time.Since(began)
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(len(calls)), "calls/loop")
	b.ReportMetric(spent[0].Seconds()/float64(b.N), "nodeweir-s/loop")
	b.ReportMetric(spent[1].Seconds()/float64(b.N), "empty-s/loop")
	b.ReportMetric(spent[0].Seconds()/spent[1].Seconds(), "x-empty")
}

// largeProvider has metrics on, and options set for every other pool.
func largeProvider(b *testing.B, pools, size int) (*provider.Server, []*pool.Pool) {
	b.Helper()
	c, nodes, registry := cloudtest.New(cloudtest.Counted), &cloudtest.Nodes{}, prometheus.NewRegistry()
	for i := range pools {
		id := fmt.Sprintf("eks-workers-3cc5a1f2-6d0e-8b47-91aa-0f5e2c7d%04d", i)
		c.Add(id, size)
		for _, instance := range c.Truth(id).Instances {
			nodes.Join(instance.ID)
		}
	}
	rules := config.PoolRules{{Match: "*[02468]", Pool: config.Pool{Autoscaler: cloud.Options{ScaleDownUnneededTime: new(time.Minute)}}}}
	store := pool.New(pool.Config{Clouds: []cloud.Cloud{c}, Rules: rules, Nodes: nodes, Metrics: registry})
	if err := store.Load(b.Context()); err != nil {
		b.Fatal(err)
	}
	go store.Run(b.Context())
	return provider.NewServer(provider.Config{
		Pools: store, Templates: computed{}, Guard: &guard{}, Minimums: minimums{}, Nodes: nodes, Metrics: registry,
	}), store.Snapshot().Pools()
}

type call struct {
	method         string
	request, reply proto.Message
}

// loopCalls are those of a loop in which every node is a candidate for
// scale-down, and the autoscaler's caches of instances and templates are cold.
func loopCalls(pools []*pool.Pool) []call {
	var calls []call
	add := func(times int, method string, request, reply proto.Message) {
		calls = append(calls, slices.Repeat([]call{{method, request, reply}}, times)...)
	}
	labels := map[string]string{}
	for i := range 20 {
		labels[fmt.Sprint("node.example.com/label-", i)] = "a-value-of-usual-size"
	}

	add(1, externalgrpc.CloudProvider_Refresh_FullMethodName, &externalgrpc.RefreshRequest{}, &externalgrpc.RefreshResponse{})
	add(1, externalgrpc.CloudProvider_NodeGroups_FullMethodName, &externalgrpc.NodeGroupsRequest{}, &externalgrpc.NodeGroupsResponse{})
	for _, p := range pools {
		add(3, externalgrpc.CloudProvider_NodeGroupTargetSize_FullMethodName, &externalgrpc.NodeGroupTargetSizeRequest{Id: p.ID}, &externalgrpc.NodeGroupTargetSizeResponse{})
		add(1, externalgrpc.CloudProvider_NodeGroupNodes_FullMethodName, &externalgrpc.NodeGroupNodesRequest{Id: p.ID}, &externalgrpc.NodeGroupNodesResponse{})
		add(1, externalgrpc.CloudProvider_NodeGroupTemplateNodeInfo_FullMethodName, &externalgrpc.NodeGroupTemplateNodeInfoRequest{Id: p.ID}, &externalgrpc.NodeGroupTemplateNodeInfoResponse{})
		for _, instance := range p.Instances {
			node := &externalgrpc.ExternalGrpcNode{Name: instance.ID, ProviderID: instance.ID, Labels: labels}
			add(1, externalgrpc.CloudProvider_NodeGroupForNode_FullMethodName, &externalgrpc.NodeGroupForNodeRequest{Node: node}, &externalgrpc.NodeGroupForNodeResponse{})
			add(4, externalgrpc.CloudProvider_NodeGroupGetOptions_FullMethodName, &externalgrpc.NodeGroupAutoscalingOptionsRequest{Id: p.ID, Defaults: defaults(false, true)}, &externalgrpc.NodeGroupAutoscalingOptionsResponse{})
		}
	}
	return calls
}

func serve(b *testing.B, register func(*grpc.Server)) *grpc.ClientConn {
	b.Helper()
	socket := filepath.Join(b.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		b.Fatal(err)
	}
	server := grpc.NewServer()
	register(server)
	go func() { _ = server.Serve(listener) }()
	b.Cleanup(server.Stop)
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = conn.Close() })
	return conn
}

func registerEmpty(server *grpc.Server) { externalgrpc.RegisterCloudProviderServer(server, empty{}) }

// empty answers the calls of a loop with nothing.
type empty struct {
	externalgrpc.UnimplementedCloudProviderServer
}

func (empty) Refresh(context.Context, *externalgrpc.RefreshRequest) (*externalgrpc.RefreshResponse, error) {
	return &externalgrpc.RefreshResponse{}, nil
}

func (empty) NodeGroups(context.Context, *externalgrpc.NodeGroupsRequest) (*externalgrpc.NodeGroupsResponse, error) {
	return &externalgrpc.NodeGroupsResponse{}, nil
}

func (empty) NodeGroupTargetSize(context.Context, *externalgrpc.NodeGroupTargetSizeRequest) (*externalgrpc.NodeGroupTargetSizeResponse, error) {
	return &externalgrpc.NodeGroupTargetSizeResponse{}, nil
}

func (empty) NodeGroupNodes(context.Context, *externalgrpc.NodeGroupNodesRequest) (*externalgrpc.NodeGroupNodesResponse, error) {
	return &externalgrpc.NodeGroupNodesResponse{}, nil
}

func (empty) NodeGroupTemplateNodeInfo(context.Context, *externalgrpc.NodeGroupTemplateNodeInfoRequest) (*externalgrpc.NodeGroupTemplateNodeInfoResponse, error) {
	return &externalgrpc.NodeGroupTemplateNodeInfoResponse{}, nil
}

func (empty) NodeGroupForNode(context.Context, *externalgrpc.NodeGroupForNodeRequest) (*externalgrpc.NodeGroupForNodeResponse, error) {
	return &externalgrpc.NodeGroupForNodeResponse{}, nil
}

func (empty) NodeGroupGetOptions(context.Context, *externalgrpc.NodeGroupAutoscalingOptionsRequest) (*externalgrpc.NodeGroupAutoscalingOptionsResponse, error) {
	return &externalgrpc.NodeGroupAutoscalingOptionsResponse{}, nil
}
