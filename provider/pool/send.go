package pool

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// cloudWrite is one call that changes a group, and how to follow it up if its reply is lost.
type cloudWrite struct {
	call func(context.Context) error
	// shownBy reports whether a read shows the change. Since there is no reply, it may also
	// record what the read says of the result, such as which instances were launched.
	shownBy func(read cloud.Group) bool
	// mayResend reports whether the change is still wanted and safe, after a read
	// that does not show it. read is nil if the group could not be read.
	mayResend func(read *cloud.Group) bool
}

// mayResendAfter is mayResend after an attempt to read the group.
func (w cloudWrite) mayResendAfter(read cloud.Group, readErr error) bool {
	if readErr != nil {
		return isTransient(readErr) && w.mayResend(nil)
	}
	return read.Refusal.IsZero() && w.mayResend(&read)
}

// send makes a write. It returns nil if the write is confirmed, an error that
// wraps cloud.ErrOutcomeUnknown if it is unconfirmed, and any other error if it
// was not applied. With a cloud.PartialDeleteError, the listed instances are deleted or gone, and
// its Err gives the outcome for the rest. The caller records the outcome; see pendingwrites.go.
func (s *Store) send(ctx context.Context, e *entry, w cloudWrite) error {
	callCtx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	err := w.call(callCtx)
	if err == nil || isNotApplied(err) {
		return err
	}
	if errors.Is(err, cloud.ErrCannotLaunchDirectly) && errors.Is(err, cloud.ErrOutcomeUnknown) {
		// The endpoint answered as if it had no such call, but with a status that does not rule out a launch.
		// A resend would get the same answer, so the caller records the direct launch as unconfirmed.
		return err
	}
	if !errors.Is(err, cloud.ErrOutcomeUnknown) {
		err = fmt.Errorf("%w: %w", cloud.ErrOutcomeUnknown, err)
	}
	s.log.Warn("outcome of a write is unknown; reading the group to find out", "pool", e.id, "error", err)
	return confirmOrResend(ctx, e, w, err)
}

// confirmOrResend reads the group until it shows a write whose outcome is unknown, and
// resends the write if the call failed with cloud.ErrSafeToResend. It gives
// up after writeTimeout. If it cannot resend, it gives up sooner: when a read that began
// more than usualReadLag after failedAt still lacks the write.
func confirmOrResend(ctx context.Context, e *entry, w cloudWrite, firstErr error) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	// failedAt is when the last call with an unknown outcome returned.
	failedAt := time.Now()
	safeToResend, applied := errors.Is(firstErr, cloud.ErrSafeToResend), false
	stoppedBeforeTimeout := cloud.Retry(ctx, func() (stop bool) {
		pastReadLag := time.Since(failedAt) > usualReadLag
		read, readErr := e.readGroup(ctx)
		if readErr == nil && w.shownBy(read) {
			applied = true
			return true
		}
		if !safeToResend || !w.mayResendAfter(read, readErr) {
			giveUp := readErr == nil && pastReadLag
			return giveUp
		}

		switch err := w.call(ctx); {
		case err == nil:
			applied = true
		case isNotApplied(err):
			// That this call changed nothing says nothing about the calls before it.
			safeToResend = isTransient(err)
		default:
			safeToResend, failedAt = errors.Is(err, cloud.ErrSafeToResend), time.Now()
		}
		return applied
	})
	switch {
	case applied:
		return nil
	case stoppedBeforeTimeout:
		return fmt.Errorf("the group does not show the change, though it may still appear within %v: %w", maxReadLag, firstErr)
	}
	return fmt.Errorf("the change was not confirmed within %v, though it may have been applied: %w", writeTimeout, firstErr)
}
