package pool

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// request is one change to a group, and how to follow it up if the cloud leaves
// its outcome open.
type request struct {
	call func(context.Context) error
	// shows reports whether a read reflects the change.
	shows func(read cloud.Group) bool
	// mayResend reports whether the change is still wanted and safe, after a read
	// that does not show it. read is nil if the group could not be read.
	mayResend func(read *cloud.Group) bool
}

// send makes the call. While its outcome is unknown it reads the group, and
// resends the call if the cloud says that it cannot take effect twice. Once
// resending has stopped, reads that lack the change for replicaLag decide it.
func (s *Store) send(ctx context.Context, e *entry, r request) error {
	calling, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	unknown := r.call(calling)
	if unknown == nil || definite(unknown) {
		return unknown
	}
	if !errors.Is(unknown, cloud.ErrOutcomeUnknown) {
		unknown = fmt.Errorf("%w: %w", cloud.ErrOutcomeUnknown, unknown)
	}

	s.log.Warn("outcome of a write is unknown; reading the group", "pool", e.id, "error", unknown)
	ctx, cancel = context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	repeatable, sentAt, applied := errors.Is(unknown, cloud.ErrRepeatable), time.Now(), false
	decided := cloud.Retry(ctx, func() bool {
		late := time.Since(sentAt) > replicaLag
		read, err := e.read(ctx)
		if applied = err == nil && r.shows(read); applied {
			return true
		}
		safe := repeatable && (err == nil && read.Refusal.IsZero() && r.mayResend(&read) || transient(err) && r.mayResend(nil))
		if !safe {
			return err == nil && late
		}

		err = r.call(ctx)
		if applied = err == nil; applied {
			return true
		}
		if definite(err) {
			// A refusal says nothing of the calls before it.
			repeatable = transient(err)
		} else {
			repeatable, sentAt = errors.Is(err, cloud.ErrRepeatable), time.Now()
		}
		return false
	})
	switch {
	case applied:
		return nil
	case decided:
		return fmt.Errorf("the group does not show the change: %w", unknown)
	}
	return fmt.Errorf("the change was not confirmed within %v: %w", writeTimeout, unknown)
}
