package provider

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
)

const (
	// startupTime is how long the autoscaler, by default, takes an unready node for booting.
	startupTime = 15 * time.Minute
	// deletionTaint is put on a node by the autoscaler as it drains it.
	deletionTaint = "ToBeDeletedByClusterAutoscaler"
)

// NodeGroupGetOptions returns a pool's own options over the autoscaler's
// defaults. An empty reply leaves it with those.
//
// From 1.35 the autoscaler has a startup time among its options, but the
// protocol does not, so any reply sets it to zero. Booting nodes then count as
// broken, and enough of them halt the cluster. Those releases get no options
// while the pool has any.
func (s *Server) NodeGroupGetOptions(_ context.Context, request *externalgrpc.NodeGroupAutoscalingOptionsRequest) (*externalgrpc.NodeGroupAutoscalingOptionsResponse, error) {
	p, err := s.pools.Find(request.GetId())
	if err != nil {
		return nil, statusOf(err)
	}
	options, defaults := p.Options(), request.GetDefaults()
	if options == (cloud.Options{}) {
		return &externalgrpc.NodeGroupAutoscalingOptionsResponse{}, nil
	}
	if defaults == nil {
		return nil, status.Error(codes.InvalidArgument, "the request has no defaults, and a reply must set every option")
	}
	if from135 := defaults.GetScaleDownUnneededTime() == nil; from135 && s.isBooting(p) {
		return &externalgrpc.NodeGroupAutoscalingOptionsResponse{}, nil
	}
	return &externalgrpc.NodeGroupAutoscalingOptionsResponse{NodeGroupAutoscalingOptions: overDefaults(options, defaults)}, nil
}

// overDefaults fills both sets of durations: old releases panic without theirs.
func overDefaults(o cloud.Options, defaults *externalgrpc.NodeGroupAutoscalingOptions) *externalgrpc.NodeGroupAutoscalingOptions {
	reply := &externalgrpc.NodeGroupAutoscalingOptions{
		ScaleDownUtilizationThreshold:    *cmp.Or(o.ScaleDownUtilizationThreshold, &defaults.ScaleDownUtilizationThreshold),
		ScaleDownGpuUtilizationThreshold: *cmp.Or(o.ScaleDownGPUUtilizationThreshold, &defaults.ScaleDownGpuUtilizationThreshold),
		ZeroOrMaxNodeScaling:             *cmp.Or(o.ZeroOrMaxNodeScaling, &defaults.ZeroOrMaxNodeScaling),
		IgnoreDaemonSetsUtilization:      *cmp.Or(o.IgnoreDaemonSetsUtilization, &defaults.IgnoreDaemonSetsUtilization),
	}
	reply.ScaleDownUnneededDuration, reply.ScaleDownUnneededTime = durations(o.ScaleDownUnneededTime, defaults.GetScaleDownUnneededDuration(), defaults.GetScaleDownUnneededTime())
	reply.ScaleDownUnreadyDuration, reply.ScaleDownUnreadyTime = durations(o.ScaleDownUnreadyTime, defaults.GetScaleDownUnreadyDuration(), defaults.GetScaleDownUnreadyTime())
	reply.MaxNodeProvisionDuration, reply.MaxNodeProvisionTime = durations(o.MaxNodeProvisionTime, defaults.GetMaxNodeProvisionDuration(), defaults.GetMaxNodeProvisionTime())
	return reply
}

func durations(own *time.Duration, newDefault *durationpb.Duration, oldDefault *externalgrpc.MetaDuration) (*durationpb.Duration, *externalgrpc.MetaDuration) {
	d := time.Duration(oldDefault.GetNanoseconds())
	if own != nil {
		d = *own
	} else if newDefault != nil {
		d = newDefault.AsDuration()
	}
	return durationpb.New(d), &externalgrpc.MetaDuration{Nanoseconds: int64(d)}
}

// isBooting reports whether the pool may have a node that is not ready yet. The
// autoscaler asks twice for each node, so the answer is kept for the loop.
func (s *Server) isBooting(p *pool.Pool) bool {
	s.bootingMu.Lock()
	defer s.bootingMu.Unlock()
	if known := s.booting[p.ID]; known.pool == p {
		return known.booting
	}
	template, err := s.templates.Node(p)
	if err != nil {
		template = &corev1.Node{}
	}
	now := time.Now()
	booting := slices.ContainsFunc(p.Instances, func(instance cloud.Instance) bool { return s.instanceBooting(instance, template, now) })
	s.booting[p.ID] = bootState{p, booting}
	return booting
}

// bootState is what isBooting found for one version of a pool.
type bootState struct {
	pool    *pool.Pool
	booting bool
}

func (s *Server) instanceBooting(instance cloud.Instance, template *corev1.Node, now time.Time) bool {
	if instance.State != cloud.Running {
		return instance.State == cloud.Ordered || instance.State == cloud.Starting
	}
	if s.nodes == nil {
		return now.Sub(instance.Created) < startupTime
	}
	node, joined := s.nodes.Node(instance.ID)
	return !joined || now.Sub(node.CreationTimestamp.Time) < startupTime && !started(node, template)
}

// started errs towards no: the autoscaler also takes a node for unready while
// it lacks its GPUs, or has a startup taint that only its flags name.
func started(node, template *corev1.Node) bool {
	ready := false
	for _, condition := range node.Status.Conditions {
		holds := condition.Status == corev1.ConditionTrue
		if holds && (condition.Type == corev1.NodeNetworkUnavailable || condition.Type == corev1.NodeDiskPressure) {
			return false
		}
		ready = ready || holds && condition.Type == corev1.NodeReady
	}
	return ready && !lacksDevice(node, template) &&
		!slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
			return taint.Key != deletionTaint && taint.Key != corev1.TaintNodeUnschedulable && repelsBeyond(taint, template.Spec.Taints)
		})
}
