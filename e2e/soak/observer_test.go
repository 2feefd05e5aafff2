package soak

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
)

// observe passes each call that may change a pool to the checker.
func (r *run) observe(ctx context.Context, method string, encoded []byte) (done func(error)) {
	id, asked, err := decode(method, encoded)
	i := slices.IndexFunc(allPools, func(spec sim.Spec) bool { return r.ID(spec.Name) == id })
	if i < 0 {
		if err != nil || id != "" {
			r.fail(errors.Join(err, fmt.Errorf("an unexpected call of %s for pool %q", method, id)))
		}
		return func(error) {}
	}

	// Near the deadline, nodeweir reports success for an increase that is still in flight.
	deadline, bounded := ctx.Deadline()
	margin := time.Until(deadline) / 4
	answer := r.checker.open(allPools[i].Name, &asked)
	return func(err error) { answer(status.Code(err), bounded && time.Until(deadline) < margin) }
}

// decode returns no pool ID for a call that only reads.
func decode(method string, encoded []byte) (id string, asked request, err error) {
	switch method {
	case externalgrpc.CloudProvider_NodeGroupIncreaseSize_FullMethodName:
		var call externalgrpc.NodeGroupIncreaseSizeRequest
		err = proto.Unmarshal(encoded, &call)
		return call.GetId(), request{add: int(call.GetDelta())}, err
	case externalgrpc.CloudProvider_NodeGroupDecreaseTargetSize_FullMethodName:
		var call externalgrpc.NodeGroupDecreaseTargetSizeRequest
		err = proto.Unmarshal(encoded, &call)
		return call.GetId(), request{cancel: -int(call.GetDelta()), waitsForWriteLock: true}, err
	case externalgrpc.CloudProvider_NodeGroupDeleteNodes_FullMethodName:
		var call externalgrpc.NodeGroupDeleteNodesRequest
		err = proto.Unmarshal(encoded, &call)
		for _, node := range call.GetNodes() {
			// nodeweir may skip a node that represents a failed launch without taking the write
			// lock.
			asked.waitsForWriteLock = asked.waitsForWriteLock || len(node.GetAnnotations()) == 0
			if strings.HasPrefix(node.GetProviderID(), "nodeweir://placeholder/") {
				asked.cancel++
			} else {
				asked.named = append(asked.named, path.Base(node.GetProviderID()))
			}
		}
		return call.GetId(), asked, err
	}
	return "", request{}, nil
}
