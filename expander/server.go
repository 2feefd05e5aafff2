// Package expander serves the autoscaler's gRPC expander protocol with the
// guard's verdicts. Because the protocol cannot authenticate callers, the service is designed
// so that no request can add nodes. At worst, a request can remove options from its own answer, start holds, keep the nodes of
// held pods from scale-down, and replace the last verdict, which trims the next increases and
// chooses their zones.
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

// windowBytes is the HTTP/2 flow-control window. A request is one large message, and a
// small window would spend much of the autoscaler's five seconds on round trips.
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

// ServerOptions configure a gRPC server for very large requests, which repeat every pod in every option.
func ServerOptions() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ForceServerCodecV2(codec{encoding.GetCodecV2(proto.Name)}),
		grpc.InTapHandle(withCallTimeout),
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.StaticStreamWindowSize(windowBytes),
		grpc.StaticConnWindowSize(windowBytes),
	}
}

// codec reads requests with Decode. The standard codec makes two more copies of a
// message, which may be a gigabyte of repeated pods.
type codec struct{ encoding.CodecV2 }

// decodeResult carries a decoding error to the handler. If Unmarshal returned it, gRPC
// would report it as an internal error.
type decodeResult struct {
	ctx     context.Context
	request guard.Request
	err     error
}

func (codec) Unmarshal(data mem.BufferSlice, message any) error {
	in := message.(*decodeResult) // The service has one method.
	in.request, in.err = Decode(in.ctx, data)
	return nil
}

// Register adds the service to a gRPC server.
func (s *Server) Register(server *grpc.Server) {
	service := grpcplugin.Expander_ServiceDesc
	service.Methods = []grpc.MethodDesc{{MethodName: "BestOptions", Handler: s.handle}}
	server.RegisterService(&service, nil)
}

// handle replaces the generated handler, which would decode into the generated type.
func (s *Server) handle(_ any, ctx context.Context, receive func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) { //nolint:revive // gRPC fixes the order.
	if err := s.queue.acquire(ctx); err != nil {
		return nil, s.reject(err)
	}
	defer s.queue.release()
	in := decodeResult{ctx: ctx}
	if err := receive(&in); err != nil {
		return nil, s.reject(err)
	}
	answer := func(ctx context.Context, _ any) (any, error) { return s.bestOptions(ctx, in) }
	if intercept == nil {
		return answer(ctx, in)
	}
	return intercept(ctx, in, &grpc.UnaryServerInfo{FullMethod: grpcplugin.Expander_BestOptions_FullMethodName}, answer)
}

// bestOptions answers with the options that are still needed. If every option is vetoed, the
// answer is empty and the autoscaler does not scale up. After an error, the autoscaler keeps every option.
func (s *Server) bestOptions(ctx context.Context, in decodeResult) (*grpcplugin.BestOptionsResponse, error) {
	switch {
	case in.err != nil && ctx.Err() != nil:
		return nil, s.reject(status.FromContextError(ctx.Err()).Err())
	case in.err != nil:
		return nil, s.reject(status.Error(codes.InvalidArgument, in.err.Error()))
	}
	pools := s.guard.Review(ctx, in.request)
	out := &grpcplugin.BestOptionsResponse{}
	for _, option := range in.request.Options {
		if slices.Contains(pools, option.PoolID) {
			// The autoscaler reads back nothing but the ID.
			out.Options = append(out.Options, &grpcplugin.Option{NodeGroupId: option.PoolID})
		}
	}
	return out, nil
}

func (s *Server) reject(err error) error {
	s.log.Warn("refusing an expander request; the autoscaler goes ahead unguarded", "error", status.Convert(err).Message())
	return err
}
