// Package expander serves the autoscaler's gRPC expander protocol with the
// guard's verdicts. Its callers cannot be authenticated, so all that a request
// can do is to remove options from its own answer and trim what follows.
package expander

import (
	"context"
	"log/slog"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"github.com/nodeweir/nodeweir/expander/guard"
	"github.com/nodeweir/nodeweir/internal/wire/grpcplugin"
)

// A request is one large message. Small windows would spend much of the
// autoscaler's five seconds on round trips.
const windowBytes = 16 << 20

// Guard picks the pools that may grow.
type Guard interface {
	Review(ctx context.Context, request guard.Request) (pools []string)
}

// Server is the expander service.
type Server struct {
	guard Guard
	log   *slog.Logger
	queue queue
}

// NewServer returns a service for a gRPC server that was made with ServerOptions.
func NewServer(g Guard, log *slog.Logger) *Server {
	return &Server{guard: g, log: log, queue: newQueue()}
}

// ServerOptions fit a gRPC server to requests that repeat every pod in every option.
func ServerOptions() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ForceServerCodecV2(codec{encoding.GetCodecV2(proto.Name)}),
		grpc.InTapHandle(withCallTimeout),
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.StaticStreamWindowSize(windowBytes),
		grpc.StaticConnWindowSize(windowBytes),
	}
}

// codec reads requests with Decode. The usual one makes two more copies of a
// message that may be a gigabyte of repeats.
type codec struct{ encoding.CodecV2 }

// received keeps a decoding error from gRPC, which would report it as its own.
type received struct {
	ctx     context.Context
	request guard.Request
	err     error
}

func (codec) Unmarshal(data mem.BufferSlice, message any) error {
	in := message.(*received) // The service has one method.
	in.request, in.err = Decode(in.ctx, data)
	return nil
}

// Register adds the service to a gRPC server.
func (s *Server) Register(server *grpc.Server) {
	service := grpcplugin.Expander_ServiceDesc
	service.Methods = []grpc.MethodDesc{{MethodName: "BestOptions", Handler: s.handle}}
	server.RegisterService(&service, nil)
}

// handle stands for the generated handler, which would decode into the generated type.
func (s *Server) handle(_ any, ctx context.Context, receive func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) { //nolint:revive // gRPC fixes the order.
	if err := s.queue.enter(ctx); err != nil {
		return nil, s.refuse(err)
	}
	defer s.queue.leave()
	in := received{ctx: ctx}
	if err := receive(&in); err != nil {
		return nil, s.refuse(err)
	}
	answer := func(ctx context.Context, _ any) (any, error) { return s.bestOptions(ctx, in) }
	if intercept == nil {
		return answer(ctx, in)
	}
	return intercept(ctx, in, &grpc.UnaryServerInfo{FullMethod: grpcplugin.Expander_BestOptions_FullMethodName}, answer)
}

// bestOptions answers with the options that are still needed. To the autoscaler
// an empty answer is a veto, and an error means that all of them are.
func (s *Server) bestOptions(ctx context.Context, in received) (*grpcplugin.BestOptionsResponse, error) {
	switch {
	case in.err != nil && ctx.Err() != nil:
		return nil, s.refuse(status.FromContextError(ctx.Err()).Err())
	case in.err != nil:
		return nil, s.refuse(status.Error(codes.InvalidArgument, in.err.Error()))
	}
	pools := s.guard.Review(ctx, in.request)
	out := &grpcplugin.BestOptionsResponse{}
	for _, option := range in.request.Options {
		if slices.Contains(pools, option.Pool) {
			// The autoscaler reads back nothing but the ID.
			out.Options = append(out.Options, &grpcplugin.Option{NodeGroupId: option.Pool})
		}
	}
	return out, nil
}

func (s *Server) refuse(err error) error {
	s.log.Warn("refusing an expander request; the autoscaler goes ahead unguarded", "error", status.Convert(err).Message())
	return err
}
