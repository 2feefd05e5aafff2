// Package provider implements Cluster Autoscaler's externalgrpc cloud provider. It
// translates between gRPC and the pools, and answers every read from memory.
package provider

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// Templates says what a new node of a pool will be.
type Templates interface {
	Template(p *pool.Pool) (*corev1.Node, error)
}

// Lifecycle reports the phase of each of the pools' nodes.
type Lifecycle interface {
	PoolsAndNodes(now time.Time) *lifecycle.Snapshot
}

// Guard is what the provider needs of the guard. No method may block.
type Guard interface {
	// StartLoop marks the start of one of the autoscaler's loops.
	StartLoop()
	// Trim returns the part of an increase that is still needed, which may be 0.
	Trim(p *pool.Pool, delta int) int
	// HoldsPodsFor reports whether a pod is being held for the node.
	HoldsPodsFor(providerID string) bool
	// ReportAsFull is true of a pool that must be shown as at its maximum in this loop, so that
	// balancing gives it no nodes.
	ReportAsFull(poolID string) bool
	// Enforcing is false while the guard is observing, disabled or paused.
	Enforcing() bool
}

// Minimums are the two sizes through which pool policy controls the autoscaler. Neither
// method may block.
type Minimums interface {
	// ScaleUpMinimum is the size that the autoscaler should bring the pool up to.
	ScaleUpMinimum(p *pool.Pool) int
	// ScaleDownMinimum is the size at or below which the node must not be removed.
	ScaleDownMinimum(p *pool.Pool, providerID string) int
}

// Config is what a Server is made from. Pools and Templates are required.
type Config struct {
	Pools     *pool.Store
	Templates Templates
	Lifecycle Lifecycle
	Guard     Guard
	Minimums  Minimums
	Nodes     pool.Nodes
	// OnLoop is called as each of the autoscaler's loops begins, before it reads the minimums. It must not block.
	OnLoop func()
	// HasAlternative reports whether another pool could serve a pod that waits for
	// this one. It must not block.
	HasAlternative func(poolID string) bool
	// Zones returns the zone that each node of the pool's next increase should be in. An
	// empty one is any zone. It must not block.
	Zones func(p *pool.Pool) []string
	// Accelerators has an entry for each cloud. The autoscaler accepts only one GPU label,
	// so it gets that of the first.
	Accelerators []cloud.Accelerators
	Log          *slog.Logger
	Metrics      prometheus.Registerer
}

// Server implements the externalgrpc service for Cluster Autoscaler 1.32 to 1.37.
type Server struct {
	externalgrpc.UnimplementedCloudProviderServer

	pools          *pool.Store
	templates      Templates
	lifecycle      Lifecycle
	guard          Guard
	minimums       Minimums
	nodes          pool.Nodes
	onLoop         func()
	hasAlternative func(poolID string) bool
	wantedZones    func(p *pool.Pool) []string
	accelerators   []cloud.Accelerators
	log            *slog.Logger
	metrics        metrics

	loop atomic.Pointer[loop]
	// lastCallAt is when the last call ended, in nanoseconds since the epoch.
	lastCallAt          atomic.Int64
	firstIncreases      firstIncreases
	scaleDownTargetCaps scaleDownTargetCaps
	// provisionTime is the autoscaler's --max-node-provision-time, in nanoseconds.
	provisionTime atomic.Int64
}

// NewServer returns a Server. The pools must be loaded before it serves, because the
// autoscaler forgets its open scale-up requests if it is told of no groups.
func NewServer(c Config) *Server {
	s := &Server{
		pools:          c.Pools,
		templates:      c.Templates,
		lifecycle:      c.Lifecycle,
		guard:          c.Guard,
		minimums:       c.Minimums,
		nodes:          c.Nodes,
		onLoop:         c.OnLoop,
		hasAlternative: c.HasAlternative,
		wantedZones:    c.Zones,
		accelerators:   c.Accelerators,
		log:            cmp.Or(c.Log, slog.New(slog.DiscardHandler)),
		metrics:        newMetrics(c.Metrics),
	}
	if s.hasAlternative == nil {
		s.hasAlternative = func(string) bool { return false }
	}
	if s.wantedZones == nil {
		s.wantedZones = func(*pool.Pool) []string { return nil }
	}
	s.loop.Store(&loop{})
	s.provisionTime.Store(int64(defaultProvisionTime))
	return s
}

// ServerOptions tune a gRPC server for tens of thousands of small sequential calls.
// Long-lived workers keep their grown stacks, and static flow-control windows save the
// ping that gRPC sends to size them.
func ServerOptions() []grpc.ServerOption {
	const workers, windowBytes = 2, 1 << 20
	return []grpc.ServerOption{grpc.NumStreamWorkers(workers), grpc.StaticStreamWindowSize(windowBytes), grpc.StaticConnWindowSize(windowBytes)}
}

// Register adds the service to a gRPC server.
func (s *Server) Register(server *grpc.Server) {
	service := externalgrpc.CloudProvider_ServiceDesc
	service.Methods = nil
	for _, method := range externalgrpc.CloudProvider_ServiceDesc.Methods {
		service.Methods = append(service.Methods, s.instrument(method))
	}
	server.RegisterService(&service, s)
}

// Cleanup does nothing, because the server outlives any one autoscaler.
func (s *Server) Cleanup(context.Context, *externalgrpc.CleanupRequest) (*externalgrpc.CleanupResponse, error) {
	return &externalgrpc.CleanupResponse{}, nil
}

// node finds an instance's Node. It finds none if the Server has no access to the cluster.
func (s *Server) node(providerID string) (*corev1.Node, bool) {
	if s.nodes == nil {
		return nil, false
	}
	return s.nodes.Node(providerID)
}
