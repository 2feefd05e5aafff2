package pool

import (
	"context"
	"fmt"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// replyMargin is the time left for an answer to reach a caller with a deadline.
const replyMargin = 500 * time.Millisecond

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
// If the request is with the cloud when ctx is about to expire, Increase
// succeeds: an error would have the autoscaler buy the same nodes from another
// pool. Should the request then fail, the target drops back, the autoscaler
// asks again, and that call gets no such credit.
func (s *Store) Increase(ctx context.Context, id string, delta int) error {
	if deadline, bounded := ctx.Deadline(); bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-min(replyMargin, time.Until(deadline)/5)))
		defer cancel()
	}
	return s.write(ctx, id, func(e *entry) error {
		o := &order{caller: ctx, delta: delta}
		done := make(chan error, 1)
		s.takeTurn(ctx, e, func(ctx context.Context) { done <- s.grow(ctx, e, o) })
		err := await(ctx, done)
		s.locked(func() {
			if o.sent && e.growFault == nil {
				err = nil
			}
		})
		return err
	})
}

// order is one attempt at an increase. The Store's lock guards sent.
type order struct {
	caller context.Context
	delta  int
	sent   bool
}

func (s *Store) grow(ctx context.Context, e *entry, o *order) error {
	err := s.reread(o.caller, e)
	if err != nil {
		return err
	}
	var g cloud.Group
	s.update(func() {
		// A caller that has left takes the increase for failed, so it must not start now.
		if err = o.caller.Err(); err != nil {
			return
		}
		if err = e.pool.CheckIncrease(o.delta); err == nil {
			g = e.group
			o.delta = max(o.delta, min(e.doubts.unseen(g.Target, time.Now()), e.pool.Max-g.Target))
			o.sent, e.growing, e.dirty = true, o.delta, true
		}
	})
	if err != nil {
		return err
	}

	err = s.send(ctx, e,
		func(ctx context.Context) error { return e.cloud().Grow(ctx, g, o.delta) },
		func(read cloud.Group) (shows bool) {
			// A read from before we lowered the target is as high as one after the increase.
			s.locked(func() { shows = read.Target >= g.Target+o.delta && !e.ledger.mayPredate(read, time.Now()) })
			return shows
		})
	s.update(func() {
		o.sent = err == nil
		e.settleGrowth(err, time.Now())
	})
	if err != nil {
		return fmt.Errorf("growing pool %q by %d: %w", e.id, o.delta, err)
	}
	s.log.Info("pool grown", "pool", e.id, "by", o.delta, "target", g.Target+o.delta)
	return nil
}

// settleGrowth keeps or takes back the increase that the pool has been showing.
func (e *entry) settleGrowth(err error, now time.Time) {
	delta := e.growing
	e.growing, e.growFault, e.dirty = 0, err, true
	if err == nil {
		e.launches.uncancellable = false
		e.wrote(delta, nil, now)
		return
	}
	if !definite(err) {
		e.doubts.grownPerhaps(e.group.Target+delta, now)
	}
	e.launches.placeholders = e.launches.placeholders[:max(0, len(e.launches.placeholders)-delta)]
	e.hasten(now)
}
