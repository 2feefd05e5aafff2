package pool

import (
	"context"
	"errors"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// retryBackoff starts low, since most faults hit one request, and levels off
// at a rate that a throttled account can bear.
var retryBackoff = wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 0.25, Cap: 2 * time.Second, Steps: math.MaxInt32}

// retry makes attempts until one succeeds, one fails for good, or ctx ends.
// It makes at least one, and returns the error of the last.
func retry(ctx context.Context, attempt func() error) (err error) {
	// The only error of Until is that of ctx, which says less than the attempt's.
	_ = retryBackoff.DelayFunc().Until(ctx, true, true, func(context.Context) (bool, error) {
		err = attempt()
		return !transient(err), nil
	})
	return err
}

// transient reports whether a failure may pass by itself. Whatever is not a
// plain refusal may: a throttle, a 5xx, a timeout, a broken connection.
func transient(err error) bool {
	for _, final := range []error{nil, cloud.ErrRejected, cloud.ErrForbidden, cloud.ErrNotFound, ErrUnknownPool, ErrInvalid, ErrOutOfBounds, ErrRefused} {
		if errors.Is(err, final) {
			return false
		}
	}
	return true
}
