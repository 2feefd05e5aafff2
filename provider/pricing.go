package provider

import (
	"cmp"
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/resource"

	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/price"
)

// period is the span of time in a pricing request, in old and new fields.
type period interface {
	GetStartTime() *timestamppb.Timestamp
	GetEndTime() *timestamppb.Timestamp
	GetStartTimestamp() *timestamppb.Timestamp
	GetEndTimestamp() *timestamppb.Timestamp
}

// PricingNodePrice prices a node for a period, at the price of its pool.
func (s *Server) PricingNodePrice(_ context.Context, request *externalgrpc.PricingNodePriceRequest) (*externalgrpc.PricingNodePriceResponse, error) {
	hours, err := hoursOf(request)
	if err != nil {
		return nil, err
	}
	p, found := poolOf(s.pools.Snapshot(), request.GetNode())
	if !found {
		return nil, status.Errorf(codes.NotFound, "node %.200q is in no pool", request.GetNode().GetName())
	}
	node, err := s.templateOrNode(p)
	if err != nil && p.Settings.HourlyPrice == nil {
		return nil, status.Errorf(codes.Unavailable, "pool %q has no hourlyPrice, and no template or node to estimate from: %v", p.ID, err)
	}
	if p.MachineSpec == nil && p.Settings.HourlyPrice == nil {
		return &externalgrpc.PricingNodePriceResponse{Price: price.OfNode(node).Hourly * hours}, nil
	}
	capacity := cmp.Or(node, &corev1.Node{}).Status.Capacity
	return &externalgrpc.PricingNodePriceResponse{Price: price.Of(p, capacity).Hourly * hours}, nil
}

// templateOrNode returns the pool's template, or one of its nodes if it has none. The
// price expander skips a pool that it cannot price (cluster-autoscaler,
// expander/price/price.go, BestOptions).
func (s *Server) templateOrNode(p *pool.Pool) (*corev1.Node, error) {
	template, err := s.templates.Template(p)
	if err == nil {
		return template, nil
	}
	for _, instance := range p.Instances {
		if node, registered := s.node(instance.ID); registered {
			return node, nil
		}
	}
	return nil, err
}

// PricingPodPrice estimates what an instance of exactly the pod's size would cost.
func (s *Server) PricingPodPrice(_ context.Context, request *externalgrpc.PricingPodPriceRequest) (*externalgrpc.PricingPodPriceResponse, error) {
	hours, err := hoursOf(request)
	if err != nil {
		return nil, err
	}
	encoded := request.GetPodBytes()
	if len(encoded) == 0 {
		encoded = request.GetPod()
	}
	if len(encoded) == 0 {
		return nil, status.Error(codes.InvalidArgument, "the request has no pod")
	}
	var pod corev1.Pod
	if err := pod.Unmarshal(encoded); err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "the pod cannot be decoded: %v", err)
	}
	return &externalgrpc.PricingPodPriceResponse{Price: price.Estimate(resource.PodRequests(&pod, resource.PodResourcesOptions{})) * hours}, nil
}

func hoursOf(p period) (float64, error) {
	start, end := cmp.Or(p.GetStartTimestamp(), p.GetStartTime()), cmp.Or(p.GetEndTimestamp(), p.GetEndTime())
	if start == nil || end == nil || end.AsTime().Before(start.AsTime()) {
		return 0, status.Error(codes.InvalidArgument, "the request needs a start time, and an end time that is not before it")
	}
	return end.AsTime().Sub(start.AsTime()).Hours(), nil
}
