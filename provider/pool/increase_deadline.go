package pool

import (
	"context"
	"fmt"
	"time"
)

// persistentErrorCount is how many failed calls in a row show that a group keeps
// failing, and not that one resend is slow.
const persistentErrorCount = 3

// withReplyMargin makes a deadline earlier, so that the answer arrives before the caller gives up.
func withReplyMargin(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, bounded := ctx.Deadline()
	if !bounded {
		return context.WithCancel(ctx)
	}
	return context.WithDeadline(ctx, deadline.Add(-min(replyMargin, time.Until(deadline)/5)))
}

// answerAtDeadline answers for an increase that is still under way. It needs the Store's lock.
//
// Throttling and server errors usually hit a whole account and are soon over, so
// an error would only add the autoscaler's backoff to the wait, or have it buy
// the same nodes twice. The autoscaler gets an error only if another pool is likely to
// do better. Otherwise this returns nil, or ErrNotSent, which the provider reports as success.
func (s *Store) answerAtDeadline(e *entry, r *increaseRequest, ctxErr error) error {
	select {
	case err := <-r.done:
		return err
	default:
	}
	tryAnotherPool := e.increaseFailures.unlikelyToClear(time.Now()) || s.outageIsPartial(e) ||
		r.failedCalls >= persistentErrorCount && r.hasAlternative != nil && r.hasAlternative()
	if r.launchedDirectly > 0 || r.sent && !tryAnotherPool {
		return nil
	}
	r.stopSending()
	err := noAnswerYet(ctxErr)
	if r.lastErr != nil {
		err = fmt.Errorf("increasing the target of pool %q failed until the deadline: %w", e.id, r.lastErr)
	}
	if tryAnotherPool {
		return err
	}
	return fmt.Errorf("%w: %w", ErrNotSent, err)
}

// outageIsPartial reports whether a pool cannot be listed while another can, as
// when one zone or one of several clouds is down. It needs the Store's lock.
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

// listSoon has Run list the pool's cloud next.
func (s *Store) listSoon(e *entry) {
	s.locked(func() { e.polledCloud.Load().nextListAt = time.Now() })
}

// increaseFailures describes a pool's consecutive failed increases. The zero value is none.
type increaseFailures struct {
	// err is the result of the last increase.
	err error
	// since is when the first of them began, and last is when the last finished.
	since, last time.Time
}

// record takes in the result of an increase, which is nil for a success.
func (f *increaseFailures) record(err error, began, now time.Time) {
	if !f.recent(now) {
		f.since = began
	}
	f.err, f.last = err, now
}

func (f *increaseFailures) recent(now time.Time) bool {
	return f.err != nil && now.Sub(f.last) < increaseFailureTTL
}

// unlikelyToClear reports whether the last increase was rejected, was forbidden or could not launch, or increases
// have failed for so long that waiting is no longer better than a backoff.
func (f *increaseFailures) unlikelyToClear(now time.Time) bool {
	return f.recent(now) && (!isTransient(f.err) || now.Sub(f.since) >= AutoscalerBackoff)
}
