package pool

import (
	"maps"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// doubts are the writes that no reply and no read has confirmed. They are taken
// for failed, yet for as long as reads may lag they may have been applied, and
// later writes must be safe either way.
type doubts struct {
	// target is where an increase would have left the group.
	target      int
	targetUntil time.Time
	// cancelled is how many orders a cancellation would have given up.
	cancelled      int
	cancelledUntil time.Time
	deleted        map[string]time.Time
	// loweredAt is when the last doubt about a cancellation or a deletion arose.
	loweredAt time.Time
}

func (d *doubts) grownPerhaps(target int, now time.Time) {
	d.target, d.targetUntil = target, now.Add(maxReadLag)
}

func (d *doubts) cancelledPerhaps(orders int, now time.Time) {
	if now.After(d.cancelledUntil) {
		d.cancelled = 0
	}
	d.cancelled, d.cancelledUntil, d.loweredAt = d.cancelled+orders, now.Add(maxReadLag), now
}

func (d *doubts) deletedPerhaps(ids map[string]bool, now time.Time) {
	if d.deleted == nil {
		d.deleted = map[string]time.Time{}
	}
	maps.DeleteFunc(d.deleted, func(_ string, until time.Time) bool { return now.After(until) })
	for id := range ids {
		d.deleted[id] = now.Add(maxReadLag)
	}
	d.loweredAt = now
}

// loweredSince reports whether the target may have fallen, unseen, since a read.
func (d *doubts) loweredSince(readAt time.Time) bool { return !d.loweredAt.Before(readAt) }

// reached ends the doubt about an increase once the target is that high anyway.
func (d *doubts) reached(target int) {
	if target >= d.target {
		d.targetUntil = time.Time{}
	}
}

// unseen is how far the true target may be above the one that is believed. An
// absolute write that added less would end machines.
func (d *doubts) unseen(target int, now time.Time) int {
	if now.After(d.targetUntil) {
		return 0
	}
	return max(0, d.target-target)
}

// unseenDrop is how many of the group's machines, and of its orders, may have
// left the target already.
func (d *doubts) unseenDrop(g cloud.Group, now time.Time) (machines, orders int) {
	if now.Before(d.cancelledUntil) {
		orders = d.cancelled
	}
	for _, instance := range g.Instances {
		switch {
		case !d.covers(instance.ID, now):
		case instance.State.Live():
			machines++
		case instance.State == cloud.Ordered:
			orders++
		}
	}
	return machines, min(orders, g.Unfulfilled())
}

// covers reports whether deleting an instance might lower the target a second time.
func (d *doubts) covers(id string, now time.Time) bool { return now.Before(d.deleted[id]) }
