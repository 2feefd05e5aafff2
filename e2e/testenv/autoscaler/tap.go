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

// Proxy relays the autoscaler's provider calls unchanged, deadlines included. From
// them it counts loops, and can halt one between its two checks, whichever
// autoscaler runs.
//
// It finds that moment with a tripwire: a pool that stays empty. The first time
// that a loop asks for such a pool's options, it has tried the pending pods on
// the existing nodes and has yet to try them on any template.
type Proxy struct {
	// CloudConfig is the path of the file that leads an autoscaler to the tap.
	CloudConfig string

	tripwire string
	upstream *grpc.ClientConn
	server   *grpc.Server

	loops, increases atomic.Int64
	tripped          atomic.Bool
	trap             atomic.Pointer[Breakpoint]
	witness          atomic.Pointer[Observer]
}

// Observer hears of a call to the provider, with its encoded request, before it
// is sent. The function that it returns hears how the call ended.
type Observer func(ctx context.Context, method string, request []byte) (ended func(error))

// Breakpoint halts one loop, for no longer than the deadline of a call.
type Breakpoint struct {
	sprung  atomic.Bool
	release chan struct{}
}

// Hit reports whether a loop has been halted.
func (t *Breakpoint) Hit() bool { return t.sprung.Load() }

// Release lets the loop go on.
func (t *Breakpoint) Release() { close(t.release) }

// NewProxy listens in dir, and relays to the provider that cloudConfig names.
func NewProxy(ctx context.Context, dir, cloudConfig, tripwire string) (*Proxy, error) {
	tap := &Proxy{CloudConfig: filepath.Join(dir, "tap.yaml"), tripwire: tripwire}
	socket := filepath.Join(dir, "tap.sock")
	file, err := readCloudConfig(cloudConfig)
	if err != nil {
		return nil, err
	}
	relayed := file
	relayed.Address = "unix://" + socket
	if err := relayed.write(tap.CloudConfig); err != nil {
		return nil, err
	}
	if tap.upstream, err = file.dial(grpc.WithUnaryInterceptor(tap.show)); err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", socket)
	if err != nil {
		return nil, errors.Join(err, tap.upstream.Close())
	}
	tap.server = grpc.NewServer(grpc.UnknownServiceHandler(tap.relay))
	go func() { _ = tap.server.Serve(listener) }() // A failure shows as loops that never come.
	return tap, nil
}

// Close stops relaying.
func (t *Proxy) Close() {
	t.server.Stop()
	_ = t.upstream.Close() // It fails only when already closed.
}

// Loops counts the loops that have begun, and reached nodeweir.
func (t *Proxy) Loops() int { return int(t.loops.Load()) }

// Increases counts the requests for more nodes. Each one that succeeds postpones
// scale-down, even if nodeweir trims it to nothing.
func (t *Proxy) Increases() int { return int(t.increases.Load()) }

// SetBreakpoint halts the next loop that finds a pod with no place on an existing node.
func (t *Proxy) SetBreakpoint() *Breakpoint {
	trap := &Breakpoint{release: make(chan struct{})}
	t.trap.Store(trap)
	return trap
}

// SetObserver shows every later call to w.
func (t *Proxy) SetObserver(w Observer) { t.witness.Store(&w) }

// Provider makes calls beside the autoscaler's, which the witness sees too.
func (t *Proxy) Provider() externalgrpc.CloudProviderClient {
	return externalgrpc.NewCloudProviderClient(t.upstream)
}

func (t *Proxy) show(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) (err error) {
	if witness := t.witness.Load(); witness != nil {
		encoded, _ := proto.Marshal(request.(proto.Message)) // If that fails, so will the call.
		ended := (*witness)(ctx, method, encoded)
		defer func() { ended(err) }()
	}
	return invoke(ctx, method, request, reply, conn, options...)
}

func (t *Proxy) relay(_ any, stream grpc.ServerStream) error {
	// An empty message keeps every field, as unknown ones.
	var request, reply emptypb.Empty
	if err := stream.RecvMsg(&request); err != nil {
		return err
	}
	method, _ := grpc.MethodFromServerStream(stream)
	switch method {
	case externalgrpc.CloudProvider_NodeGroupIncreaseSize_FullMethodName:
		t.increases.Add(1)
	case externalgrpc.CloudProvider_NodeGroupGetOptions_FullMethodName:
		t.haltAtTripwire(stream.Context(), request.ProtoReflect().GetUnknown())
	}
	if err := t.upstream.Invoke(stream.Context(), method, &request, &reply); err != nil {
		return err
	}
	if method == externalgrpc.CloudProvider_Refresh_FullMethodName {
		t.tripped.Store(false)
		t.loops.Add(1)
	}
	return stream.SendMsg(&reply)
}

func (t *Proxy) haltAtTripwire(ctx context.Context, encoded []byte) {
	var request externalgrpc.NodeGroupAutoscalingOptionsRequest
	if proto.Unmarshal(encoded, &request) != nil || request.GetId() != t.tripwire || t.tripped.Swap(true) {
		return
	}
	if trap := t.trap.Swap(nil); trap != nil {
		trap.sprung.Store(true)
		select {
		case <-trap.release:
		case <-ctx.Done():
		}
	}
}
