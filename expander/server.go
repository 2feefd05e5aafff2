// Package expander serves the autoscaler's gRPC expander protocol with the
// guard's verdicts. Its callers cannot be authenticated, so all that a request
// can do is to remove options from its own answer and trim what follows.
package expander

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/expander/guard"
	"github.com/nodeweir/nodeweir/internal/wire/grpcplugin"
)

const (
	// MaxRequestBytes is room for 10,000 large pods in each of 20 options.
	MaxRequestBytes = 1 << 30
	// MaxPods is how many different pods a request may hold.
	MaxPods = 100_000

	// A request is one large message. Small windows would spend much of the
	// autoscaler's five seconds on round trips.
	windowBytes = 16 << 20
)

// Guard picks the pools that may grow.
type Guard interface {
	Review(ctx context.Context, request guard.Request) (pools []string)
}

// Server is the expander service.
type Server struct {
	grpcplugin.UnimplementedExpanderServer
	guard Guard
	log   *slog.Logger
}

// NewServer returns a service for a gRPC server that was made with ServerOptions.
func NewServer(g Guard, log *slog.Logger) *Server { return &Server{guard: g, log: log} }

// ServerOptions fit a gRPC server to requests that repeat every pod in every option.
func ServerOptions() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ForceServerCodecV2(Codec()),
		grpc.MaxRecvMsgSize(MaxRequestBytes),
		grpc.StaticStreamWindowSize(windowBytes),
		grpc.StaticConnWindowSize(windowBytes),
	}
}

// Register adds the service to a gRPC server.
func (s *Server) Register(server *grpc.Server) { grpcplugin.RegisterExpanderServer(server, s) }

// BestOptions answers with the options that are still needed. To the autoscaler
// an empty answer is a veto, and an error means that all of them are.
func (s *Server) BestOptions(ctx context.Context, in *grpcplugin.BestOptionsRequest) (*grpcplugin.BestOptionsResponse, error) {
	request, err := decode(in)
	if err != nil {
		s.log.Warn("refusing an expander request; the autoscaler goes ahead unguarded", "error", err)
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	pools := s.guard.Review(ctx, request)
	out := &grpcplugin.BestOptionsResponse{}
	for _, option := range in.GetOptions() {
		if slices.Contains(pools, option.GetNodeGroupId()) {
			// The autoscaler reads back nothing but the ID.
			out.Options = append(out.Options, &grpcplugin.Option{NodeGroupId: option.GetNodeGroupId(), NodeCount: option.GetNodeCount()})
		}
	}
	return out, nil
}

func decode(in *grpcplugin.BestOptionsRequest) (guard.Request, error) {
	var request guard.Request
	// The codec gives equal pods the same bytes, so an address identifies a pod.
	indexes := map[*byte]int{}
	for _, wire := range in.GetOptions() {
		option := guard.Option{Pool: wire.GetNodeGroupId(), Nodes: int(wire.GetNodeCount())}
		if option.Nodes < 0 {
			return guard.Request{}, fmt.Errorf("option %q asks for %d nodes", option.Pool, option.Nodes)
		}
		if encoded := newOrOld(in.GetNodeBytesMap()[option.Pool], in.GetNodeMap()[option.Pool]); len(encoded) > 0 {
			option.Template = &corev1.Node{}
			if err := option.Template.Unmarshal(encoded); err != nil {
				return guard.Request{}, fmt.Errorf("the template of option %q is not a Node: %w", option.Pool, err)
			}
		}
		for i, encoded := range newOrOld(wire.GetPodBytes(), wire.GetPod()) {
			if len(encoded) == 0 {
				return guard.Request{}, fmt.Errorf("pod %d of option %q is empty", i, option.Pool)
			}
			if _, known := indexes[&encoded[0]]; !known {
				pod, err := decodePod(encoded)
				if err != nil {
					return guard.Request{}, fmt.Errorf("pod %d of option %q is not a Pod: %w", i, option.Pool, err)
				}
				indexes[&encoded[0]] = len(request.Pods)
				request.Pods = append(request.Pods, pod)
			}
			option.Pods = append(option.Pods, indexes[&encoded[0]])
		}
		request.Options = append(request.Options, option)
	}
	return request, nil
}

// decodePod leaves out the spec, which is most of a pod and of no use to the guard.
func decodePod(encoded []byte) (*corev1.Pod, error) {
	const specField = 2
	pod := &corev1.Pod{}
	for len(encoded) > 0 {
		number, _, length := protowire.ConsumeField(encoded)
		if length < 0 {
			return nil, protowire.ParseError(length)
		}
		if number != specField {
			if err := pod.Unmarshal(encoded[:length]); err != nil {
				return nil, err
			}
		}
		encoded = encoded[length:]
	}
	return pod, nil
}

// newOrOld picks between two fields that some releases of the autoscaler both fill.
func newOrOld[T byte | []byte](newer, older []T) []T {
	if len(newer) > 0 {
		return newer
	}
	return older
}
