package disruption

import (
	"context"
	"sync/atomic"
	"time"

	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// LeaseName is the Lease, in nodeweir's namespace, whose holder may drain nodes.
const LeaseName = "nodeweir-rotation"

// These are kube-controller-manager's default timings for leader election.
const (
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
)

// leaderElection is one attempt to acquire the Lease and keep it.
type leaderElection struct {
	since time.Time
	// leading is set once the Lease is acquired, and is cancelled when it is lost.
	leading atomic.Pointer[context.Context]
	cancel  context.CancelFunc
	done    chan struct{}
}

func startElection(ctx context.Context, lock resourcelock.Interface) *leaderElection {
	// Only stop releases the Lease, so that the work that needs it has ended by then.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	e := &leaderElection{since: time.Now(), cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(e.done)
		leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
			Lock: lock, LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod, ReleaseOnCancel: true,
			Callbacks: leaderelection.LeaderCallbacks{
				OnStartedLeading: func(leading context.Context) { e.leading.Store(&leading) },
				OnStoppedLeading: func() {},
			},
		})
	}()
	return e
}

func (e *leaderElection) won() bool { return e != nil && e.leading.Load() != nil }

func (e *leaderElection) lost() bool { return e.won() && (*e.leading.Load()).Err() != nil }

// whileLeading runs act with a context that is also cancelled when the Lease is lost.
func (e *leaderElection) whileLeading(ctx context.Context, act func(context.Context)) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(*e.leading.Load(), cancel)()
	act(ctx)
}

func (e *leaderElection) stop() {
	e.cancel()
	<-e.done
}
