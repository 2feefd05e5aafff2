package pool

import (
	"context"
	"errors"
	"slices"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// retry makes attempts until one succeeds, fails for good or may have been
// applied, or until ctx ends. It makes at least one, and returns the last error.
func retry(ctx context.Context, attempt func() error) (err error) {
	cloud.Retry(ctx, func() bool {
		err = attempt()
		return !transient(err) || errors.Is(err, cloud.ErrOutcomeUnknown)
	})
	return err
}

// transient reports whether a failure may pass by itself. Whatever is not a
// plain refusal may: a throttle, a 5xx, a timeout, a broken connection.
func transient(err error) bool {
	return err != nil && !denied(err) && !isAny(err, cloud.ErrNotFound, ErrUnknownPool, ErrInvalid, ErrOutOfBounds, ErrRefused)
}

// denied reports whether the cloud would say no again.
func denied(err error) bool { return isAny(err, cloud.ErrRejected, cloud.ErrForbidden) }

// definite reports whether an error says for certain that a call was not applied.
func definite(err error) bool {
	return !errors.Is(err, cloud.ErrOutcomeUnknown) && (denied(err) || isAny(err, cloud.ErrNotFound, cloud.ErrThrottled, cloud.ErrNotApplied))
}

func isAny(err error, kinds ...error) bool {
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}
