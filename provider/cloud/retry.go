package cloud

import (
	"context"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// backoff starts low, since most faults hit one request, and levels off at a
// second, which is all that the end of a longer fault then costs.
var backoff = wait.Backoff{Duration: 100 * time.Millisecond, Factor: 3, Jitter: 0.2, Cap: time.Second, Steps: math.MaxInt32}

// Retry calls attempt at once, and again after growing pauses, until it is done
// or ctx ends. It reports whether it was done.
func Retry(ctx context.Context, attempt func() (done bool)) bool {
	done := false
	// The only error of Until is that of ctx.
	_ = backoff.DelayFunc().Until(ctx, true, true, func(context.Context) (bool, error) {
		done = attempt()
		return done, nil
	})
	return done
}
