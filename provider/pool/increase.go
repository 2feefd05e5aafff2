package pool

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// CheckIncrease reports what is wrong with raising the target by delta.
func (p *Pool) CheckIncrease(delta int) error {
	if delta <= 0 {
		return fmt.Errorf("%w: an increase must be positive, not %d", ErrInvalid, delta)
	}
	if delta > p.Max-p.Target {
		return fmt.Errorf("%w: pool %q has target %d and maximum %d, so it cannot grow by %d; raise its max to allow that", ErrOutOfBounds, p.ID, p.Target, p.Max, delta)
	}
	return nil
}

// Increase raises a pool's target by delta. It adds more if that is needed to cover an unconfirmed
// increase, and less if that one turns out to have been applied. The next Snapshot shows it.
//
// Transient faults are retried until ctx is about to expire. Then Increase returns nil if a write
// has been sent, and keeps trying in the background. If that fails, the target drops back.
// If none was sent, it returns ErrNotSent. answerAtDeadline has the exceptions. hasAlternative,
// which may be nil, tells it whether another pool could run the pods.
//
// If CanChooseZones is set for the pool, zones[i] is the zone of the i-th new instance. A missing or empty
// entry means any zone. Such a pool may grow by less than delta, or fail with ErrDirectLaunchFailed.
func (s *Store) Increase(ctx context.Context, id string, delta int, hasAlternative func() bool, zones ...string) error {
	e, err := s.findEntry(id)
	if err != nil {
		return err
	}
	ctx, cancel := withReplyMargin(ctx)
	defer cancel()
	defer time.AfterFunc(relistAfter, func() { s.listSoon(e) }).Stop()

	r := &increaseRequest{delta: delta, began: time.Now(), hasAlternative: hasAlternative, done: make(chan error, 1)}
	r.wantedZones, r.failedZones = namedZones(zones, delta), sets.New[string]()
	r.sendCtx, r.stopSending = context.WithCancel(s.runCtx)
	s.startWrite(ctx, e, func(ctx context.Context) { s.runIncrease(ctx, e, r) })
	select {
	case err = <-r.done:
	case <-ctx.Done():
		s.locked(func() { err = s.answerAtDeadline(e, r, ctx.Err()) })
	}
	return err
}

// increaseRequest is one call to Increase.
type increaseRequest struct {
	began          time.Time
	hasAlternative func() bool
	// sendCtx is cancelled once the caller has been told of a failure, so that the
	// increase is not sent after that.
	sendCtx     context.Context
	stopSending context.CancelFunc
	// done receives the result, under the Store's lock.
	done chan error

	// The rest is written under the Store's lock. Only the goroutine that writes a field may read it without the lock.

	// delta is the size of the increase, adjusted for unconfirmed increases and for the maximum. Direct
	// launches move instances from delta to launchedDirectly. After success, their sum is what was added.
	delta, launchedDirectly int
	// wantedZones has an entry for each remaining instance that needs a zone, and failedZones the zones that have failed.
	wantedZones []string
	failedZones sets.Set[string]
	// sent is set just before the first write is sent, even if the cloud then throttles it.
	sent bool
	// lastErr is the failure of the latest attempt.
	lastErr error
	// failedCalls counts the consecutive calls that failed, other than by throttling.
	failedCalls int
}

// runIncrease makes attempts at an increase, and records the outcome. It needs the write lock.
func (s *Store) runIncrease(ctx context.Context, e *entry, r *increaseRequest) {
	defer r.stopSending()
	retryCtx, cancel := context.WithTimeout(r.sendCtx, writeTimeout)
	defer cancel()
	err := retry(retryCtx, func() error {
		err := s.tryIncrease(ctx, e, r, true /* tryDirect */)
		s.locked(func() { r.lastErr = err })
		return err
	})
	s.lockedAndPublish(func() {
		now := time.Now()
		if err == nil || r.sent || isTransient(err) {
			e.increaseFailures.record(err, r.began, now)
			e.needsPublish = true
		}
		if r.sent {
			e.finishIncrease(err, now)
		}
		switch {
		case err == nil && r.launchedDirectly+r.delta == 0:
		case err == nil:
			s.log.Info("target increased", "pool", e.id, "by", r.launchedDirectly+r.delta, "target", e.group.Target)
		case r.launchedDirectly > 0:
			// After an error, the autoscaler would not count on the instances that it did get.
			s.log.Warn("target increased in part", "pool", e.id, "by", r.launchedDirectly, "missing", r.delta, "error", err)
			err = nil
		case r.sent:
			err = fmt.Errorf("increasing the target of pool %q by %d: %w", e.id, r.delta, err)
			s.log.Warn("increase failed", "pool", e.id, "error", err)
		}
		// The caller may read the pool as soon as it has its answer.
		s.publish()
		r.done <- err
	})
}

