package provider_test

import (
	"context"
	"net"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/provider/pool"
)

func (f *fixture) dial() *grpc.ClientConn {
	f.Helper()
	listener, server := bufconn.Listen(1<<16), grpc.NewServer()
	f.server.Register(server)
	go func() { _ = server.Serve(listener) }()
	f.Cleanup(server.Stop)
	conn, err := grpc.NewClient("passthrough:///provider", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
	f.must(conn, err)
	f.Cleanup(func() { _ = conn.Close() })
	return conn
}

type brokenMinimums struct{ minimums }

func (brokenMinimums) ScaleUpMinimum(*pool.Pool) int { panic("broken") }

func TestCallsAreCountedAndAPanicIsContained(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		registry := prometheus.NewPedanticRegistry()
		f.config.Metrics, f.config.Minimums = registry, brokenMinimums{}
		f.add("a", 1, config.Pool{})
		f.start()
		client := externalgrpc.NewCloudProviderClient(f.dial())
		if got := code(client.NodeGroups(f.Context(), &externalgrpc.NodeGroupsRequest{})); got != codes.Internal {
			f.Errorf("code = %v, want Internal", got)
		}
		f.must(client.Cleanup(f.Context(), &externalgrpc.CleanupRequest{}))

		exposed, err := testutil.CollectAndFormat(registry, expfmt.TypeTextPlain, "nodeweir_provider_requests_total")
		f.must(nil, err)
		for _, want := range []string{`{code="Internal",method="NodeGroups"} 1`, `{code="OK",method="Cleanup"} 1`, `{code="OK",method="NodeGroups"} 0`} {
			if !strings.Contains(string(exposed), want) {
				f.Errorf("no %s in:\n%s", want, exposed)
			}
		}
	})
}

// Whatever bytes come in, no call panics, passes a bound or terminates an instance that it does not name.
func FuzzRequests(f *testing.F) {
	methods := externalgrpc.CloudProvider_ServiceDesc.Methods
	for _, seed := range []proto.Message{
		&externalgrpc.NodeGroupIncreaseSizeRequest{Id: "a", Delta: 2},
		&externalgrpc.NodeGroupDeleteNodesRequest{Id: "a", Nodes: []*externalgrpc.ExternalGrpcNode{node("a/1"), createError("nodeweir://placeholder/a/1")}},
		&externalgrpc.NodeGroupAutoscalingOptionsRequest{Id: "a", Defaults: defaults(true, true)},
		&externalgrpc.PricingPodPriceRequest{PodBytes: []byte("\x12\x02\x12\x00"), StartTime: noon, EndTime: twoOClock},
	} {
		encoded, err := proto.Marshal(seed)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(encoded)
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		inVirtualTime(t, func(f *fixture) {
			f.add("a", 2, config.Pool{Min: new(1), Max: new(4), Autoscaler: config.AutoscalingOptions{ZeroOrMaxNodeScaling: new(false)}})
			f.start()
			conn, request := f.dial(), &emptypb.Empty{}
			request.ProtoReflect().SetUnknown(encoded)
			for _, method := range methods {
				err := conn.Invoke(f.Context(), "/"+externalgrpc.CloudProvider_ServiceDesc.ServiceName+"/"+method.MethodName, request, &emptypb.Empty{})
				if message := status.Convert(err).Message(); strings.Contains(message, "inside nodeweir") || status.Code(err) == codes.Unimplemented {
					f.Errorf("%s: %v", method.MethodName, err)
				}
			}
			if actual := f.cloud.Actual("a"); actual.Target < 1 || actual.Target > 4 || len(actual.TerminatedByCloud) > 0 {
				f.Errorf("target %d, %v terminated by the cloud", actual.Target, actual.TerminatedByCloud)
			}
		})
	})
}
