package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

const (
	// lullReads is how often a cancellation reads the group in wait for a safe moment.
	lullReads = 3
	// maxDenials is how often the cloud may say no before a gap is taken to stay.
	maxDenials = 4
)

// Decrease gives up at most n of the machines that a pool has ordered and not
// received. It never ends a machine, and fails if there is nothing to give up.
func (s *Store) Decrease(ctx context.Context, id string, n int) error {
	if n <= 0 {
		return fmt.Errorf("%w: the target must be lowered by at least 1, not %d", ErrInvalid, n)
	}
	return s.write(ctx, id, func(e *entry) error {
		done := make(chan error, 1)
		s.takeTurn(ctx, e, func(detached context.Context) {
			err := s.reread(ctx, e)
			if err == nil {
				err = s.cancel(detached, e, cancellation{most: n, wanted: func() bool { return ctx.Err() == nil }})
			}
			done <- err
		})
		return await(ctx, done)
	})
}

// cancellation asks for up to most of a pool's gap. With named set, only those
// placeholders count, and it is no fault that they have been filled.
type cancellation struct {
	most  int
	named map[string]bool
	// wanted reports whether the caller is still waiting.
	wanted func() bool
}

// cancel lowers the target of a pool that has just been read. A cloud may
// reject that because the group has moved on, which is worth a second look.
func (s *Store) cancel(ctx context.Context, e *entry, c cancellation) error {
	err := s.cancelOnce(ctx, e, c)
	if errors.Is(err, cloud.ErrRejected) && s.reread(ctx, e) == nil {
		return s.cancelOnce(ctx, e, c)
	}
	return err
}

func (s *Store) cancelOnce(ctx context.Context, e *entry, c cancellation) error {
	g, n, err := s.awaitLull(ctx, e, c)
	if n == 0 || err != nil {
		return err
	}
	var cancelled int
	var gone []string
	err = s.send(ctx, e, request{
		call: func(ctx context.Context) error {
			err := e.cloud().Cancel(ctx, g, n)
			cancelled = n
			if partial, isPartial := errors.AsType[*cloud.PartialDeleteError](err); isPartial && errors.Is(err, cloud.ErrNotFound) {
				// Some of the orders had left already.
				cancelled, gone = len(partial.Deleted), slices.Concat(partial.Deleted, partial.Gone)
				return nil
			}
			return err
		},
		shows: func(read cloud.Group) bool {
			// A launch that landed meanwhile has kept its place in the target.
			cancelled = min(n, max(0, g.Target-read.Target))
			return cancelled > 0 || read.Unfulfilled() == 0
		},
		mayResend: func(read *cloud.Group) bool {
			return c.wanted() && read != nil && read.Target == g.Target && read.Live() <= g.Live()
		},
	})
	s.update(func() {
		if err != nil {
			if !definite(err) {
				e.doubts.cancelledPerhaps(n, time.Now())
			}
			e.noteDenial(err)
			e.hasten(time.Now())
			return
		}
		e.launches.withdraw(c.named, cancelled)
		e.wrote(-cancelled, gone, time.Now())
		// The target may have been raised again to keep a late launch.
		e.ledger.passedThrough(g.Target-n, time.Now())
		e.noteFloor()
	})
	if err != nil {
		return fmt.Errorf("lowering the target of pool %q by %d: %w", e.id, n, err)
	}
	s.log.Info("orders cancelled", "pool", e.id, "count", cancelled, "target", g.Target-cancelled)
	return nil
}

// awaitLull returns the group and how much of it to cancel, once no launch is
// likely to land before the write. One that did would leave more machines than
// the new target, and the cloud would end one of its own choosing.
func (s *Store) awaitLull(ctx context.Context, e *entry, c cancellation) (g cloud.Group, n int, err error) {
	for reads := 0; ; reads++ {
		var hazard string
		s.update(func() {
			g, hazard = e.group, e.cancelHazard(time.Now())
			n, err = e.cancellable(c)
		})
		switch {
		case n == 0 || hazard == "":
			return g, n, err
		case reads == lullReads:
			return g, 0, fmt.Errorf("%w: lowering the target of pool %q could end a machine while %s", ErrRefused, e.id, hazard)
		}
		time.Sleep(rereadInterval)
		if err := s.reread(ctx, e); err != nil {
			return g, 0, err
		}
	}
}

func (e *entry) cancelHazard(now time.Time) string {
	switch {
	case e.behind:
		return "the cloud's reads lag behind its writes"
	case e.doubts.unseen(e.group.Target, now) > 0:
		return "an increase may or may not have been applied"
	case e.launches.landing(now):
		return "launches are succeeding"
	}
	return ""
}

func (e *entry) cancellable(c cancellation) (int, error) {
	n := min(c.most, e.group.Unfulfilled())
	if c.named != nil {
		n = min(n, e.launches.open(c.named))
	} else if n == 0 {
		return 0, fmt.Errorf("%w: pool %q has a machine for all of its target of %d, and machines are removed only by name", ErrRefused, e.id, e.group.Target)
	}
	if n > 0 && e.room() == 0 {
		e.noteFloor()
		return 0, e.belowMinimum(n)
	}
	doubtfulMachines, _ := e.doubts.unseenDrop(e.group, time.Now())
	room := max(0, e.room()-doubtfulMachines)
	if n > 0 && room == 0 {
		return 0, e.perhapsAtMinimum()
	}
	return min(n, room), nil
}

// room is how far the target may be lowered.
func (e *entry) room() int { return max(0, e.group.Target-e.pool.Min) }

func (e *entry) belowMinimum(n int) error {
	return fmt.Errorf("%w: pool %q has target %d and minimum %d, so it cannot shrink by %d", ErrOutOfBounds, e.id, e.group.Target, e.pool.Min, n)
}

func (e *entry) perhapsAtMinimum() error {
	return fmt.Errorf("%w: an earlier request may yet show pool %q at its minimum of %d; try again in %v", ErrOutOfBounds, e.id, e.pool.Min, maxReadLag)
}

// noteFloor marks a gap that the pool's minimum keeps open.
func (e *entry) noteFloor() {
	if e.room() == 0 && e.group.Unfulfilled() > 0 {
		e.launches.uncancellable, e.dirty = true, true
	}
}

// noteDenial marks a gap that the cloud will not close.
func (e *entry) noteDenial(err error) {
	if !denied(err) {
		return
	}
	if e.launches.denials++; e.launches.denials >= maxDenials {
		e.launches.uncancellable, e.dirty = true, true
	}
}
