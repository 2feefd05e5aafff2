package autoscaler

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
)

// Proxy forwards the autoscaler's provider calls unchanged, deadlines included. It uses them to
// count loops, and can pause a loop between its two checks. This works for the embedded and the
// released autoscaler alike.
//
// It finds that moment with a sentinel pool, which always stays empty. When a loop first asks for
// that pool's options, it has tried the pending pods on the existing nodes and has not yet tried
// them on any template.
type Proxy struct {
	// CloudConfig is the path of a --cloud-config file that points at the proxy.
	CloudConfig string

	sentinelPool string
	upstream     *grpc.ClientConn
	server       *grpc.Server

	loops, increases atomic.Int64
	sentinelSeen     atomic.Bool
	breakpoint       atomic.Pointer[Breakpoint]
	observer         atomic.Pointer[Observer]
}

// Observer is called with each encoded request before it is sent to the provider. The function
// that it returns is called with the result.
type Observer func(ctx context.Context, method string, request []byte) (done func(error))

// Breakpoint pauses one loop, at most until the deadline of its provider call.
type Breakpoint struct {
	hit    atomic.Bool
	resume chan struct{}
}

// Hit reports whether a loop has reached the breakpoint.
func (b *Breakpoint) Hit() bool { return b.hit.Load() }

// Resume lets the loop go on.
func (b *Breakpoint) Resume() { close(b.resume) }

// NewProxy listens on a socket in dir, and forwards to the provider that cloudConfig names.
func NewProxy(ctx context.Context, dir, cloudConfig, sentinelPool string) (*Proxy, error) {
	proxy := &Proxy{CloudConfig: filepath.Join(dir, "proxy.yaml"), sentinelPool: sentinelPool}
	socket := filepath.Join(dir, "proxy.sock")
	file, err := readCloudConfig(cloudConfig)
	if err != nil {
		return nil, err
	}
	proxied := file
	proxied.Address = "unix://" + socket
	if err := proxied.write(proxy.CloudConfig); err != nil {
		return nil, err
	}
	if proxy.upstream, err = file.dial(grpc.WithUnaryInterceptor(proxy.observe)); err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", socket)
	if err != nil {
		return nil, errors.Join(err, proxy.upstream.Close())
	}
	proxy.server = grpc.NewServer(grpc.UnknownServiceHandler(proxy.forward))
	go func() { _ = proxy.server.Serve(listener) }() // A failure shows as loops that never come.
	return proxy, nil
}

// Close stops the proxy.
func (p *Proxy) Close() {
	p.server.Stop()
	_ = p.upstream.Close() // It fails only when already closed.
}

// Loops counts the loops that have begun, and reached nodeweir.
func (p *Proxy) Loops() int { return int(p.loops.Load()) }

// Increases counts the requests for more nodes. Each one that succeeds postpones
// scale-down, even if nodeweir trims it to nothing.
func (p *Proxy) Increases() int { return int(p.increases.Load()) }

// SetBreakpoint pauses the next loop that finds a pod which fits no existing node.
func (p *Proxy) SetBreakpoint() *Breakpoint {
	breakpoint := &Breakpoint{resume: make(chan struct{})}
	p.breakpoint.Store(breakpoint)
	return breakpoint
}

// SetObserver reports every later call to o.
func (p *Proxy) SetObserver(o Observer) { p.observer.Store(&o) }

// Provider is a client for a test's own calls, which the observer also sees.
func (p *Proxy) Provider() externalgrpc.CloudProviderClient {
	return externalgrpc.NewCloudProviderClient(p.upstream)
}

func (p *Proxy) observe(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) (err error) {
	if observer := p.observer.Load(); observer != nil {
		encoded, _ := proto.Marshal(request.(proto.Message)) // If that fails, so will the call.
		done := (*observer)(ctx, method, encoded)
		defer func() { done(err) }()
	}
	return invoke(ctx, method, request, reply, conn, options...)
}

func (p *Proxy) forward(_ any, stream grpc.ServerStream) error {
	// Empty keeps every field as an unknown field, so any message survives the round trip.
	var request, reply emptypb.Empty
	if err := stream.RecvMsg(&request); err != nil {
		return err
	}
	method, _ := grpc.MethodFromServerStream(stream)
	switch method {
	case externalgrpc.CloudProvider_NodeGroupIncreaseSize_FullMethodName:
		p.increases.Add(1)
	case externalgrpc.CloudProvider_NodeGroupGetOptions_FullMethodName:
		p.pauseAtSentinel(stream.Context(), request.ProtoReflect().GetUnknown())
	}
	if err := p.upstream.Invoke(stream.Context(), method, &request, &reply); err != nil {
		return err
	}
	if method == externalgrpc.CloudProvider_Refresh_FullMethodName {
		p.sentinelSeen.Store(false)
		p.loops.Add(1)
	}
	return stream.SendMsg(&reply)
}

func (p *Proxy) pauseAtSentinel(ctx context.Context, encoded []byte) {
	var request externalgrpc.NodeGroupAutoscalingOptionsRequest
	if proto.Unmarshal(encoded, &request) != nil || request.GetId() != p.sentinelPool || p.sentinelSeen.Swap(true) {
		return
	}
	if breakpoint := p.breakpoint.Swap(nil); breakpoint != nil {
		breakpoint.hit.Store(true)
		select {
		case <-breakpoint.resume:
		case <-ctx.Done():
		}
	}
}