// tryIncrease reads the group, and then makes direct launches or sets its target.
func (s *Store) tryIncrease(ctx context.Context, e *entry, r *increaseRequest, tryDirect bool) error {
	var targetBeforeRead, maybeAdded int
	s.locked(func() { targetBeforeRead, maybeAdded = e.group.Target, e.uncertainty(time.Now()).maybeAdded })
	readSucceeded, err := s.rereadIfPossible(r.sendCtx, e, r.delta)
	if err != nil {
		return err
	}

	var directZones []string
	s.lockedAndPublish(func() {
		if maybeAdded > 0 && e.group.Target >= targetBeforeRead+maybeAdded {
			// An unconfirmed increase was applied after all. The caller saw an error, or
			// saw the target drop back, and is asking for the same instances again.
			if r.delta = max(0, r.delta-maybeAdded); r.delta == 0 {
				e.setInFlight(0)
				return
			}
		}
		// A direct launch adds to the real size, so only a read shows that it stays within the maximum.
		if tryDirect && readSucceeded {
			directZones = e.directLaunchZones(e.published, time.Now())
		}
		err = s.beginIncrease(e, r, len(directZones) == 0)
	})
	if err != nil || r.delta == 0 {
		return err
	}
	if len(directZones) == 0 {
		return s.sendNewTarget(ctx, e, r)
	}
	if err = s.launchDirectly(ctx, e, r, directZones); !errors.Is(err, cloud.ErrCannotLaunchDirectly) || r.sendCtx.Err() != nil {
		return err
	}
	if cloudMayPickZones := len(r.wantedZones) == 0 || len(directZones) == 1; cloudMayPickZones {
		// Set the target instead, from a new read: someone else may have raised it during the direct launches.
		return s.tryIncrease(ctx, e, r, false /* tryDirect */)
	}
	// The plan chose zones, but only a direct launch can name one. So the rest is dropped, as in a
	// trim. The autoscaler asks again, and the next plan will not rely on direct launches.
	s.locked(func() {
		e.placeholders.removeNewest(r.delta)
		e.setInFlight(0)
		r.delta = 0
	})
	return nil
}

// beginIncrease checks an increase, and records it as in flight. It needs the Store's lock.
func (s *Store) beginIncrease(e *entry, r *increaseRequest, setsTarget bool) error {
	if err := r.sendCtx.Err(); err != nil {
		return err
	}
	if err := s.checkWritable(e); err != nil {
		return err
	}
	// The maximum is checked against the target without abandoned orders, which e.group.Target
	// includes, and without this request's in-flight amount, which a retry would count twice.
	p := *e.published
	p.Target = e.targetWithoutAbandoned()
	if err := p.CheckIncrease(r.delta); err != nil {
		return err
	}
	if r.delta = e.capIncreaseOrReuseAbandoned(r.delta, time.Now()); r.delta == 0 {
		e.setInFlight(0)
		return nil
	}
	if setsTarget {
		// A size below that of an unconfirmed increase could terminate its instances.
		r.delta = max(r.delta, min(e.uncertainty(time.Now()).maybeAdded, p.Max-e.group.Target))
	}
	e.setInFlight(r.delta)
	r.sent, e.needsPublish = true, true
	return nil
}

// sendNewTarget sets a target that adds what is left of the request, and records the outcome.
func (s *Store) sendNewTarget(ctx context.Context, e *entry, r *increaseRequest) error {
	var g cloud.Group
	s.locked(func() { g = e.group })
	err := s.send(ctx, e, s.increaseWrite(e, r, g.Target+r.delta, func(ctx context.Context) error { return e.cloud().Increase(ctx, g, r.delta) }))
	s.locked(func() {
		if err == nil {
			e.setInFlight(0)
			e.confirmWrite(r.delta, nil /* deleted */, time.Now())
		} else if errors.Is(err, cloud.ErrOutcomeUnknown) {
			e.addUnconfirmed(r.delta, nil /* deleted */, time.Now())
		}
	})
	return err
}

// increaseWrite describes a call that should raise the group to a target.
func (s *Store) increaseWrite(e *entry, r *increaseRequest, target int, call func(context.Context) error) cloudWrite {
	return cloudWrite{
		call: func(ctx context.Context) error {
			err := call(ctx)
			s.locked(func() {
				if err == nil || errors.Is(err, cloud.ErrThrottled) {
					r.failedCalls = 0
				} else {
					r.failedCalls, r.lastErr = r.failedCalls+1, err
				}
			})
			return err
		},
		shownBy: func(read cloud.Group) (shown bool) {
			s.locked(func() { shown = e.writes.showsIncrease(read, target, time.Now()) })
			return shown
		},
		mayResend: func(read *cloud.Group) (may bool) {
			s.locked(func() { may = r.sendCtx.Err() == nil && (read != nil || s.mayIncreaseWithoutRead(e, target)) })
			return may
		},
	}
}

// finishIncrease ends the increase that was in flight. Its writes have recorded their outcomes.
func (e *entry) finishIncrease(err error, now time.Time) {
	delta := e.writes.inFlightDelta()
	e.setInFlight(0)
	if err == nil {
		e.orderState.ordersUncancellable = false
		return
	}
	if errors.Is(err, ErrDirectLaunchFailed) {
		e.orderState.recordFailedDirectLaunch(now)
	}
	e.placeholders.removeNewest(delta)
	e.pollSoon(now)
}
