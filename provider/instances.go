package provider

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// These are the autoscaler's values of cloudprovider.InstanceErrorClass.
const (
	errorClassOutOfResources = 1
	errorClassOther          = 99
)

// Only the first errors of a reply carry the cloud's message, and it is truncated,
// because the autoscaler's gRPC client accepts no reply over 4 MiB.
const (
	maxErrorMessages     = 100
	maxErrorMessageBytes = 1024
)

// NodeGroupNodes lists a pool's instances and placeholders. It leaves out standby
// instances, which the autoscaler would delete because they have no Node
// (cluster-autoscaler, core/static_autoscaler.go, removeOldUnregisteredNodes).
func (s *Server) NodeGroupNodes(_ context.Context, request *externalgrpc.NodeGroupNodesRequest) (*externalgrpc.NodeGroupNodesResponse, error) {
	p, err := s.pools.Find(request.GetId())
	if err != nil {
		return nil, statusOf(err)
	}
	l := s.loop.Load()
	reportErrors, errorCount := s.reportsLaunchErrors(p, time.Now()), 0
	instances := make([]*externalgrpc.Instance, 0, len(p.Instances))
	for _, instance := range p.Instances {
		status := &externalgrpc.InstanceStatus{}
		switch instance.State {
		case cloud.Standby:
			continue
		case cloud.Running:
			status.InstanceState = externalgrpc.InstanceStatus_instanceRunning
		case cloud.Deleting:
			status.InstanceState = externalgrpc.InstanceStatus_instanceDeleting
		case cloud.Ordered, cloud.Booting:
			status.InstanceState = externalgrpc.InstanceStatus_instanceCreating
			if reportErrors && instance.LaunchError != nil {
				status.ErrorInfo = errorInfo(instance.LaunchError, errorCount < maxErrorMessages)
				errorCount++
			}
		}
		id := instance.ID
		if placeholder := l.upcoming[id]; placeholder != "" {
			id, status.InstanceState = placeholder, externalgrpc.InstanceStatus_instanceCreating
		}
		instances = append(instances, &externalgrpc.Instance{Id: id, Status: status})
	}
	return &externalgrpc.NodeGroupNodesResponse{Instances: instances}, nil
}

func errorInfo(failure *cloud.LaunchError, withMessage bool) *externalgrpc.InstanceErrorInfo {
	// The autoscaler drops an error that has no code (cluster-autoscaler,
	// cloudprovider/externalgrpc/externalgrpc_node_group.go, Nodes).
	info := &externalgrpc.InstanceErrorInfo{ErrorCode: cmp.Or(failure.Code, "OTHER"), InstanceErrorClass: errorClassOther}
	if failure.OutOfResources {
		info.InstanceErrorClass = errorClassOutOfResources
	}
	if withMessage {
		info.ErrorMessage = strings.ToValidUTF8(failure.Message[:min(len(failure.Message), maxErrorMessageBytes)], "")
	}
	return info
}
