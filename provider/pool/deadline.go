package pool

import (
	"context"
	"fmt"
	"time"
)

const (
	// replyMargin is the time left for an answer to reach a caller with a deadline.
	replyMargin = 500 * time.Millisecond
	// relistAfter is how long an increase may take before its cloud is listed, so
	// that by the deadline it is known how far the fault reaches.
	relistAfter = 10 * time.Second
	// AutoscalerBackoff is how long the autoscaler avoids a pool after any error
	// from an increase (--initial-node-group-backoff-duration).
	AutoscalerBackoff = 5 * time.Minute
	// persistentErrors tells a group that keeps failing from one whose resend is merely slow.
	persistentErrors = 3
	// forgetGrowFault is longer than its longest backoff, of 30 minutes.
	forgetGrowFault = time.Hour
)

func withReplyMargin(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, bounded := ctx.Deadline()
	if !bounded {
		return context.WithCancel(ctx)
	}
	return context.WithDeadline(ctx, deadline.Add(-min(replyMargin, time.Until(deadline)/5)))
}

// answerAtDeadline answers for an increase that is still under way. It needs the lock.
//
// Throttling and server errors usually hit a whole account and pass quickly, so
// an error would only add the autoscaler's backoff to the wait, or have it buy
// the same nodes twice. It gets one where another pool is the better bet.
func (s *Store) answerAtDeadline(e *entry, o *order, expired error) error {
	select {
	case err := <-o.done:
		return err
	default:
	}
	reportable := e.growFault.lasting(time.Now()) || s.outageIsPartial(e) || o.serverErrors >= persistentErrors && o.hasAlternative != nil && o.hasAlternative()
	if o.sent && !reportable {
		return nil
	}
	o.abandon()
	err := unanswered(expired)
	if o.fault != nil {
		err = fmt.Errorf("growing pool %q until the deadline: %w", e.id, o.fault)
	}
	if reportable {
		return err
	}
	return fmt.Errorf("%w: %w", ErrPostponed, err)
}

// outageIsPartial reports whether a pool cannot be listed while another can, as
// when one zone or one of several clouds is down. It needs the lock.
func (s *Store) outageIsPartial(e *entry) bool {
	if e.listFault == nil {
		return false
	}
	for _, other := range s.entries {
		if other.listFault == nil && other.refusal().IsZero() {
			return true
		}
	}
	return false
}

func (s *Store) relist(e *entry) {
	s.locked(func() { e.source.Load().listDue = time.Now() })
}

// growFault is a run of increases that have failed. The zero value is none.
type growFault struct {
	// err is the failure of the last, which ended at.
	err       error
	since, at time.Time
}

func (f *growFault) record(err error, began, now time.Time) {
	if !f.current(now) {
		f.since = began
	}
	f.err, f.at = err, now
}

func (f *growFault) current(now time.Time) bool {
	return f.err != nil && now.Sub(f.at) < forgetGrowFault
}

// lasting reports whether the cloud has refused an increase, or has failed them
// for so long that waiting no longer beats a backoff.
func (f *growFault) lasting(now time.Time) bool {
	return f.current(now) && (!transient(f.err) || now.Sub(f.since) >= AutoscalerBackoff)
}
