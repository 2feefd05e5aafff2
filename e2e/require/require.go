// Package require ends a test that cannot go on.
package require

import (
	"fmt"
	"strings"
	"testing"
	"time"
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
	deadline := time.Now().Add(Timeout)
	for err := attempt(); err != nil; err = attempt() {
		if time.Now().After(deadline) {
			tb.Fatal(err)
		}
		time.Sleep(100 * time.Millisecond)
	}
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

// Lacks says which of the parts is not in text, if any. It suits NoError and Eventually alike.
func Lacks(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("no %q in:\n%s", part, text)
		}
	}
	return nil
}
