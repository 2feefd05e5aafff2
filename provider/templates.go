package provider

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
)

// NodeGroupTemplateNodeInfo returns the Node that a new instance will be.
func (s *Server) NodeGroupTemplateNodeInfo(_ context.Context, request *externalgrpc.NodeGroupTemplateNodeInfoRequest) (*externalgrpc.NodeGroupTemplateNodeInfoResponse, error) {
	p, err := s.pools.Find(request.GetId())
	if err != nil {
		return nil, statusOf(err)
	}
	node, err := s.templates.Template(p)
	if err != nil {
		// The autoscaler turns only this code into ErrNotImplemented (cluster-autoscaler,
		// cloudprovider/externalgrpc/externalgrpc_node_group.go, TemplateNodeInfo). Any other makes
		// it log an error in each loop. Releases 1.30, 1.31.0 to 1.31.3, 1.32.0 to 1.32.2 and
		// 1.33.0 also abort the loop for all pools (MixedTemplateNodeInfoProvider.Process).
		return nil, status.Errorf(codes.Unimplemented, "pool %q has no template: %v", p.ID, err)
	}
	encoded, err := node.Marshal()
	if err != nil {
		return nil, status.Errorf(codes.Internal, "encoding the template of pool %q: %v", p.ID, err)
	}
	return &externalgrpc.NodeGroupTemplateNodeInfoResponse{NodeInfo: encoded, NodeBytes: encoded}, nil
}

// GPULabel returns the label that marks nodes with GPUs. The autoscaler asks once and
// caches the reply (cluster-autoscaler,
// cloudprovider/externalgrpc/externalgrpc_cloud_provider.go, GPULabel), so this call is
// the only sign that a new autoscaler has started.
func (s *Server) GPULabel(context.Context, *externalgrpc.GPULabelRequest) (*externalgrpc.GPULabelResponse, error) {
	s.firstIncreases.autoscalerStarted()
	if len(s.accelerators) == 0 {
		return &externalgrpc.GPULabelResponse{}, nil
	}
	return &externalgrpc.GPULabelResponse{Label: s.accelerators[0].Label}, nil
}

// GetAvailableGPUTypes returns the values that the GPU label takes, on any cloud in use.
func (s *Server) GetAvailableGPUTypes(context.Context, *externalgrpc.GetAvailableGPUTypesRequest) (*externalgrpc.GetAvailableGPUTypesResponse, error) {
	types := map[string]*anypb.Any{}
	for _, accelerators := range s.accelerators {
		for _, name := range accelerators.Types {
			types[name] = &anypb.Any{}
		}
	}
	return &externalgrpc.GetAvailableGPUTypesResponse{GpuTypes: types}, nil
}
