// Package require ends a test that cannot go on.
package require

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Timeout is how long to wait for what should take moments, on a busy machine.
const Timeout = 2 * time.Minute

// NoError ends the test on an error.
func NoError(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// Value takes a call's two results, as in Value(open(name))(t), and ends the test on an error.
func Value[T any](value T, err error) func(testing.TB) T {
	return func(tb testing.TB) T {
		tb.Helper()
		NoError(tb, err)
		return value
	}
}

// Eventually repeats an attempt until it succeeds, or ends the test with its last error.
func Eventually(tb testing.TB, attempt func() error) {
	tb.Helper()
	var err error
	// The context is detached because a cleanup function runs after the test's own is cancelled.
	_ = wait.PollUntilContextTimeout(context.WithoutCancel(tb.Context()), 100*time.Millisecond, Timeout, true, func(context.Context) (bool, error) {
		err = attempt()
		return err == nil, nil
	})
	NoError(tb, err)
}

// Until waits for a condition, or ends the test saying what it waited for.
func Until(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	Eventually(tb, func() error {
		if !done() {
			return fmt.Errorf("gave up waiting for %s", what)
		}
		return nil
	})
}

// Lacks returns an error if any of the parts is not in text, for use with NoError or Eventually.
func Lacks(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("no %q in:\n%s", part, text)
		}
	}
	return nil
}
