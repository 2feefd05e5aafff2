package expander

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/randfill"

	"github.com/nodeweir/nodeweir/expander/guard"
	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/wire/grpcplugin"
)

// allowsOnlyB is a guard that vetoes every pool but "b".
type allowsOnlyB struct{ requests chan guard.Request }

func (g allowsOnlyB) Review(_ context.Context, request guard.Request) []string {
	g.requests <- request
	return []string{"b"}
}

func serve(t *testing.T) (grpcplugin.ExpanderClient, chan guard.Request) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	g := allowsOnlyB{make(chan guard.Request, 1)}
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
		if a.RequestedNodes != 2 || a.AutoscalerTemplate.Name != "template" || b.AutoscalerTemplate != nil {
			t.Errorf("%s: got %+v and %+v", name, a, b)
		}
	}
}

func TestAPodsConditionsReachTheGuard(t *testing.T) {
	pod := ct.Pod("x")
	pod.ResourceVersion, pod.CreationTimestamp.Time = "1", time.Unix(1, 0)
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady}, {Type: corev1.PodScheduled, Status: corev1.ConditionTrue}, {Type: corev1.PodInitialized}}
	data, _ := proto.Marshal(&grpcplugin.BestOptionsRequest{Options: []*grpcplugin.Option{{PodBytes: [][]byte{encoded(pod)}}}})
	request, err := Decode(t.Context(), mem.BufferSlice{mem.SliceBuffer(data)})
	if want := []guard.Pod{guard.PodOf(pod)}; err != nil || !slices.Equal(request.Pods, want) {
		t.Errorf("got %+v and %v, want %+v", request.Pods, err, want)
	}
}

