package cloud

import (
	"context"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// backoff starts short, since most faults affect one request. It stops growing at one
// second, so that recovery from a longer fault is noticed within a second.
var backoff = wait.Backoff{Duration: 100 * time.Millisecond, Factor: 3, Jitter: 0.2, Cap: time.Second, Steps: math.MaxInt32}

// Retry calls attempt at once, and again with backoff, until attempt reports that it is done
// or ctx is cancelled. It reports whether attempt was done.
func Retry(ctx context.Context, attempt func() (done bool)) bool {
	done := false
	// The only error of Until is that of ctx.
	_ = backoff.DelayFunc().Until(ctx, true, true, func(context.Context) (bool, error) {
		done = attempt()
		return done, nil
	})
	return done
}
