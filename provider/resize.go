package provider

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// The autoscaler puts this annotation on the fake nodes that stand for failed launches
// (cluster-autoscaler, clusterstate/clusterstate.go, FakeNode).
const (
	fakeNodeReason    = "k8s.io/cluster-autoscaler/fake-node-reason"
	reasonCreateError = "create-error"
)

// NodeGroupIncreaseSize grows a pool by as much of the delta as is still needed. A trim
// is never reported as an error, because the autoscaler would back off the pool.
func (s *Server) NodeGroupIncreaseSize(ctx context.Context, request *externalgrpc.NodeGroupIncreaseSizeRequest) (*externalgrpc.NodeGroupIncreaseSizeResponse, error) {
	// The autoscaler must see its own increase at once.
	defer s.scaleDownTargetCaps.remove(request.GetId())
	if err := s.increase(ctx, request.GetId(), int(request.GetDelta())); err != nil {
		return nil, s.writeFailed("increase", request.GetId(), err)
	}
	return &externalgrpc.NodeGroupIncreaseSizeResponse{}, nil
}

func (s *Server) increase(ctx context.Context, id string, delta int) error {
	p, err := s.pools.Find(id)
	if err != nil {
		return err
	}
	if err := p.CheckIncrease(delta); err != nil {
		return err
	}
	if delta = s.neededDelta(p, delta); delta == 0 {
		return nil
	}
	err = s.pools.Increase(ctx, id, delta, func() bool { return s.hasAlternative(id) }, s.wantedZones(p)...)
	if s.reportsFailedLaunchAsSuccess(id, err) {
		return nil
	}
	if errors.Is(err, pool.ErrNotSent) {
		// As after a trim, the autoscaler finds the target unchanged and asks again.
		s.log.Warn("increase not sent; the autoscaler will ask again", "pool", id, "error", err)
		return nil
	}
	return err
}

// neededDelta returns the part of an increase that is still needed.
func (s *Server) neededDelta(p *pool.Pool, delta int) int {
	// Nodes that bring the pool up to its minimum are not for pending pods, so they are never trimmed.
	neededForMinimum := max(0, s.scaleUpMinimum(p)-p.Target)
	firstSinceAutoscalerStart := s.firstIncreases.record(p.ID)
	if s.guard == nil || neededForMinimum >= delta || p.IsZeroOrMax() {
		return delta
	}
	needed := min(delta, s.guard.Trim(p, delta))
	if firstSinceAutoscalerStart {
		// The autoscaler has forgotten the nodes that it ordered before it restarted. This subtracts
		// nothing if the guard is not enforcing, since classifyNodes then leaves upcomingCount empty.
		needed = min(needed, delta-s.loop.Load().upcomingCount[p.ID])
	}
	return max(needed, neededForMinimum)
}

// NodeGroupDecreaseTargetSize cancels orders that have no instance yet. The autoscaler
// may ask to cancel more, because it counts nodes that were trimmed or have since
// launched.
func (s *Server) NodeGroupDecreaseTargetSize(ctx context.Context, request *externalgrpc.NodeGroupDecreaseTargetSizeRequest) (*externalgrpc.NodeGroupDecreaseTargetSizeResponse, error) {
	if request.GetDelta() >= 0 {
		return nil, status.Errorf(codes.InvalidArgument, "the delta of a decrease must be negative, not %d", request.GetDelta())
	}
	if err := s.pools.DecreaseTargetSize(ctx, request.GetId(), -int(request.GetDelta())); err != nil {
		return nil, s.writeFailed("decrease", request.GetId(), err)
	}
	return &externalgrpc.NodeGroupDecreaseTargetSizeResponse{}, nil
}

// NodeGroupDeleteNodes terminates the named nodes' instances and lowers the target size.
func (s *Server) NodeGroupDeleteNodes(ctx context.Context, request *externalgrpc.NodeGroupDeleteNodesRequest) (*externalgrpc.NodeGroupDeleteNodesResponse, error) {
	p, err := s.pools.Find(request.GetId())
	if err != nil {
		return nil, s.writeFailed("delete", request.GetId(), err)
	}
	healthy := map[string]bool{}
	for _, instance := range p.Instances {
		healthy[instance.ID] = instance.State.Live() && instance.LaunchError == nil
	}
	var ids []string
	for _, node := range request.GetNodes() {
		if node.GetProviderID() == "" {
			return nil, status.Errorf(codes.InvalidArgument, "node %.200q has no provider ID, so its instance is unknown; check that the cloud controller manager sets spec.providerID", node.GetName())
		}
		// The autoscaler's list of failed launches can be two minutes old
		// (cluster-autoscaler, clusterstate/utils/node_instances_cache.go), so an instance
		// may have launched since.
		if recovered := node.GetAnnotations()[fakeNodeReason] == reasonCreateError && healthy[node.GetProviderID()]; !recovered {
			ids = append(ids, node.GetProviderID())
		}
	}
	if err := s.pools.Delete(ctx, p.ID, ids); err != nil {
		return nil, s.writeFailed("delete", p.ID, err)
	}
	return &externalgrpc.NodeGroupDeleteNodesResponse{}, nil
}

func (s *Server) writeFailed(write, poolID string, err error) error {
	s.log.Warn("cannot change the pool's size", "write", write, "pool", poolID[:min(len(poolID), maxErrorMessageBytes)], "error", err)
	return statusOf(err)
}
