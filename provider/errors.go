package provider

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// statusOf converts an error from the pools or a cloud to a gRPC status.
func statusOf(err error) error { return status.Error(codeOf(err), err.Error()) }

func codeOf(err error) codes.Code {
	switch {
	case errors.Is(err, cloud.ErrOutcomeUnknown):
		return codes.Unavailable
	case errors.Is(err, pool.ErrUnknownPool), errors.Is(err, cloud.ErrNotFound):
		return codes.NotFound
	case errors.Is(err, pool.ErrInvalid):
		return codes.InvalidArgument
	case errors.Is(err, pool.ErrOutOfBounds):
		return codes.OutOfRange
	case errors.Is(err, pool.ErrUnsafe), errors.Is(err, cloud.ErrRejected):
		return codes.FailedPrecondition
	case errors.Is(err, cloud.ErrForbidden):
		return codes.PermissionDenied
	case errors.Is(err, cloud.ErrThrottled), errors.Is(err, pool.ErrDirectLaunchFailed):
		return codes.ResourceExhausted
	case errors.Is(err, context.DeadlineExceeded):
		return codes.DeadlineExceeded
	case errors.Is(err, context.Canceled):
		return codes.Canceled
	}
	return codes.Unavailable
}
