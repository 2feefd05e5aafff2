package pool

import (
	"maps"
	"time"
)

// doubts are the writes that no reply and no read has confirmed. They are taken
// for failed, yet for as long as reads may lag they may have been applied, and
// later writes must be safe either way.
type doubts struct {
	// target is where an increase would have left the group.
	target      int
	targetUntil time.Time
	// least is where deletions and cancellations would have left it.
	least      int
	leastUntil time.Time
	deleted    map[string]time.Time
}

func (d *doubts) grownPerhaps(target int, now time.Time) {
	d.target, d.targetUntil = target, now.Add(maxReadLag)
}

func (d *doubts) loweredPerhaps(target, by int, now time.Time) {
	d.least, d.leastUntil = target-d.unseenDrop(target, now)-by, now.Add(maxReadLag)
}

func (d *doubts) deletedPerhaps(ids map[string]bool, now time.Time) {
	if d.deleted == nil {
		d.deleted = map[string]time.Time{}
	}
	maps.DeleteFunc(d.deleted, func(_ string, until time.Time) bool { return now.After(until) })
	for id := range ids {
		d.deleted[id] = now.Add(maxReadLag)
	}
}

// reached ends the doubt about a write once the target has come that far anyway.
func (d *doubts) reached(target int) {
	if target >= d.target {
		d.targetUntil = time.Time{}
	}
	if target <= d.least {
		d.leastUntil = time.Time{}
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

// unseenDrop is how far the true target may be below the one that is believed.
func (d *doubts) unseenDrop(target int, now time.Time) int {
	if now.After(d.leastUntil) {
		return 0
	}
	return max(0, target-d.least)
}

// covers reports whether deleting an instance might lower the target a second time.
func (d *doubts) covers(id string, now time.Time) bool { return now.Before(d.deleted[id]) }
