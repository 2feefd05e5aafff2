package provider

import (
	"context"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// The autoscaler names a node that it makes from a template with this prefix, the pool's
// ID, and a few suffixes that each begin with a dash (cluster-autoscaler,
// simulator/node_info_utils.go, SanitizedTemplateNodeInfoFromNodeInfo).
const (
	templateNamePrefix = "template-node-for-"
	maxNameSuffixes    = 8
)

// NodeGroups lists the pools. The autoscaler grows a pool to the minimum in this reply
// (cluster-autoscaler, core/scaleup/orchestrator/orchestrator.go,
// ScaleUpToNodeGroupMinSize). So the reply must not include the scale-down minimum,
// which would replace a node that was just removed.
func (s *Server) NodeGroups(context.Context, *externalgrpc.NodeGroupsRequest) (*externalgrpc.NodeGroupsResponse, error) {
	pools := s.pools.Snapshot().Pools()
	groups := make([]*externalgrpc.NodeGroup, len(pools))
	for i, p := range pools {
		groups[i] = s.nodeGroup(p, s.scaleUpMinimum(p))
	}
	return &externalgrpc.NodeGroupsResponse{NodeGroups: groups}, nil
}

// NodeGroupForNode finds a node's pool. Scale-down reads the minimum in this reply, node
// by node (cluster-autoscaler, core/scaledown/unneeded/nodes.go, verifyMinSize), so
// raising it protects one node. The reply is empty for a node of no pool, and for a node
// that is starting (see classifyNodes).
func (s *Server) NodeGroupForNode(_ context.Context, request *externalgrpc.NodeGroupForNodeRequest) (*externalgrpc.NodeGroupForNodeResponse, error) {
	node := request.GetNode()
	if node == nil {
		return nil, status.Error(codes.InvalidArgument, "the request has no node")
	}
	pools := s.pools.Snapshot()
	p, found := poolOf(pools, node)
	if !found || s.loop.Load().reportsNoPool(node, pools) {
		return &externalgrpc.NodeGroupForNodeResponse{}, nil
	}

	minimum := s.scaleUpMinimum(p)
	if s.minimums != nil {
		scaleDownMinimum := s.minimums.ScaleDownMinimum(p, node.GetProviderID())
		if 0 < scaleDownMinimum && scaleDownMinimum < p.Target {
			s.scaleDownTargetCaps.set(p.ID, p.Target)
		}
		minimum = max(minimum, scaleDownMinimum)
	}
	if s.instanceReregistered(node) || s.guard != nil && s.guard.HoldsPodsFor(node.GetProviderID()) {
		minimum = max(minimum, p.Target)
	}
	return &externalgrpc.NodeGroupForNodeResponse{NodeGroup: s.nodeGroup(p, minimum)}, nil
}

// instanceReregistered reports whether the node's instance has registered again under another
// name. The autoscaler would find the old Node empty or unready, and terminate the
// instance while the new Node runs pods.
func (s *Server) instanceReregistered(node *externalgrpc.ExternalGrpcNode) bool {
	current, registered := s.node(node.GetProviderID())
	return registered && current.Name != node.GetName()
}

// NodeGroupTargetSize returns a pool's target size, including writes that reads may not show yet.
// It leaves out unconfirmed writes.
func (s *Server) NodeGroupTargetSize(_ context.Context, request *externalgrpc.NodeGroupTargetSizeRequest) (*externalgrpc.NodeGroupTargetSizeResponse, error) {
	p, err := s.pools.Find(request.GetId())
	if err != nil {
		return nil, statusOf(err)
	}
	l := s.loop.Load()
	l.noteTargetSizeCall()
	return &externalgrpc.NodeGroupTargetSizeResponse{TargetSize: toInt32(max(0, s.scaleDownTargetCaps.apply(p.ID, p.Target)-l.hiddenFromTargetCount(p)))}, nil
}

// scaleUpMinimum is the size that the autoscaler should grow the pool to. It is kept
// within the pool's bounds, because the autoscaler does not check that.
func (s *Server) scaleUpMinimum(p *pool.Pool) int {
	if s.minimums == nil {
		return p.Min
	}
	return min(max(s.minimums.ScaleUpMinimum(p), p.Min), p.Max)
}

// nodeGroup describes a pool. It lowers the bounds by as many nodes as are hidden from
// the target size, so that the distance to each bound stays correct. The minimum may
// therefore be negative.
func (s *Server) nodeGroup(p *pool.Pool, minimum int) *externalgrpc.NodeGroup {
	maximum, hidden := p.Max, s.loop.Load().hiddenFromTargetCount(p)
	// Balancing runs after the expander and ignores its veto, but skips a pool that is at
	// its maximum (cluster-autoscaler, processors/nodegroupset/balancing_processor.go,
	// BalanceScaleUpBetweenGroups).
	if s.guard != nil && s.guard.ReportAsFull(p.ID) {
		maximum = min(maximum, max(p.Target, minimum))
	}
	if pausedAfterFailedLaunch(p) {
		minimum, maximum = min(minimum, p.Target), min(maximum, p.Target)
	}
	return &externalgrpc.NodeGroup{Id: p.ID, MinSize: toInt32(minimum - hidden), MaxSize: toInt32(max(0, maximum-hidden)), Debug: p.Name}
}

func toInt32(n int) int32 { return int32(min(n, pool.MaxSize)) }

// poolOf finds the pool of a real node, of an instance that is not yet one, or
// of a node that the autoscaler made from a template.
func poolOf(snapshot *pool.Snapshot, node *externalgrpc.ExternalGrpcNode) (*pool.Pool, bool) {
	if p, found := snapshot.ForInstance(node.GetProviderID()); found {
		return p, true
	}
	name, fromTemplate := strings.CutPrefix(node.GetName(), templateNamePrefix)
	if !fromTemplate {
		return nil, false
	}
	// An ID may itself contain dashes and digits, so the longest match wins.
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
