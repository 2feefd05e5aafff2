package testenv

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
)

// Run calls a scenario outside a test, and returns its failure as an error.
func Run(ctx context.Context, scenario func(T)) error {
	r := &run{ctx: ctx}
	// Fatalf exits its goroutine, so the scenario gets one of its own.
	var running sync.WaitGroup
	running.Go(func() {
		defer func() {
			for _, cleanup := range slices.Backward(r.cleanups) {
				cleanup()
			}
		}()
		scenario(r)
	})
	running.Wait()
	return r.err
}

type run struct {
	ctx      context.Context
	cleanups []func()
	err      error
}

func (r *run) Context() context.Context { return r.ctx }
func (r *run) Cleanup(cleanup func())   { r.cleanups = append(r.cleanups, cleanup) }
func (r *run) Helper()                  {}
func (r *run) Failed() bool             { return r.err != nil }

// Logf adds to the error, because an Environment logs only to explain a failure.
func (r *run) Logf(format string, args ...any) {
	r.err = errors.Join(r.err, fmt.Errorf(format, args...))
}

func (r *run) Fatalf(format string, args ...any) {
	r.Logf(format, args...)
	runtime.Goexit()
}