func TestBadRequests(t *testing.T) {
	client, requests := serve(t)
	for want, corrupt := range map[string]func(*grpcplugin.BestOptionsRequest){
		`option "a": pod 1: not a Pod`:           func(r *grpcplugin.BestOptionsRequest) { r.Options[0].PodBytes = [][]byte{{0x0a, 1, 0xff}} },
		`option "b": pod 1: it is empty`:         func(r *grpcplugin.BestOptionsRequest) { r.Options[1].PodBytes = [][]byte{{}} },
		`the template of "a": not a Node`:        func(r *grpcplugin.BestOptionsRequest) { r.NodeBytesMap["a"] = []byte{0xff} },
		`option "a": it asks for -1 nodes`:       func(r *grpcplugin.BestOptionsRequest) { r.Options[0].NodeCount = -1 },
		`the template of "a": larger than 4 MiB`: func(r *grpcplugin.BestOptionsRequest) { r.NodeBytesMap["a"] = make([]byte, maxFieldBytes+1) },
		"more than 10000 options": func(r *grpcplugin.BestOptionsRequest) {
			r.Options = slices.Repeat([]*grpcplugin.Option{{}}, maxOptions+1)
		},
	} {
		request := wireRequest(false, true)
		corrupt(request)
		if _, err := client.BestOptions(t.Context(), request); status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if len(requests) > 0 {
		t.Error("a bad request reached the guard")
	}
}

// These take so long to decode that on a busy machine a call would run out of time first.
func TestRequestsPastTheLimits(t *testing.T) {
	for want, corrupt := range map[string]func(*grpcplugin.BestOptionsRequest){
		"more than 256 MiB of templates": func(r *grpcplugin.BestOptionsRequest) {
			r.Options = slices.Repeat([]*grpcplugin.Option{{NodeGroupId: "a"}}, 300)
			r.NodeBytesMap["a"] = encoded(ct.Node(strings.Repeat("n", 1<<20)))
		},
		"more than 100000 different pods": func(r *grpcplugin.BestOptionsRequest) {
			for i := range maxPods {
				r.Options[0].PodBytes = append(r.Options[0].PodBytes, encoded(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: strconv.Itoa(i)}}))
			}
		},
	} {
		request := wireRequest(false, true)
		corrupt(request)
		data, _ := proto.Marshal(request)
		if _, err := Decode(t.Context(), mem.BufferSlice{mem.SliceBuffer(data)}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// nested wraps content in a field for each number, the outermost first.
func nested(content []byte, numbers ...protowire.Number) []byte {
	for _, number := range slices.Backward(numbers) {
		content = protowire.AppendBytes(protowire.AppendTag(nil, number, lengthDelimited), content)
	}
	return content
}

func TestSmallRequestsThatWouldDecodeToMuchAreRejected(t *testing.T) {
	empty := func(count int, number protowire.Number) []byte { return bytes.Repeat(nested(nil, number), count) }
	const many, tooLarge = 600_000, "larger than 16 MiB once decoded"
	for name, c := range map[string]struct {
		template, pod []byte
		options       int
		want          string
	}{
		"a template's conditions":   {nested(empty(2_000_000, 4), 3), nil, 60, tooLarge},
		"its taints":                {nested(empty(many, 5), 2), nil, 1, tooLarge},
		"its labels":                {nested(empty(many, 11), 1), nil, 1, tooLarge},
		"the names of an image":     {nested(empty(many, 1), 3, 8), nil, 1, tooLarge},
		"a label's key as a number": {nested([]byte{entryKey << 3, 0}, 1, 11), nil, 1, "not a protobuf message"},
		"a quantity":                {nested([]byte("1e-999999999"), 3, 2, entryValue, 1), nil, 1, "is out of range"},
		"a template, many times":    {nested(empty(50_000, 4), 3), nil, 60, "more than 256 MiB of templates"},
		"a pod's conditions":        {nil, nested(empty(many, statusCondition), podStatus), 1, tooLarge},
		"its owners":                {nil, nested(empty(many, 13), podMetadata), 1, tooLarge},
	} {
		option := &grpcplugin.Option{NodeGroupId: "a"}
		if c.pod != nil {
			option.PodBytes = [][]byte{c.pod}
		}
		data, _ := proto.Marshal(&grpcplugin.BestOptionsRequest{
			Options: slices.Repeat([]*grpcplugin.Option{option}, c.options), NodeBytesMap: map[string][]byte{"a": c.template},
		})
		if _, err := Decode(t.Context(), mem.BufferSlice{mem.SliceBuffer(data)}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %s", name, err, c.want)
		}
	}
}

func TestEveryFieldOfANodeAndAPodCanBeMeasured(t *testing.T) {
	filler := randfill.NewWithSeed(1).NilChance(0).NumElements(1, 1)
	var node corev1.Node
	var pod corev1.Pod
	filler.Fill(&node)
	filler.Fill(&pod)
	if _, err := nodeLayout.measure(encoded(&node)); err != nil {
		t.Error(err)
	}
	if _, err := podLayout.measure(encoded(&pod)); err != nil {
		t.Error(err)
	}
}

func TestDecodingEndsWithTheCall(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Decode(ctx, mem.BufferSlice{mem.SliceBuffer(nested(nil, requestOption))}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

// What both Decode and protobuf accept, they read the same way.
func FuzzDecode(f *testing.F) {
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
		half, wire := len(data)/2, &grpcplugin.BestOptionsRequest{}
		request, err := Decode(t.Context(), mem.BufferSlice{mem.SliceBuffer(data[:half]), mem.SliceBuffer(data[half:])})
		if err != nil || proto.Unmarshal(data, wire) != nil {
			return
		}
		if len(request.Options) != len(wire.GetOptions()) {
			t.Fatalf("decoded %d options of %d", len(request.Options), len(wire.GetOptions()))
		}
		for i, sent := range wire.GetOptions() {
			option, got, want := request.Options[i], sets.New[guard.Pod](), sets.New[guard.Pod]()
			for _, index := range option.Pods {
				got.Insert(request.Pods[index])
			}
			for _, sentPod := range slices.Concat(sent.GetPod(), sent.GetPodBytes()) {
				var pod corev1.Pod
				if pod.Unmarshal(sentPod) != nil {
					return // Decode does not read the spec.
				}
				want.Insert(guard.PodOf(&pod))
			}
			if option.PoolID != sent.GetNodeGroupId() || option.RequestedNodes != int(sent.GetNodeCount()) || !got.Equal(want) {
				t.Fatalf("got %+v with %v from %v", option, got, sent)
			}
		}
	})
}
