package provider

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
)

// NodeGroupGetOptions returns the autoscaler's defaults, overridden by the pool's own
// options. An empty reply makes the autoscaler use its defaults.
//
// From 1.35 the autoscaler's options include MaxNodeStartupTime, but the protocol does
// not, so any reply sets it to zero (cluster-autoscaler,
// cloudprovider/externalgrpc/externalgrpc_node_group.go, GetOptions). Booting nodes then
// count as unready, and enough of them stop all scaling. So while nodes may be booting,
// those releases get an empty reply in the step that reads the startup time
// (clusterstate/clusterstate.go, updateReadinessStats).
func (s *Server) NodeGroupGetOptions(_ context.Context, request *externalgrpc.NodeGroupAutoscalingOptionsRequest) (*externalgrpc.NodeGroupAutoscalingOptionsResponse, error) {
	p, err := s.pools.Find(request.GetId())
	if err != nil {
		return nil, statusOf(err)
	}
	options, defaults := p.Options(), request.GetDefaults()
	if provisionTime, _ := durationFields(nil, defaults.GetMaxNodeProvisionDuration(), defaults.GetMaxNodeProvisionTime()); provisionTime.AsDuration() > 0 {
		s.provisionTime.Store(int64(provisionTime.AsDuration()))
	}
	l := s.loop.Load()
	countingNodes := l.noteGetOptionsCall()
	if options == (config.AutoscalingOptions{}) {
		return &externalgrpc.NodeGroupAutoscalingOptionsResponse{}, nil
	}
	if defaults == nil {
		return nil, status.Error(codes.InvalidArgument, "the request has no defaults, and a reply must set every option")
	}
	if is135OrLater := defaults.GetScaleDownUnneededTime() == nil; is135OrLater && countingNodes && l.mayHaveUnreadyNewNodes {
		return &externalgrpc.NodeGroupAutoscalingOptionsResponse{}, nil
	}
	return &externalgrpc.NodeGroupAutoscalingOptionsResponse{NodeGroupAutoscalingOptions: mergeOptions(options, defaults)}, nil
}

// mergeOptions fills both the old and the new duration fields, because old releases
// panic without theirs.
func mergeOptions(o config.AutoscalingOptions, defaults *externalgrpc.NodeGroupAutoscalingOptions) *externalgrpc.NodeGroupAutoscalingOptions {
	reply := &externalgrpc.NodeGroupAutoscalingOptions{
		ScaleDownUtilizationThreshold:    *cmp.Or(o.ScaleDownUtilizationThreshold, &defaults.ScaleDownUtilizationThreshold),
		ScaleDownGpuUtilizationThreshold: *cmp.Or(o.ScaleDownGPUUtilizationThreshold, &defaults.ScaleDownGpuUtilizationThreshold),
		ZeroOrMaxNodeScaling:             *cmp.Or(o.ZeroOrMaxNodeScaling, &defaults.ZeroOrMaxNodeScaling),
		IgnoreDaemonSetsUtilization:      *cmp.Or(o.IgnoreDaemonSetsUtilization, &defaults.IgnoreDaemonSetsUtilization),
	}
	reply.ScaleDownUnneededDuration, reply.ScaleDownUnneededTime = durationFields(o.ScaleDownUnneededTime, defaults.GetScaleDownUnneededDuration(), defaults.GetScaleDownUnneededTime())
	reply.ScaleDownUnreadyDuration, reply.ScaleDownUnreadyTime = durationFields(o.ScaleDownUnreadyTime, defaults.GetScaleDownUnreadyDuration(), defaults.GetScaleDownUnreadyTime())
	reply.MaxNodeProvisionDuration, reply.MaxNodeProvisionTime = durationFields(o.MaxNodeProvisionTime, defaults.GetMaxNodeProvisionDuration(), defaults.GetMaxNodeProvisionTime())
	return reply
}

func durationFields(own *time.Duration, newDefault *durationpb.Duration, oldDefault *externalgrpc.MetaDuration) (*durationpb.Duration, *externalgrpc.MetaDuration) {
	d := time.Duration(oldDefault.GetNanoseconds())
	if own != nil {
		d = *own
	} else if newDefault != nil {
		d = newDefault.AsDuration()
	}
	return durationpb.New(d), &externalgrpc.MetaDuration{Nanoseconds: int64(d)}
}
