package pool

import (
	"sync/atomic"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// entry is the mutable state behind one Pool. The Store's lock guards all of it
// but id, polledCloud and writeLock.
type entry struct {
	id string
	// polledCloud changes only when the clouds are replaced.
	polledCloud atomic.Pointer[polledCloud]
	// writeLock is held for the whole of a write. It is a channel so that a caller can stop waiting.
	writeLock chan struct{}
	// writing is set while a write holds writeLock.
	writing bool

	groupState
	// ignoreReadsUpTo is the Store's logicalClock when the last accepted read
	// began, or when the last write finished.
	ignoreReadsUpTo     uint64
	firstReadAt, readAt time.Time
	// history is keyed by instance ID.
	history map[string]*instanceHistory

	machineSpec *cloud.MachineSpec
	// partialMachineSpec is what is known of the machine spec until a lookup succeeds.
	partialMachineSpec *cloud.MachineSpec

	listFault, readFault, machineSpecFault error

	orderState       orderState
	placeholders     placeholders
	clusterOwnership clusterOwnership
	poll             pollState
	increaseFailures increaseFailures
	// deleteQueue holds the calls to Delete that are waiting for writeLock.
	deleteQueue []*deleteRequest

	// published is the Pool in the latest Snapshot, and needsPublish reports that it is out of date.
	published    *Pool
	needsPublish bool
}

// instanceHistory is what no single read says about an instance.
type instanceHistory struct {
	state cloud.State
	// appearedAt is zero for an instance that was in the first read.
	appearedAt time.Time
	// departedAt is zero while the group lists the instance.
	departedAt time.Time
	// newInLastRead reports that the latest read was the first to list the instance.
	newInLastRead bool
	// orderedByUs reports that the instance fills an order of this process.
	orderedByUs bool
}

func newEntry(pc *polledCloud, g cloud.Group) *entry {
	e := &entry{id: g.ID, writeLock: make(chan struct{}, 1), history: map[string]*instanceHistory{}, poll: newPollState(), needsPublish: true}
	e.group = g
	e.polledCloud.Store(pc)
	return e
}

func (e *entry) cloud() cloud.Cloud { return e.polledCloud.Load().cloud }

// isNewerRead reports whether a read that began at a value of the logicalClock is newer than
// what the entry has. One that overlaps a write is not: it may show either side of it.
func (e *entry) isNewerRead(beganAt uint64) bool { return !e.writing && beganAt > e.ignoreReadsUpTo }

// recordRead takes in a group that was read with its instances.
func (e *entry) recordRead(read cloud.Group, now time.Time) {
	// The last launch error stands until a read says otherwise or a launch succeeds.
	if read.LaunchErrorUnknown && read.Live() <= e.group.Live() {
		read.LaunchError = e.group.LaunchError
	}
	before := e.group.Target
	e.applyRead(read, now)
	e.groupChanged(e.group.Target != before, now)
	e.readAt, e.listFault = now, nil
	if e.firstReadAt.IsZero() {
		e.firstReadAt = now
	}
}

// confirmWrite takes in a write that is known to have been applied. Its
// arguments are those of addConfirmed.
func (e *entry) confirmWrite(delta int, deleted []string, now time.Time, interimTargets ...int) {
	e.addConfirmed(delta, deleted, now, interimTargets...)
	e.clusterOwnership.orderedByThisProcess = max(0, e.clusterOwnership.orderedByThisProcess+delta)
	e.groupChanged(delta != 0, now)
}

// confirmDirectLaunch is confirmWrite for a direct launch.
func (e *entry) confirmDirectLaunch(instances []cloud.Instance, now time.Time) {
	e.addConfirmedDirectLaunch(instances, now)
	e.clusterOwnership.orderedByThisProcess += len(instances)
	e.groupChanged(true /* resized */, now)
}

// groupChanged updates all that follows from the believed group, after a read or a write.
func (e *entry) groupChanged(resized bool, now time.Time) {
	launched, changed := e.updateHistory(now)
	if !e.firstReadAt.IsZero() && (changed || resized) {
		e.poll.changedAt = now
	}
	e.orderState.update(e.group, launched, now)
	e.clusterOwnership.markOrderedByUs(e.group, e.history)
	e.needsPublish = true
}

// updateHistory reports whether any instance has become live, and whether any has changed state or vanished.
func (e *entry) updateHistory(now time.Time) (launched, changed bool) {
	// Mark every instance as departed. The next loop clears the mark of those that are still listed.
	for _, h := range e.history {
		if h.departedAt.IsZero() {
			h.departedAt = now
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
		if !e.firstReadAt.IsZero() {
			if !seen || recreated {
				h.appearedAt = now
			}
			launched = launched || instance.State.Live() && !h.state.Live()
		}
		changed = changed || h.state != instance.State
		h.state, h.departedAt, h.newInLastRead = instance.State, time.Time{}, !seen
	}
	for id, h := range e.history {
		changed = changed || h.state.Live() && h.departedAt.Equal(now)
		if !h.departedAt.IsZero() && now.Sub(h.departedAt) > departedTTL {
			delete(e.history, id)
		}
	}
	return launched, changed
}
