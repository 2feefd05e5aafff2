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
	// patience is long because nothing waits it out but a failure.
	patience = 90 * time.Second
)

// RealTime reports whether REAL_TIME is set, which turns off the scaling of times.
func RealTime() bool { return os.Getenv("REAL_TIME") != "" }

// Scaled is how long a time from real life takes on the ground: a tenth.
// nodeweir's own clocks are not scaled.
func Scaled(d time.Duration) time.Duration {
	if RealTime() {
		return d
	}
	return d / 10
}

// Await returns once done does, and ends the scenario if that takes too long.
func (g *Environment) Await(what string, done func() bool) {
	g.t.Helper()
	err := wait.PollUntilContextTimeout(g.t.Context(), Scaled(250*time.Millisecond), patience+Scaled(5*time.Minute), true,
		func(context.Context) (bool, error) { return done(), nil })
	if err != nil {
		g.t.Fatalf("gave up waiting for %s, with %d nodes added (kubelets' last error: %v)", what, g.Added(), g.Kubelets.Err())
	}
}

// Elapse lets a time from real life go by, scaled. However slow the machine, the
// autoscaler completes as many loops as it would have in that time.
func (g *Environment) Elapse(d time.Duration) {
	g.t.Helper()
	end := time.Now().Add(Scaled(d))
	g.AwaitLoops(int(d / scanInterval))
	time.Sleep(time.Until(end))
}

// LoopsBegun counts the autoscaler's loops so far.
func (g *Environment) LoopsBegun() int { return g.tap.Loops() }

// AwaitLoops returns once the autoscaler has begun and completed n more loops.
func (g *Environment) AwaitLoops(n int) {
	g.t.Helper()
	for range n + 1 {
		begun := g.tap.Loops()
		g.Await("the autoscaler's next loop", func() bool { return g.tap.Loops() > begun })
	}
}
