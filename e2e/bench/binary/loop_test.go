package binary_test

import (
	"context"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/testenv/process"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/provider"
)

// emptySocket, if set, makes this program the baseline's server, so that it too
// is a process of its own. It has the same gRPC options.
const emptySocket = "EMPTY_PROVIDER_SOCKET"

func TestMain(m *testing.M) {
	if socket := os.Getenv(emptySocket); socket != "" {
		listener, err := net.Listen("unix", socket)
		if err != nil {
			log.Fatal(err)
		}
		server := grpc.NewServer(provider.ServerOptions()...)
		externalgrpc.RegisterCloudProviderServer(server, empty{})
		log.Fatal(server.Serve(listener))
	}
	m.Run()
}

// BenchmarkLoop makes the calls of one loop of Cluster Autoscaler 1.36, at 5,000
// nodes in 200 pools, over a Unix socket. The two servers alternate in short
// batches, so that other load on the machine falls on both alike.
func BenchmarkLoop(b *testing.B) {
	server := install(b, 5000)
	socket := filepath.Join(server.Dir, "empty.sock")
	baseline := exec.Command(require.Value(os.Executable())(b))
	baseline.Env = []string{emptySocket + "=" + socket}
	b.Cleanup(require.Value(process.Start(baseline, socket+".log"))(b).Kill)

	conns := []*grpc.ClientConn{dial(b, server.Provider()), dial(b, "unix://"+socket)}
	calls := loopCalls(b, externalgrpc.NewCloudProviderClient(conns[0]), server.nodes)

	var spent [2]time.Duration
	for b.Loop() {
		for batch := range slices.Chunk(calls, 20) {
			for i, conn := range conns {
				began := time.Now()
				for _, c := range batch {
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

func dial(b *testing.B, address string) *grpc.ClientConn {
	b.Helper()
	conn := require.Value(grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials())))(b)
	b.Cleanup(func() { _ = conn.Close() })
	require.Value(externalgrpc.NewCloudProviderClient(conn).Refresh(b.Context(), &externalgrpc.RefreshRequest{}, grpc.WaitForReady(true)))(b)
	return conn
}

type call struct {
	method         string
	request, reply proto.Message
}

// loopCalls are those of a loop in which every node is a candidate for
// scale-down, and the autoscaler's caches of instances and templates are cold.
func loopCalls(b *testing.B, client externalgrpc.CloudProviderClient, nodes []*corev1.Node) []call {
	b.Helper()
	var calls []call
	add := func(times int, method string, request, reply proto.Message) {
		calls = append(calls, slices.Repeat([]call{{method, request, reply}}, times)...)
	}
	defaults := &externalgrpc.NodeGroupAutoscalingOptions{
		ScaleDownUtilizationThreshold: 0.5, ScaleDownGpuUtilizationThreshold: 0.5, ScaleDownUnneededDuration: durationpb.New(10 * time.Minute),
		ScaleDownUnreadyDuration: durationpb.New(20 * time.Minute), MaxNodeProvisionDuration: durationpb.New(15 * time.Minute),
	}

	add(1, externalgrpc.CloudProvider_Refresh_FullMethodName, &externalgrpc.RefreshRequest{}, &externalgrpc.RefreshResponse{})
	add(1, externalgrpc.CloudProvider_NodeGroups_FullMethodName, &externalgrpc.NodeGroupsRequest{}, &externalgrpc.NodeGroupsResponse{})
	for _, p := range require.Value(client.NodeGroups(b.Context(), &externalgrpc.NodeGroupsRequest{}))(b).GetNodeGroups() {
		add(3, externalgrpc.CloudProvider_NodeGroupTargetSize_FullMethodName, &externalgrpc.NodeGroupTargetSizeRequest{Id: p.GetId()}, &externalgrpc.NodeGroupTargetSizeResponse{})
		add(1, externalgrpc.CloudProvider_NodeGroupNodes_FullMethodName, &externalgrpc.NodeGroupNodesRequest{Id: p.GetId()}, &externalgrpc.NodeGroupNodesResponse{})
		add(1, externalgrpc.CloudProvider_NodeGroupTemplateNodeInfo_FullMethodName, &externalgrpc.NodeGroupTemplateNodeInfoRequest{Id: p.GetId()}, &externalgrpc.NodeGroupTemplateNodeInfoResponse{})
	}
	for _, node := range nodes {
		request := &externalgrpc.NodeGroupForNodeRequest{Node: &externalgrpc.ExternalGrpcNode{Name: node.Name, ProviderID: node.Spec.ProviderID, Labels: node.Labels}}
		id := require.Value(client.NodeGroupForNode(b.Context(), request))(b).GetNodeGroup().GetId()
		if id == "" {
			b.Fatalf("%s is in no pool", node.Name)
		}
		add(1, externalgrpc.CloudProvider_NodeGroupForNode_FullMethodName, request, &externalgrpc.NodeGroupForNodeResponse{})
		add(4, externalgrpc.CloudProvider_NodeGroupGetOptions_FullMethodName, &externalgrpc.NodeGroupAutoscalingOptionsRequest{Id: id, Defaults: defaults}, &externalgrpc.NodeGroupAutoscalingOptionsResponse{})
	}
	return calls
}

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
