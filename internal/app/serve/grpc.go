package serve

import (
	"context"
	"fmt"
	"net"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/nodeweir/nodeweir/expander"
	"github.com/nodeweir/nodeweir/provider"
)

// shutdownTimeout leaves time to exit within a pod's default 30 s of grace.
const shutdownTimeout = 15 * time.Second

// serveGRPC answers at once, ready or not: a refused connection would send the
// autoscaler's client into a backoff of up to two minutes.
func (s *server) serveGRPC(ctx context.Context, running *errgroup.Group, l listeners) {
	// The autoscaler's expander client requires TLS, and cannot present a certificate.
	// See createGRPCClient in its expander/grpcplugin/grpc_client.go.
	expanderServer := grpc.NewServer(append(expander.ServerOptions(),
		grpc.Creds(credentials.NewTLS(s.certs.ServerTLS())), grpc.ChainUnaryInterceptor(s.intercept))...)
	expander.NewServer(s.guard, s.Log).Register(expanderServer)
	running.Go(func() error { return serveUntil(ctx, expanderServer, l.expander) })

	if l.provider == nil {
		return
	}
	options := append(provider.ServerOptions(), grpc.ChainUnaryInterceptor(s.intercept))
	if s.ProviderAddress.tcp() {
		options = append(options, grpc.Creds(credentials.NewTLS(s.certs.MutualTLS())))
	}
	providerServer := grpc.NewServer(options...)
	s.provider.Register(providerServer)
	running.Go(func() error { return serveUntil(ctx, providerServer, l.provider) })
}

// intercept records each call, and rejects it until the pools are known.
// An error makes the autoscaler skip a loop, whereas an empty list would make it
// forget its pools.
func (s *server) intercept(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	s.lastCall.Store(new(time.Now()))
	if !s.ready.Load() {
		return nil, grpcstatus.Error(codes.Unavailable, "nodeweir is still starting: its log says what it waits for")
	}
	reply, err := handle(ctx, request)
	return reply, safeError(err)
}

func serveUntil(ctx context.Context, server *grpc.Server, listener net.Listener) error {
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		server.Stop()
		return fmt.Errorf("serve %s: %w", listener.Addr(), err)
	case <-ctx.Done():
	}
	forceStop := time.AfterFunc(shutdownTimeout, server.Stop)
	defer forceStop.Stop()
	server.GracefulStop()
	return nil
}
