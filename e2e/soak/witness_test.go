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

// witness enters each call that may change a pool in the audit.
func (r *run) witness(ctx context.Context, method string, encoded []byte) (ended func(error)) {
	id, asked, err := decode(method, encoded)
	i := slices.IndexFunc(pools, func(spec sim.Spec) bool { return r.ID(spec.Name) == id })
	if i < 0 {
		if err != nil || id != "" {
			r.fail(errors.Join(err, fmt.Errorf("an unexpected call of %s for pool %q", method, id)))
		}
		return func(error) {}
	}

	// Near a deadline, nodeweir vouches for an increase that is still under way.
	deadline, bounded := ctx.Deadline()
	margin := time.Until(deadline) / 4
	answer := r.audit.open(pools[i].Name, &asked)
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
		return call.GetId(), request{cancel: -int(call.GetDelta()), queues: true}, err
	case externalgrpc.CloudProvider_NodeGroupDeleteNodes_FullMethodName:
		var call externalgrpc.NodeGroupDeleteNodesRequest
		err = proto.Unmarshal(encoded, &call)
		for _, node := range call.GetNodes() {
			// A node that stands for a failed launch may be passed over at once.
			asked.queues = asked.queues || len(node.GetAnnotations()) == 0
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
