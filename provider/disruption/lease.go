package disruption

import (
	"context"
	"sync/atomic"
	"time"

	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// LeaseName is the Lease, in nodeweir's namespace, whose holder rotates nodes.
const LeaseName = "nodeweir-rotation"

// These are the timings of Kubernetes' own controllers.
const (
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
)

// candidacy is one attempt to get the Lease and keep it.
type candidacy struct {
	since time.Time
	// term is set once the Lease is held, and ends when it no longer is.
	term   atomic.Pointer[context.Context]
	cancel context.CancelFunc
	done   chan struct{}
}

func stand(ctx context.Context, lock resourcelock.Interface) *candidacy {
	// The Lease is given up by withdraw alone, once the work under it has stopped.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	c := &candidacy{since: time.Now(), cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
			Lock: lock, LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod, ReleaseOnCancel: true,
			Callbacks: leaderelection.LeaderCallbacks{
				OnStartedLeading: func(term context.Context) { c.term.Store(&term) },
				OnStoppedLeading: func() {},
			},
		})
	}()
	return c
}

func (c *candidacy) won() bool { return c != nil && c.term.Load() != nil }

func (c *candidacy) lost() bool { return c.won() && (*c.term.Load()).Err() != nil }

// during runs act with a context that also ends when the term does.
func (c *candidacy) during(ctx context.Context, act func(context.Context)) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(*c.term.Load(), cancel)()
	act(ctx)
}

func (c *candidacy) withdraw() {
	c.cancel()
	<-c.done
}
