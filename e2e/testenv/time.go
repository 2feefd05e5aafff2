package testenv

import (
	"context"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// scanInterval is the autoscaler's default.
	scanInterval = 10 * time.Second
	// awaitTimeout can be generous, because only a failing test waits that long.
	awaitTimeout = 90 * time.Second
)

// RealTime reports whether REAL_TIME is set, which turns off the scaling of times.
func RealTime() bool { return os.Getenv("REAL_TIME") != "" }

// Scaled converts a real-life duration to test time, which runs ten times faster. nodeweir's own
// timers are not scaled.
func Scaled(d time.Duration) time.Duration {
	if RealTime() {
		return d
	}
	return d / 10
}

// Await polls until done returns true, and fails the test on a timeout.
func (e *Environment) Await(what string, done func() bool) {
	e.t.Helper()
	err := wait.PollUntilContextTimeout(e.t.Context(), Scaled(250*time.Millisecond), awaitTimeout+Scaled(5*time.Minute), true,
		func(context.Context) (bool, error) { return done(), nil })
	if err != nil {
		e.t.Fatalf("gave up waiting for %s, with %d nodes added (kubelets' last error: %v)", what, e.Added(), e.Kubelets.Err())
	}
}

// Elapse waits for Scaled(d). However slow the machine is, it also waits until the autoscaler has
// completed as many loops as it would in d.
func (e *Environment) Elapse(d time.Duration) {
	e.t.Helper()
	end := time.Now().Add(Scaled(d))
	e.AwaitLoops(int(d / scanInterval))
	time.Sleep(time.Until(end))
}

// LoopsBegun counts the autoscaler's loops so far.
func (e *Environment) LoopsBegun() int { return e.proxy.Loops() }

// AwaitLoops returns once the autoscaler has begun and completed n more loops.
func (e *Environment) AwaitLoops(n int) {
	e.t.Helper()
	for range n + 1 {
		begun := e.proxy.Loops()
		e.Await("the autoscaler's next loop", func() bool { return e.proxy.Loops() > begun })
	}
}
