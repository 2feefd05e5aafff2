package expander

import (
	"context"
	"log/slog"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/nodeweir/nodeweir/expander/guard"
	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/wire/grpcplugin"
)

// keepsB is a guard that vetoes every pool but "b".
type keepsB struct{ requests chan guard.Request }

func (g keepsB) Review(_ context.Context, request guard.Request) []string {
	g.requests <- request
	return []string{"b"}
}

func serve(t *testing.T) (grpcplugin.ExpanderClient, chan guard.Request) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	g := keepsB{make(chan guard.Request, 1)}
	server := grpc.NewServer(ServerOptions()...)
	NewServer(g, slog.New(slog.DiscardHandler)).Register(server)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	connection, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = connection.Close() })
	return grpcplugin.NewExpanderClient(connection), g.requests
}

func encoded(object interface{ Marshal() ([]byte, error) }) []byte {
	data, _ := object.Marshal()
	return data
}

func wireRequest(older, newer bool) *grpcplugin.BestOptionsRequest {
	// Together the copies are past gRPC's default limit of 4 MiB.
	large := ct.Pod("y")
	large.Annotations = map[string]string{"note": strings.Repeat("n", 3<<20)}
	x, y := encoded(ct.Pod("x")), encoded(large)
	request := &grpcplugin.BestOptionsRequest{}
	for i, pods := range [][][]byte{{x, y}, {y}} {
		option := &grpcplugin.Option{NodeGroupId: string(rune('a' + i)), NodeCount: int32(len(pods))}
		if older {
			option.Pod, request.NodeMap = pods, map[string][]byte{"a": encoded(ct.Node("template"))}
		}
		if newer {
			option.PodBytes, request.NodeBytesMap = pods, map[string][]byte{"a": encoded(ct.Node("template"))}
		}
		request.Options = append(request.Options, option)
	}
	return request
}

func TestEveryReleasesFields(t *testing.T) {
	client, requests := serve(t)
	for name, request := range map[string]*grpcplugin.BestOptionsRequest{
		"to 1.34.1": wireRequest(true, false), "1.34.2 to 1.34.5": wireRequest(true, true), "from 1.35": wireRequest(false, true),
	} {
		reply, err := client.BestOptions(t.Context(), request)
		if err != nil || len(reply.GetOptions()) != 1 || reply.GetOptions()[0].GetNodeGroupId() != "b" {
			t.Fatalf("%s: got %v, %v", name, reply, err)
		}
		got := <-requests
		a, b := got.Options[0], got.Options[1]
		if len(got.Pods) != 2 || got.Pods[1].Name != "y" || !slices.Equal(a.Pods, []int{0, 1}) || !slices.Equal(b.Pods, []int{1}) {
			t.Errorf("%s: %d pods, as %v and %v; want each once", name, len(got.Pods), a.Pods, b.Pods)
		}
		if a.Nodes != 2 || a.Template.Name != "template" || b.Template != nil {
			t.Errorf("%s: got %+v and %+v", name, a, b)
		}
	}
}

func TestBadRequests(t *testing.T) {
	client, requests := serve(t)
	for want, spoil := range map[string]func(*grpcplugin.BestOptionsRequest){
		`pod 0 of option "a" is not a Pod`:     func(r *grpcplugin.BestOptionsRequest) { r.Options[0].PodBytes = [][]byte{{0xff}} },
		`pod 0 of option "b" is empty`:         func(r *grpcplugin.BestOptionsRequest) { r.Options[1].PodBytes = [][]byte{{}} },
		`template of option "a" is not a Node`: func(r *grpcplugin.BestOptionsRequest) { r.NodeBytesMap["a"] = []byte{0xff} },
		`option "a" asks for -1 nodes`:         func(r *grpcplugin.BestOptionsRequest) { r.Options[0].NodeCount = -1 },
	} {
		request := wireRequest(false, true)
		spoil(request)
		if _, err := client.BestOptions(t.Context(), request); status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}

	crowd := &grpcplugin.Option{}
	for i := range MaxPods + 1 {
		crowd.PodBytes = append(crowd.PodBytes, []byte{byte(i), byte(i >> 8), byte(i >> 16)})
	}
	_, err := client.BestOptions(t.Context(), &grpcplugin.BestOptionsRequest{Options: []*grpcplugin.Option{crowd}})
	if err == nil || !strings.Contains(err.Error(), "different pods") {
		t.Errorf("past the limit: got %v", err)
	}
	if len(requests) > 0 {
		t.Error("a bad request reached the guard")
	}
}

// Whatever the codec accepts, the usual one reads the same way.
func FuzzCodec(f *testing.F) {
	pod := encoded(ct.Pod("x"))
	seed, _ := proto.Marshal(&grpcplugin.BestOptionsRequest{
		Options:      []*grpcplugin.Option{{NodeGroupId: "a", NodeCount: 1, Pod: [][]byte{pod}, PodBytes: [][]byte{pod, pod}}},
		NodeBytesMap: map[string][]byte{"a": encoded(ct.Node("n"))},
	})
	f.Add(seed)
	f.Add(seed[:len(seed)/2])
	f.Add(append(slices.Clip(seed), 0x78, 1, 0x7d, 1, 2, 3, 4, 0x79, 1, 2, 3, 4, 5, 6, 7, 8))
	f.Add([]byte{0x0a, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01})
	f.Fuzz(func(t *testing.T, data []byte) {
		got, want := &grpcplugin.BestOptionsRequest{}, &grpcplugin.BestOptionsRequest{}
		half := len(data) / 2
		if Codec().Unmarshal(mem.BufferSlice{mem.SliceBuffer(data[:half]), mem.SliceBuffer(data[half:])}, got) != nil {
			return
		}
		if err := proto.Unmarshal(data, want); err != nil {
			t.Fatalf("accepted what protobuf refuses: %v", err)
		}
		if diff := cmp.Diff(want, got, protocmp.Transform(), protocmp.IgnoreUnknown()); diff != "" {
			t.Fatal(diff)
		}
		if request, err := decode(got); err == nil && len(request.Options) != len(want.GetOptions()) {
			t.Fatalf("decoded %d options of %d", len(request.Options), len(want.GetOptions()))
		}
	})
}
