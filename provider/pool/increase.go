package pool

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// CheckIncrease reports what is wrong with raising the target by delta.
func (p *Pool) CheckIncrease(delta int) error {
	if delta <= 0 {
		return fmt.Errorf("%w: an increase must be positive, not %d", ErrInvalid, delta)
	}
	if delta > p.Max-p.Target {
		return fmt.Errorf("%w: pool %q has target %d and maximum %d, so it cannot grow by %d", ErrOutOfBounds, p.ID, p.Target, p.Max, delta)
	}
	return nil
}

// Increase raises a pool's target by delta. The next Snapshot shows it.
//
// Transient faults are retried until ctx is about to expire. An increase that
// has been sent by then succeeds, and goes on in the background; should it fail
// after all, the target drops back. One that has not fails with ErrPostponed.
// See answerAtDeadline for the exceptions, one of which applies only if
// hasAlternative, which may be nil, reports that another pool could serve.
func (s *Store) Increase(ctx context.Context, id string, delta int, hasAlternative func() bool) error {
	e, err := s.entry(id)
	if err != nil {
		return err
	}
	ctx, cancel := withReplyMargin(ctx)
	defer cancel()
	defer time.AfterFunc(relistAfter, func() { s.relist(e) }).Stop()

	o := &order{delta: delta, began: time.Now(), hasAlternative: hasAlternative, done: make(chan error, 1)}
	o.wanted, o.abandon = context.WithCancel(s.running)
	s.takeTurn(ctx, e, func(ctx context.Context) { s.grow(ctx, e, o) })
	select {
	case err = <-o.done:
	case <-ctx.Done():
		s.locked(func() { err = s.answerAtDeadline(e, o, ctx.Err()) })
	}
	return err
}

// order is one call to Increase.
type order struct {
	began          time.Time
	hasAlternative func() bool
	// wanted ends once the caller takes the order for failed, so that it is not sent after that.
	wanted  context.Context
	abandon context.CancelFunc
	// done receives the result, under the Store's lock.
	done chan error

	// The Store's lock guards the rest.
	delta int
	sent  bool
	// fault is the failure of the latest attempt.
	fault error
	// serverErrors counts the latest calls that failed, other than by throttling.
	serverErrors int
}

func (s *Store) grow(ctx context.Context, e *entry, o *order) {
	defer o.abandon()
	retrying, cancel := context.WithTimeout(o.wanted, writeTimeout)
	defer cancel()
	err := retry(retrying, func() error {
		err := s.growOnce(ctx, e, o)
		s.locked(func() { o.fault = err })
		return err
	})
	s.update(func() {
		now := time.Now()
		if err == nil || o.sent || transient(err) {
			e.growFault.record(err, o.began, now)
			e.dirty = true
		}
		if o.sent {
			e.settleGrowth(err, now)
		}
		if err == nil {
			s.log.Info("pool grown", "pool", e.id, "by", o.delta, "target", e.group.Target)
		} else if o.sent {
			err = fmt.Errorf("growing pool %q by %d: %w", e.id, o.delta, err)
			s.log.Warn("pool not grown", "pool", e.id, "error", err)
		}
		// The caller may read the pool as soon as it has its answer.
		s.publish()
		o.done <- err
	})
}

func (s *Store) growOnce(ctx context.Context, e *entry, o *order) error {
	var before, unconfirmed int
	s.locked(func() { before, unconfirmed = e.group.Target, e.doubts.unseen(e.group.Target, time.Now()) })
	err := s.rereadOrKeep(o.wanted, e, o.delta)
	if err != nil {
		return err
	}

	var g cloud.Group
	s.update(func() {
		g = e.group
		if unconfirmed > 0 && g.Target >= before+unconfirmed {
			// An increase that was taken for failed has surfaced, and the caller is asking for it again.
			if o.delta = max(0, o.delta-unconfirmed); o.delta == 0 {
				e.growing = 0
				return
			}
		}
		err = s.beginGrowth(e, o)
	})
	if err != nil || o.delta == 0 {
		return err
	}

	target := g.Target + o.delta
	return s.send(ctx, e, request{
		call: func(ctx context.Context) error {
			err := e.cloud().Increase(ctx, g, o.delta)
			s.locked(func() {
				if o.serverErrors++; err == nil || errors.Is(err, cloud.ErrThrottled) {
					o.serverErrors = 0
				} else {
					o.fault = err
				}
			})
			return err
		},
		shows: func(read cloud.Group) (shows bool) {
			s.locked(func() { shows = e.ledger.confirms(read, target, time.Now()) })
			return shows
		},
		mayResend: func(read *cloud.Group) (may bool) {
			s.locked(func() { may = o.wanted.Err() == nil && (read != nil || s.mayGrowUnread(e, target)) })
			return may
		},
	})
}

// beginGrowth checks an order, and has the pool show it. It needs the lock.
func (s *Store) beginGrowth(e *entry, o *order) error {
	if err := o.wanted.Err(); err != nil {
		return err
	}
	if err := s.checkWritable(e); err != nil {
		return err
	}
	p := *e.pool
	p.Target = e.group.Target // Without what an earlier attempt has it show.
	if err := p.CheckIncrease(o.delta); err != nil {
		return err
	}
	o.delta = max(o.delta, min(e.doubts.unseen(p.Target, time.Now()), p.Max-p.Target))
	o.sent, e.growing, e.dirty = true, o.delta, true
	return nil
}

// settleGrowth keeps or takes back the increase that the pool has been showing.
func (e *entry) settleGrowth(err error, now time.Time) {
	delta := e.growing
	e.growing = 0
	if err == nil {
		e.launches.uncancellable = false
		e.wrote(delta, nil, now)
		return
	}
	if errors.Is(err, cloud.ErrOutcomeUnknown) {
		e.doubts.grownPerhaps(e.group.Target+delta, now)
	}
	e.launches.placeholders = e.launches.placeholders[:max(0, len(e.launches.placeholders)-delta)]
	e.hasten(now)
}
