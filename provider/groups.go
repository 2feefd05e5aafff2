package provider

import (
	"context"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// A node that the autoscaler imagines is named by this prefix, the pool's ID,
// and a few suffixes that each begin with a dash.
const (
	templateNamePrefix = "template-node-for-"
	maxNameSuffixes    = 8
)

// NodeGroups lists the pools. The minimum here is the one that the autoscaler
// grows a pool to, so it must carry no removal floor: that would buy back the
// node that was just removed.
func (s *Server) NodeGroups(context.Context, *externalgrpc.NodeGroupsRequest) (*externalgrpc.NodeGroupsResponse, error) {
	pools := s.pools.Snapshot().Pools()
	groups := make([]*externalgrpc.NodeGroup, len(pools))
	for i, p := range pools {
		groups[i] = s.nodeGroup(p, s.growthMinimum(p))
	}
	return &externalgrpc.NodeGroupsResponse{NodeGroups: groups}, nil
}

// NodeGroupForNode finds a node's pool. The minimum here is the one that
// scale-down reads, node by node. A node of no pool gets an empty reply, and so
// does one that is starting.
func (s *Server) NodeGroupForNode(_ context.Context, request *externalgrpc.NodeGroupForNodeRequest) (*externalgrpc.NodeGroupForNodeResponse, error) {
	node := request.GetNode()
	if node == nil {
		return nil, status.Error(codes.InvalidArgument, "the request has no node")
	}
	p, found := poolOf(s.pools.Snapshot(), node)
	if !found || s.loop.Load().hides(node) {
		return &externalgrpc.NodeGroupForNodeResponse{}, nil
	}

	floor := s.growthMinimum(p)
	if s.minimums != nil {
		removal := s.minimums.ScaleDownMinimum(p, node.GetProviderID())
		if 0 < removal && removal < p.Target {
			s.pins.pin(p.ID, p.Target)
		}
		floor = max(floor, removal)
	}
	if s.superseded(node) || s.guard != nil && s.guard.HoldsPodsFor(node.GetProviderID()) {
		floor = max(floor, p.Target)
	}
	return &externalgrpc.NodeGroupForNodeResponse{NodeGroup: s.nodeGroup(p, floor)}, nil
}

// superseded reports whether the node's machine is known by another Node, as
// when it has registered again under a new name. The autoscaler would find the
// old Node empty or unready, and end the machine under the new one's pods.
func (s *Server) superseded(node *externalgrpc.ExternalGrpcNode) bool {
	current, joined := s.node(node.GetProviderID())
	return joined && current.Name != node.GetName()
}

// NodeGroupTargetSize returns a pool's target, with every write so far in it.
func (s *Server) NodeGroupTargetSize(_ context.Context, request *externalgrpc.NodeGroupTargetSizeRequest) (*externalgrpc.NodeGroupTargetSizeResponse, error) {
	p, err := s.pools.Find(request.GetId())
	if err != nil {
		return nil, statusOf(err)
	}
	l := s.loop.Load()
	l.askedTarget()
	return &externalgrpc.NodeGroupTargetSizeResponse{TargetSize: size(max(0, s.pins.limit(p.ID, p.Target)-l.leftOut(p)))}, nil
}

// growthMinimum stays within the pool's bounds, which the autoscaler does not see to.
func (s *Server) growthMinimum(p *pool.Pool) int {
	if s.minimums == nil {
		return p.Min
	}
	return min(max(s.minimums.ScaleUpMinimum(p), p.Min), p.Max)
}

// nodeGroup lowers the bounds by as much as the target, so that the room between
// them is the true one. A minimum may thus be negative.
func (s *Server) nodeGroup(p *pool.Pool, minimum int) *externalgrpc.NodeGroup {
	maximum, leftOut := p.Max, s.loop.Load().leftOut(p)
	// Balancing follows the expander and ignores its answer, but skips a full pool.
	if s.guard != nil && s.guard.VetoedLastLoop(p.ID) {
		maximum = min(maximum, max(p.Target, minimum))
	}
	return &externalgrpc.NodeGroup{Id: p.ID, MinSize: size(minimum - leftOut), MaxSize: size(max(0, maximum-leftOut)), Debug: p.Name}
}

func size(n int) int32 { return int32(min(n, pool.MaxSize)) }

// poolOf finds the pool of a real node, of an instance that is not yet one, or
// of a node that the autoscaler made from a template.
func poolOf(snapshot *pool.Snapshot, node *externalgrpc.ExternalGrpcNode) (*pool.Pool, bool) {
	if p, found := snapshot.ForInstance(node.GetProviderID()); found {
		return p, true
	}
	name, imagined := strings.CutPrefix(node.GetName(), templateNamePrefix)
	if !imagined {
		return nil, false
	}
	// An ID may itself hold dashes and digits, so the longest one wins.
	for range maxNameSuffixes {
		end := strings.LastIndexByte(name, '-')
		if end < 0 {
			break
		}
		name = name[:end]
		if p, found := snapshot.Get(name); found {
			return p, true
		}
	}
	return nil, false
}
