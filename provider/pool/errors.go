package pool

import (
	"context"
	"errors"
	"slices"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// A write that fails with one of these changed nothing, except that a Delete may have terminated its
// instances before it fails to cancel its placeholders. Other errors are the cloud package's, or the context's.
var (
	// ErrUnknownPool means that discovery has found no such pool.
	ErrUnknownPool = errors.New("unknown pool")
	// ErrInvalid means that the request makes no sense for the pool.
	ErrInvalid = errors.New("invalid request")
	// ErrOutOfBounds means that the target would pass the minimum or the maximum.
	ErrOutOfBounds = errors.New("out of bounds")
	// ErrUnsafe means that the write would not be safe as things stand.
	ErrUnsafe = errors.New("unsafe")
	// ErrNotSent means that an increase could not be sent in time, because of a
	// fault that is likely to be over sooner than the autoscaler's backoff.
	ErrNotSent = errors.New("not sent")
	// ErrDirectLaunchFailed means that the cloud was asked to launch at once, and could not.
	// Usually it is out of capacity, but a zone may also lack the instance type or have an internal error.
	ErrDirectLaunchFailed = errors.New("launch failed")
)

// isTransient reports whether repeating the call at once may succeed, as after
// a throttle, a 5xx, a timeout, a broken connection.
func isTransient(err error) bool {
	return err != nil && !isRejectedOrForbidden(err) && !isAny(err, cloud.ErrNotFound, ErrUnknownPool, ErrInvalid, ErrOutOfBounds, ErrUnsafe, ErrDirectLaunchFailed)
}

// isRejectedOrForbidden reports whether the call would fail again if it were repeated unchanged.
func isRejectedOrForbidden(err error) bool { return isAny(err, cloud.ErrRejected, cloud.ErrForbidden) }

// isNotApplied reports whether an error says for certain that a call changed nothing.
func isNotApplied(err error) bool {
	return !errors.Is(err, cloud.ErrOutcomeUnknown) && (isRejectedOrForbidden(err) || isAny(err, cloud.ErrNotFound, cloud.ErrThrottled, cloud.ErrNotApplied))
}

func isAny(err error, kinds ...error) bool {
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}

// retry makes attempts until one succeeds, fails permanently or may have been
// applied, or until ctx is done. It makes at least one, and returns the last error.
func retry(ctx context.Context, attempt func() error) (err error) {
	cloud.Retry(ctx, func() bool {
		err = attempt()
		return !isTransient(err) || errors.Is(err, cloud.ErrOutcomeUnknown)
	})
	return err
}
