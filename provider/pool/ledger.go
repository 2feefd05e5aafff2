package pool

import (
	"maps"
	"slices"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

const (
	// maxReadLag is how long a write is believed over reads that do not show it.
	maxReadLag = 2 * time.Minute
	// replicaLag is how long after one read shows a write another may still not.
	replicaLag = 10 * time.Second
)

// ledger remembers recent writes, since no cloud promises that a read shows
// them. Groups carry no version, so a stale read is known by its content: a
// target that we have just replaced, or an instance that we have just deleted.
type ledger struct {
	// target and lastDeleted are those of the last write.
	target      int
	lastDeleted []string
	// shown is the target in the last read, believed or not.
	shown int
	// raisedAt is when the last write was made, if it raised the target.
	raisedAt time.Time
	// replaced and deleted hold the time at which each is forgotten.
	replaced map[int]time.Time
	deleted  map[string]time.Time
	// carried are the instances that the last read lacked, and that were kept
	// because it seemed stale. They may well have left the group.
	carried map[string]bool
}

func (l *ledger) record(from, to int, deleted []string, now time.Time) {
	if l.replaced == nil {
		l.replaced, l.deleted = map[int]time.Time{}, map[string]time.Time{}
	}
	l.target, l.lastDeleted = to, nil
	if len(deleted) == from-to {
		l.lastDeleted = deleted
	}
	if l.raisedAt = (time.Time{}); to > from {
		l.raisedAt = now
	}
	l.passedThrough(from, now)
	// A read that was taken for stale may have shown someone else's write.
	if _, disbelieved := l.replaced[l.shown]; disbelieved {
		l.passedThrough(l.shown, now)
	}
	delete(l.replaced, to)
	for i, id := range deleted {
		// A cloud may delete them one by one, and a read may show any step.
		l.passedThrough(max(from-i, to), now)
		l.deleted[id] = now.Add(maxReadLag)
	}
}

// passedThrough notes a target that the group had on its way to the recorded one.
func (l *ledger) passedThrough(target int, now time.Time) {
	if target != l.target {
		l.replaced[target] = now.Add(maxReadLag)
	}
}

// confirms reports whether a read shows that the group has been raised to a target.
// One from before we lowered the target is as high, but lacks the machines to fill it.
func (l *ledger) confirms(read cloud.Group, target int, now time.Time) bool {
	showsLastWrite := len(l.lastDeleted) > 0 && len(remaining(read, l.lastDeleted)) == 0
	mayPredate := now.Before(l.replaced[read.Target]) && !showsLastWrite
	read.Instances = slices.Clone(read.Instances)
	l.markDeleted(read.Instances)
	return read.Target >= target && (!mayPredate || read.Live() >= target)
}

// correct puts the recent writes into a group that was just read, and reports
// whether it lacked any. known are the instances as believed until now.
func (l *ledger) correct(g *cloud.Group, known []cloud.Instance, now time.Time) (behind bool) {
	maps.DeleteFunc(l.replaced, func(_ int, until time.Time) bool { return now.After(until) })
	maps.DeleteFunc(l.deleted, func(_ string, until time.Time) bool { return now.After(until) })

	behind, l.carried, l.shown = l.markDeleted(g.Instances), nil, g.Target
	// Just after an increase, a lower target that we never saw may be from just before it.
	if _, replaced := l.replaced[g.Target]; replaced || g.Target < l.target && now.Sub(l.raisedAt) < replicaLag {
		// Someone else may have put the old target back. Machines that fill it
		// prove that, and a write from the lower figure would end them.
		g.Target = max(l.target, min(g.Target, g.Live()))
		l.carry(g, known)
		return true
	}
	if !behind {
		l.target = g.Target
		for target, until := range l.replaced {
			if soon := now.Add(replicaLag); until.After(soon) {
				l.replaced[target] = soon
			}
		}
	}
	return behind
}

// markDeleted reports whether it had to change any of the instances.
func (l *ledger) markDeleted(instances []cloud.Instance) (changed bool) {
	for i, instance := range instances {
		if _, deleted := l.deleted[instance.ID]; deleted && instance.State != cloud.Deleting {
			instances[i].State, instances[i].LaunchError, changed = cloud.Deleting, nil, true
		}
	}
	return changed
}

// carry adds the known instances that the group lacks.
func (l *ledger) carry(g *cloud.Group, known []cloud.Instance) {
	listed := byID(g.Instances)
	l.carried = map[string]bool{}
	for _, instance := range known {
		if _, found := listed[instance.ID]; !found {
			g.Instances, l.carried[instance.ID] = append(g.Instances, instance), true
		}
	}
}

func byID(instances []cloud.Instance) map[string]cloud.Instance {
	index := make(map[string]cloud.Instance, len(instances))
	for _, instance := range instances {
		index[instance.ID] = instance
	}
	return index
}
