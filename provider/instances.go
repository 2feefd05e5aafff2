package provider

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// The autoscaler's classes of launch error.
const (
	classOutOfResources = 1
	classOther          = 99
)

// Only the first errors of a reply carry the cloud's words, and only so many
// bytes of them, since the autoscaler takes no reply over 4 MiB.
const (
	maxErrorMessages = 100
	maxErrorMessage  = 1024
)

// NodeGroupNodes lists a pool's instances and placeholders. It leaves out
// parked ones, which the autoscaler would delete for not being Nodes.
func (s *Server) NodeGroupNodes(_ context.Context, request *externalgrpc.NodeGroupNodesRequest) (*externalgrpc.NodeGroupNodesResponse, error) {
	p, err := s.pools.Find(request.GetId())
	if err != nil {
		return nil, statusOf(err)
	}
	l := s.loop.Load()
	report, reported := s.reportsFailures(p, time.Now()), 0
	instances := make([]*externalgrpc.Instance, 0, len(p.Instances))
	for _, instance := range p.Instances {
		status := &externalgrpc.InstanceStatus{}
		switch instance.State {
		case cloud.Parked:
			continue
		case cloud.Running:
			status.InstanceState = externalgrpc.InstanceStatus_instanceRunning
		case cloud.Deleting:
			status.InstanceState = externalgrpc.InstanceStatus_instanceDeleting
		case cloud.Ordered, cloud.Starting:
			status.InstanceState = externalgrpc.InstanceStatus_instanceCreating
			if report && instance.LaunchError != nil {
				status.ErrorInfo = errorInfo(instance.LaunchError, reported < maxErrorMessages)
				reported++
			}
		}
		id := instance.ID
		if placeholder := l.starting[id]; placeholder != "" {
			id, status.InstanceState = placeholder, externalgrpc.InstanceStatus_instanceCreating
		}
		instances = append(instances, &externalgrpc.Instance{Id: id, Status: status})
	}
	return &externalgrpc.NodeGroupNodesResponse{Instances: instances}, nil
}

func errorInfo(failure *cloud.LaunchError, withMessage bool) *externalgrpc.InstanceErrorInfo {
	// The autoscaler drops an error that has no code.
	info := &externalgrpc.InstanceErrorInfo{ErrorCode: cmp.Or(failure.Code, "OTHER"), InstanceErrorClass: classOther}
	if failure.OutOfResources {
		info.InstanceErrorClass = classOutOfResources
	}
	if withMessage {
		info.ErrorMessage = strings.ToValidUTF8(failure.Message[:min(len(failure.Message), maxErrorMessage)], "")
	}
	return info
}
