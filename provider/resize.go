package provider

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/utils/ptr"

	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// The autoscaler marks so the nodes that it makes up for failed launches.
const (
	fakeNodeReason    = "k8s.io/cluster-autoscaler/fake-node-reason"
	reasonCreateError = "create-error"
)

// NodeGroupIncreaseSize grows a pool by as much of the delta as is still needed.
// A trim is never an error, for which the autoscaler would avoid the pool.
func (s *Server) NodeGroupIncreaseSize(ctx context.Context, request *externalgrpc.NodeGroupIncreaseSizeRequest) (*externalgrpc.NodeGroupIncreaseSizeResponse, error) {
	// The autoscaler must see its own increase at once.
	defer s.pins.unpin(request.GetId())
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
	if delta = s.trim(p, delta); delta == 0 {
		return nil
	}
	err = s.pools.Increase(ctx, id, delta, func() bool { return s.hasAlternative(id) })
	if errors.Is(err, pool.ErrPostponed) {
		// As after a trim, the autoscaler finds the target unchanged and asks again.
		s.log.Warn("increase postponed", "pool", id, "error", err)
		return nil
	}
	return err
}

func (s *Server) trim(p *pool.Pool, delta int) int {
	// What brings the pool to its minimum is not asked for on behalf of pods.
	owed := max(0, s.growthMinimum(p)-p.Target)
	needed := delta
	if s.inherited.firstIncrease(p.ID) {
		needed -= s.loop.Load().ordered[p.ID]
	}
	if s.guard == nil || owed >= delta || ptr.Deref(p.Options().ZeroOrMaxNodeScaling, false) {
		return delta
	}
	return min(max(min(s.guard.Trim(p, delta), needed), owed), delta)
}

// NodeGroupDecreaseTargetSize cancels orders, as far as they are unfilled. The
// autoscaler may ask for more: it counts nodes that were trimmed or have arrived.
func (s *Server) NodeGroupDecreaseTargetSize(ctx context.Context, request *externalgrpc.NodeGroupDecreaseTargetSizeRequest) (*externalgrpc.NodeGroupDecreaseTargetSizeResponse, error) {
	if request.GetDelta() >= 0 {
		return nil, status.Errorf(codes.InvalidArgument, "the delta of a decrease must be negative, not %d", request.GetDelta())
	}
	if err := s.pools.Decrease(ctx, request.GetId(), -int(request.GetDelta())); err != nil {
		return nil, s.writeFailed("decrease", request.GetId(), err)
	}
	return &externalgrpc.NodeGroupDecreaseTargetSizeResponse{}, nil
}

// NodeGroupDeleteNodes ends the named nodes' instances and lowers the target.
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
			return nil, status.Errorf(codes.InvalidArgument, "node %.200q has no provider ID", node.GetName())
		}
		// The autoscaler's list of failed launches can be two minutes old.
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
	s.log.Warn("write failed", "write", write, "pool", poolID[:min(len(poolID), maxErrorMessage)], "error", err)
	return statusOf(err)
}
