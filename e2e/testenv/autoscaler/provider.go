package autoscaler

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/cluster-autoscaler/pkg/cloudprovider"
	caconfig "sigs.k8s.io/cluster-autoscaler/pkg/config"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator/framework"
	"sigs.k8s.io/cluster-autoscaler/pkg/utils/gpu"

	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
)

// provider is the externalgrpc client that the autoscaler's library lacks. It
// has the calls of the scale-up path, and caches what the released client does.
type provider struct {
	cloudprovider.CloudProvider // It is nil, so a call that is not implemented here panics.

	client   externalgrpc.CloudProviderClient
	groups   []cloudprovider.NodeGroup
	owners   map[string]cloudprovider.NodeGroup
	gpuLabel string
}

func newProvider(client externalgrpc.CloudProviderClient) *provider {
	return &provider{client: client}
}

func (p *provider) Name() string { return "externalgrpc" }

func (p *provider) Refresh(ctx context.Context) error {
	p.groups, p.owners = nil, map[string]cloudprovider.NodeGroup{}
	_, err := p.client.Refresh(ctx, &externalgrpc.RefreshRequest{})
	return err
}

func (p *provider) NodeGroups(ctx context.Context) []cloudprovider.NodeGroup {
	if p.groups == nil {
		reply, _ := p.client.NodeGroups(ctx, &externalgrpc.NodeGroupsRequest{}) // To the autoscaler, an error is no groups.
		for _, wire := range reply.GetNodeGroups() {
			p.groups = append(p.groups, &group{client: p.client, wire: wire})
		}
	}
	return p.groups
}

func (p *provider) NodeGroupForNode(ctx context.Context, node *corev1.Node) (cloudprovider.NodeGroup, error) {
	if owner, known := p.owners[node.Name]; known {
		return owner, nil
	}
	reply, err := p.client.NodeGroupForNode(ctx, &externalgrpc.NodeGroupForNodeRequest{Node: wireNode(node)})
	if reply.GetNodeGroup().GetId() != "" {
		p.owners[node.Name] = &group{client: p.client, wire: reply.GetNodeGroup()}
	}
	return p.owners[node.Name], err
}

func (p *provider) HasInstance(context.Context, *corev1.Node) (bool, error) {
	return true, cloudprovider.ErrNotImplemented
}

func (p *provider) GPULabel(ctx context.Context) string {
	if p.gpuLabel == "" {
		reply, _ := p.client.GPULabel(ctx, &externalgrpc.GPULabelRequest{}) // An error is retried at the next use.
		p.gpuLabel = reply.GetLabel()
	}
	return p.gpuLabel
}

func (p *provider) GetNodeGpuConfig(ctx context.Context, node *corev1.Node) *cloudprovider.GpuConfig {
	return gpu.GetNodeGPUFromCloudProvider(ctx, p, node)
}

type group struct {
	cloudprovider.NodeGroup // It is nil, as in provider.

	client externalgrpc.CloudProviderClient
	wire   *externalgrpc.NodeGroup
}

func (g *group) Id() string                           { return g.wire.GetId() } //nolint:revive // The interface's spelling.
func (g *group) MinSize(context.Context) int          { return int(g.wire.GetMinSize()) }
func (g *group) MaxSize(context.Context) int          { return int(g.wire.GetMaxSize()) }
func (g *group) Debug(context.Context) string         { return g.wire.GetDebug() }
func (g *group) Exist(context.Context) bool           { return true }
func (g *group) Autoprovisioned(context.Context) bool { return false }

func (g *group) TargetSize(ctx context.Context) (int, error) {
	reply, err := g.client.NodeGroupTargetSize(ctx, &externalgrpc.NodeGroupTargetSizeRequest{Id: g.Id()})
	return int(reply.GetTargetSize()), err
}

func (g *group) IncreaseSize(ctx context.Context, delta int) error {
	_, err := g.client.NodeGroupIncreaseSize(ctx, &externalgrpc.NodeGroupIncreaseSizeRequest{Id: g.Id(), Delta: int32(delta)})
	return err
}

func (g *group) DeleteNodes(ctx context.Context, nodes []*corev1.Node) error {
	request := &externalgrpc.NodeGroupDeleteNodesRequest{Id: g.Id()}
	for _, node := range nodes {
		request.Nodes = append(request.Nodes, wireNode(node))
	}
	_, err := g.client.NodeGroupDeleteNodes(ctx, request)
	return err
}

func (g *group) Nodes(ctx context.Context) ([]cloudprovider.Instance, error) {
	reply, err := g.client.NodeGroupNodes(ctx, &externalgrpc.NodeGroupNodesRequest{Id: g.Id()})
	var instances []cloudprovider.Instance
	for _, wire := range reply.GetInstances() {
		state := &cloudprovider.InstanceStatus{State: cloudprovider.InstanceState(wire.GetStatus().GetInstanceState())}
		if failure := wire.GetStatus().GetErrorInfo(); failure.GetErrorCode() != "" {
			state.ErrorInfo = &cloudprovider.InstanceErrorInfo{
				ErrorClass:   cloudprovider.InstanceErrorClass(failure.GetInstanceErrorClass()),
				ErrorCode:    failure.GetErrorCode(),
				ErrorMessage: failure.GetErrorMessage(),
			}
		}
		instances = append(instances, cloudprovider.Instance{Id: wire.GetId(), Status: state})
	}
	return instances, err
}

func (g *group) TemplateNodeInfo(ctx context.Context) (*framework.NodeInfo, error) {
	reply, err := g.client.NodeGroupTemplateNodeInfo(ctx, &externalgrpc.NodeGroupTemplateNodeInfoRequest{Id: g.Id()})
	if err != nil {
		return nil, err
	}
	node := &corev1.Node{}
	if err := node.Unmarshal(reply.GetNodeBytes()); err != nil {
		return nil, err
	}
	return framework.NewNodeInfo(node, nil), nil
}

// GetOptions carries only the options that affect scale-up. It leaves MaxNodeStartupTime at zero,
// as the released client does (cloudprovider/externalgrpc/externalgrpc_node_group.go, GetOptions).
func (g *group) GetOptions(ctx context.Context, defaults caconfig.NodeGroupAutoscalingOptions) (*caconfig.NodeGroupAutoscalingOptions, error) {
	reply, err := g.client.NodeGroupGetOptions(ctx, &externalgrpc.NodeGroupAutoscalingOptionsRequest{
		Id:       g.Id(),
		Defaults: &externalgrpc.NodeGroupAutoscalingOptions{MaxNodeProvisionDuration: durationpb.New(defaults.MaxNodeProvisionTime)},
	})
	options := reply.GetNodeGroupAutoscalingOptions()
	if status.Code(err) == codes.Unimplemented {
		err = cloudprovider.ErrNotImplemented
	}
	if options == nil {
		return nil, err
	}
	return &caconfig.NodeGroupAutoscalingOptions{
		MaxNodeProvisionTime: options.GetMaxNodeProvisionDuration().AsDuration(),
		ZeroOrMaxNodeScaling: options.GetZeroOrMaxNodeScaling(),
	}, nil
}

func wireNode(node *corev1.Node) *externalgrpc.ExternalGrpcNode {
	return &externalgrpc.ExternalGrpcNode{ProviderID: node.Spec.ProviderID, Name: node.Name, Labels: node.Labels, Annotations: node.Annotations}
}
