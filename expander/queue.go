package expander

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"
)

const (
	// callTimeout is the autoscaler's own deadline, which it has no flag for.
	callTimeout = 5 * time.Second
	// maxCalls bounds the memory of waiting calls, since gRPC buffers up to windowBytes of each.
	maxCalls = 8
)

// withCallTimeout ends a call whose caller stalls. It must be a tap handle,
// because only the stream's own context can interrupt gRPC's read of a request.
func withCallTimeout(ctx context.Context, _ *tap.Info) (context.Context, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	context.AfterFunc(ctx, cancel)
	return ctx, nil
}

// A queue lets one request at a time into memory. gRPC does not tell a request's
// size before buffering it, so any request may be the largest allowed. The
// autoscaler makes one call at a time, and so does not wait.
type queue struct{ admitted, running chan struct{} }

func newQueue() queue {
	return queue{admitted: make(chan struct{}, maxCalls), running: make(chan struct{}, 1)}
}

// acquire waits for the calls that came earlier. If it succeeds, the caller must call release.
func (q queue) acquire(ctx context.Context) error {
	select {
	case q.admitted <- struct{}{}:
	default:
		return status.Errorf(codes.ResourceExhausted, "%d other calls are under way", maxCalls)
	}
	select {
	case q.running <- struct{}{}:
		return nil
	case <-ctx.Done():
		<-q.admitted
		return status.Error(codes.ResourceExhausted, "its time ran out behind other calls")
	}
}

func (q queue) release() {
	<-q.running
	<-q.admitted
}
