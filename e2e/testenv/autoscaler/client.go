package autoscaler

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/cluster-autoscaler/pkg/expander/grpcplugin/protos"

	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
)

// expanderDeadline is fixed in the autoscaler (expander/grpcplugin/grpc_client.go, gRPCTimeout).
const expanderDeadline = 5 * time.Second

// Client makes the autoscaler's calls one by one, for cases that a running autoscaler cannot be
// made to produce.
type Client struct {
	provider externalgrpc.CloudProviderClient
	expander protos.ExpanderClient
	conns    []*grpc.ClientConn
}

// Dial prepares a client. It connects on first use.
func Dial(endpoints Endpoints) (*Client, error) {
	trust, err := credentials.NewClientTLSFromFile(endpoints.ExpanderCert, "")
	if err != nil {
		return nil, err
	}
	file, err := readCloudConfig(endpoints.CloudConfig)
	if err != nil {
		return nil, err
	}
	provider, err := file.dial(grpc.WithUnaryInterceptor(file.withTimeout))
	if err != nil {
		return nil, err
	}
	expander, err := grpc.NewClient(endpoints.Expander, grpc.WithTransportCredentials(trust))
	if err != nil {
		return nil, errors.Join(err, provider.Close())
	}
	return &Client{externalgrpc.NewCloudProviderClient(provider), protos.NewExpanderClient(expander), []*grpc.ClientConn{provider, expander}}, nil
}

// Close drops the connections.
func (c *Client) Close() {
	for _, conn := range c.conns {
		_ = conn.Close() // It fails only when already closed.
	}
}

// Propose begins a loop, sends the expander one option, and reports whether it was allowed. It
// returns errors, where the autoscaler would ignore them and scale up.
func (c *Client) Propose(ctx context.Context, pool string, nodes int, pods ...*corev1.Pod) (allowed bool, err error) {
	if _, err := c.provider.Refresh(ctx, &externalgrpc.RefreshRequest{}); err != nil {
		return false, err
	}
	template, err := c.provider.NodeGroupTemplateNodeInfo(ctx, &externalgrpc.NodeGroupTemplateNodeInfoRequest{Id: pool})
	if err != nil {
		return false, err
	}
	option := &protos.Option{NodeGroupId: pool, NodeCount: int32(nodes)}
	for _, pod := range pods {
		encoded, err := pod.Marshal()
		if err != nil {
			return false, err
		}
		option.PodBytes = append(option.PodBytes, encoded)
	}
	ctx, cancel := context.WithTimeout(ctx, expanderDeadline)
	defer cancel()
	reply, err := c.expander.BestOptions(ctx, &protos.BestOptionsRequest{
		Options:      []*protos.Option{option},
		NodeBytesMap: map[string][]byte{pool: template.GetNodeBytes()},
	})
	return len(reply.GetOptions()) > 0, err
}

// Increase asks for more nodes.
func (c *Client) Increase(ctx context.Context, pool string, delta int) error {
	return c.group(pool).IncreaseSize(ctx, delta)
}

// Delete asks for the removal of nodes.
func (c *Client) Delete(ctx context.Context, pool string, nodes ...*corev1.Node) error {
	return c.group(pool).DeleteNodes(ctx, nodes)
}

func (c *Client) group(id string) *group {
	return &group{client: c.provider, wire: &externalgrpc.NodeGroup{Id: id}}
}
