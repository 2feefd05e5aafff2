package pool

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// rememberDeparted is how long deleting an instance that has gone still succeeds.
const rememberDeparted = time.Hour

// entry is the working state behind one Pool.
type entry struct {
	id string
	// source changes only when the clouds are replaced.
	source atomic.Pointer[source]
	// turn is held for the whole of a write. The Store's lock guards the rest.
	turn chan struct{}

	// group is the cloud's last word, corrected by ledger. Its Instances are
	// replaced and never modified, so a copy of it may leave the lock.
	group cloud.Group
	// asOf is the Store's clock when the read behind group began.
	asOf uint64
	// behind reports that the last read did not yet show our own writes.
	behind            bool
	firstRead, readAt time.Time
	members           map[string]*member
	machine           *cloud.MachineSpec
	// partial is what is known of the machine until it has been read whole.
	partial *cloud.MachineSpec

	listFault, readFault, machineFault error

	ledger    ledger
	doubts    doubts
	launches  launches
	ownership ownership
	schedule  schedule

	writing bool
	// growing is the size of an increase that is sent and not yet settled.
	growing   int
	growFault growFault
	removals  []*removal

	// pool is what was last published, and dirty reports that it is out of date.
	pool  *Pool
	dirty bool
}

// member is what no single read says about an instance.
type member struct {
	state cloud.State
	// appeared is zero for an instance that was there from the start.
	appeared time.Time
	departed time.Time
	// fresh reports that the latest read was the first to list the instance.
	fresh bool
	// ours reports that the instance fills an order of this process.
	ours bool
}

func newEntry(src *source, g cloud.Group) *entry {
	e := &entry{id: g.ID, turn: make(chan struct{}, 1), group: g, members: map[string]*member{}, dirty: true}
	e.source.Store(src)
	return e
}

func (e *entry) cloud() cloud.Cloud { return e.source.Load().cloud }

// accepts reports whether a read that began at the given moment is news. One
// that overlaps a write may show either side of it.
func (e *entry) accepts(began uint64) bool { return !e.writing && began > e.asOf }

// observe takes in a group with its instances.
func (e *entry) observe(g cloud.Group, now time.Time) {
	if g.LaunchesUnread && g.Live() <= e.group.Live() {
		g.LaunchError = e.group.LaunchError
	}
	g.Instances = slices.Clone(g.Instances)
	e.behind = e.ledger.correct(&g, e.group.Instances, now)
	e.believe(g, now)
	e.readAt, e.listFault = now, nil
	if e.firstRead.IsZero() {
		e.firstRead = now
	}
}

// believe makes g the state of the group, be it from a read or from a write.
func (e *entry) believe(g cloud.Group, now time.Time) {
	launched, moved := e.trackMembers(g.Instances, now)
	if !e.firstRead.IsZero() && (moved || g.Target != e.group.Target) {
		e.schedule.movedAt = now
	}
	e.group, e.dirty = g, true
	e.doubts.reached(g.Target)
	e.launches.observe(g, launched, now)
	e.ownership.claim(g, e.members)
}

func (e *entry) trackMembers(instances []cloud.Instance, now time.Time) (launched, moved bool) {
	for _, m := range e.members {
		if m.departed.IsZero() {
			m.departed = now
		}
	}
	for _, instance := range instances {
		m, seen := e.members[instance.ID]
		if !seen {
			m = &member{}
			e.members[instance.ID] = m
		}
		// GCE recreates a lost machine under its old name.
		recreated := m.state.Live() && instance.State == cloud.Ordered
		if !e.firstRead.IsZero() {
			if !seen || recreated {
				m.appeared = now
			}
			launched = launched || instance.State.Live() && !m.state.Live()
		}
		moved = moved || m.state != instance.State
		m.state, m.departed, m.fresh = instance.State, time.Time{}, !seen
	}
	for id, m := range e.members {
		if !m.departed.IsZero() && now.Sub(m.departed) > rememberDeparted {
			delete(e.members, id)
		}
	}
	return launched, moved
}

// wrote records a write that moved the target by delta and saw the instances go.
func (e *entry) wrote(delta int, deleted []string, now time.Time) {
	g := e.group
	g.Target, g.Instances, g.Busy = g.Target+delta, slices.Clone(g.Instances), true
	e.ledger.record(e.group.Target, g.Target, deleted, now)
	e.ledger.markDeleted(g.Instances)
	e.doubts.target += min(0, delta)
	e.ownership.ordered = max(0, e.ownership.ordered+delta)
	e.believe(g, now)
}

// counts reports whether an instance in the state is part of the target.
func counts(state cloud.State) bool { return state == cloud.Ordered || state.Live() }
