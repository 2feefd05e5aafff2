package large

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/wire/grpcplugin"
)

// Request is what the autoscaler would send an expander, with an option for each
// pool's template and every pod in every option. None of these encodings can fail.
func Request(templates map[string]*corev1.Node, pods []*corev1.Pod) []byte {
	encoded := make([][]byte, len(pods))
	for i, pod := range pods {
		sent := *pod
		sent.ManagedFields = nil
		encoded[i], _ = sent.Marshal()
	}
	request := &grpcplugin.BestOptionsRequest{NodeBytesMap: map[string][]byte{}}
	for pool, node := range templates {
		request.NodeBytesMap[pool], _ = node.Marshal()
		request.Options = append(request.Options, &grpcplugin.Option{NodeGroupId: pool, NodeCount: int32(len(pods)), PodBytes: encoded})
	}
	data, _ := proto.Marshal(request)
	return data
}

// Ask sends a Request, with the autoscaler's deadline.
func Ask(ctx context.Context, expander *grpc.ClientConn, request []byte) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	return expander.Invoke(ctx, grpcplugin.Expander_BestOptions_FullMethodName, request, &grpcplugin.BestOptionsResponse{},
		grpc.ForceCodecV2(rawCodec{encoding.GetCodecV2("proto")}))
}

// rawCodec sends bytes as they are: encoding them is the autoscaler's work.
type rawCodec struct{ encoding.CodecV2 }

func (rawCodec) Marshal(request any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(request.([]byte))}, nil
}
