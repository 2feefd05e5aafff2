package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/nodeweir/nodeweir/e2e/scenario"
	"github.com/nodeweir/nodeweir/internal/config"
)

// run is one playing of a story. It is the ground.T of a program that is not a test.
type run struct {
	ctx      context.Context
	cleanups []func()

	added       int
	explanation string
	err         error
}

// play needs a goroutine of its own, which a failure ends.
func (r *run) play(story story, guard config.Mode) {
	defer func() {
		for _, cleanup := range slices.Backward(r.cleanups) {
			cleanup()
		}
	}()
	g := story.play(r, scenario.Stage{Cloud: scenario.AWS, Guard: guard})
	r.added = g.Added()
	if events := g.Events(); len(events) > 0 {
		r.explanation = fmt.Sprintf("pod %s: %s: %s", events[0].InvolvedObject.Name, events[0].Reason, events[0].Message)
	}
}

func (r *run) Context() context.Context { return r.ctx }
func (r *run) Cleanup(cleanup func())   { r.cleanups = append(r.cleanups, cleanup) }
func (r *run) Helper()                  {}
func (r *run) Failed() bool             { return r.err != nil }

// Logf joins the error, since a ground logs only to explain a failure.
func (r *run) Logf(format string, args ...any) {
	r.err = errors.Join(r.err, fmt.Errorf(format, args...))
}

func (r *run) Fatalf(format string, args ...any) {
	r.Logf(format, args...)
	runtime.Goexit()
}
