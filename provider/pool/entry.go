package pool

import (
	"sync/atomic"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// entry is the mutable state behind one Pool. The Store's lock guards all of it
// but id, source and writeLock.
type entry struct {
	id string
	// source changes only when the clouds are replaced.
	source atomic.Pointer[source]
	// writeLock is held for the whole of a write. It is a channel so that a caller can stop waiting.
	writeLock chan struct{}
	// writing is set while a write holds writeLock.
	writing bool

	groupState
	// readSequence is the Store's sequence number when the last accepted read
	// began, or when the last write finished.
	readSequence      uint64
	firstRead, readAt time.Time
	// history is keyed by instance ID.
	history map[string]*instanceHistory

	machine *cloud.MachineSpec
	// partialMachine is what is known of the machine spec until a lookup succeeds.
	partialMachine *cloud.MachineSpec

	listFault, readFault, machineFault error

	launches         launches
	placeholders     placeholders
	ownership        ownership
	poll             pollState
	increaseFailures increaseFailures
	// deleteQueue holds the calls to Delete that are waiting for writeLock.
	deleteQueue []*deleteRequest

	// pool is what was last published, and dirty reports that it is out of date.
	pool  *Pool
	dirty bool
}

// instanceHistory is what no single read says about an instance.
type instanceHistory struct {
	state cloud.State
	// appeared is zero for an instance that was in the first read.
	appeared time.Time
	// departed is zero while the group lists the instance.
	departed time.Time
	// justListed reports that the latest read was the first to list the instance.
	justListed bool
	// ours reports that the instance fills an order of this process.
	ours bool
}

func newEntry(src *source, g cloud.Group) *entry {
	e := &entry{id: g.ID, writeLock: make(chan struct{}, 1), history: map[string]*instanceHistory{}, poll: newPollState(), dirty: true}
	e.group = g
	e.source.Store(src)
	return e
}

func (e *entry) cloud() cloud.Cloud { return e.source.Load().cloud }

// accepts reports whether a read that began at a sequence number is newer than
// what the entry has. One that overlaps a write is not: it may show either side of it.
func (e *entry) accepts(sequence uint64) bool { return !e.writing && sequence > e.readSequence }

// observe takes in a group that was read with its instances.
func (e *entry) observe(read cloud.Group, now time.Time) {
	// The last launch error stands until a read says otherwise or a launch succeeds.
	if read.LaunchesUnread && read.Live() <= e.group.Live() {
		read.LaunchError = e.group.LaunchError
	}
	before := e.group.Target
	e.applyRead(read, now)
	e.groupChanged(e.group.Target != before, now)
	e.readAt, e.listFault = now, nil
	if e.firstRead.IsZero() {
		e.firstRead = now
	}
}

// confirmWrite takes in a write that is known to have been applied. Its
// arguments are those of addConfirmed.
func (e *entry) confirmWrite(delta int, deleted []string, now time.Time, interim ...int) {
	e.addConfirmed(delta, deleted, now, interim...)
	e.ownership.ordered = max(0, e.ownership.ordered+delta)
	e.groupChanged(delta != 0, now)
}

// confirmDirectLaunch is confirmWrite for a direct launch.
func (e *entry) confirmDirectLaunch(instances []cloud.Instance, now time.Time) {
	e.addLaunched(instances, now)
	e.ownership.ordered += len(instances)
	e.groupChanged(true, now)
}

// groupChanged updates all that follows from the believed group, after a read or a write.
func (e *entry) groupChanged(resized bool, now time.Time) {
	launched, changed := e.updateHistory(now)
	if !e.firstRead.IsZero() && (changed || resized) {
		e.poll.changedAt = now
	}
	e.launches.observe(e.group, launched, now)
	e.ownership.markOurs(e.group, e.history)
	e.dirty = true
}

// updateHistory reports whether any instance has become live, and whether any has changed state or vanished.
func (e *entry) updateHistory(now time.Time) (launched, changed bool) {
	// The next loop takes this back for each instance that is still listed.
	for _, h := range e.history {
		if h.departed.IsZero() {
			h.departed = now
		}
	}
	for _, instance := range e.group.Instances {
		h, seen := e.history[instance.ID]
		if !seen {
			h = &instanceHistory{}
			e.history[instance.ID] = h
		}
		// GCE recreates a lost instance under its old name.
		recreated := h.state.Live() && instance.State == cloud.Ordered
		if !e.firstRead.IsZero() {
			if !seen || recreated {
				h.appeared = now
			}
			launched = launched || instance.State.Live() && !h.state.Live()
		}
		changed = changed || h.state != instance.State
		h.state, h.departed, h.justListed = instance.State, time.Time{}, !seen
	}
	for id, h := range e.history {
		changed = changed || h.state.Live() && h.departed.Equal(now)
		if !h.departed.IsZero() && now.Sub(h.departed) > departedTTL {
			delete(e.history, id)
		}
	}
	return launched, changed
}
