package sim

import "time"

// Write is one call that changes a group, and what came of it.
type Write struct {
	// Effect is Proceed, LoseReply, or Fail, which leaves the group as it was.
	Effect Effect
	// Absolute marks a call that sets the target rather than adds to it.
	Absolute bool
	// Zone is set for a call that launches at once, in one zone.
	Zone string
	// Named are the instances that the call asks to delete.
	Named []string

	// The fleet fills in the rest. Seen is the group as the last read returned it.
	Seen, Before, After Group
	// Hidden reports that reads are stale, so none can show the write yet.
	Hidden bool
}

// Rise is how far the write raised the target, or lowered it if negative.
func (w Write) Rise() int { return w.After.Target() - w.Before.Target() }

// OnWrite has each later write reported to audit, which must not call the fleet.
func (f *Fleet) OnWrite(audit func(Write)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.audit = audit
}

// RecordRead is called by a simulator as it answers a read of one group's instances.
func (f *Fleet) RecordRead(group Group) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.lastRead == nil {
		f.lastRead = map[string]Group{}
	}
	f.lastRead[group.Spec.Name] = group
}

// Apply is Update for a change that a simulator makes to serve a write.
func (f *Fleet) Apply(name string, w Write, change func(*Group)) bool {
	return f.Update(name, func(group *Group) {
		if f.audit == nil {
			change(group)
			return
		}
		w.Seen, w.Before, w.Hidden = f.lastRead[name], group.clone(), f.frozen != nil
		change(group)
		w.After = group.clone()
		f.audit(w)
	})
}

// Fail is called by a simulator as it answers a write to a group with a 5xx.
func (f *Fleet) Fail(name string) { f.Apply(name, Write{Effect: Fail}, func(*Group) {}) }

// AsOf is the moment that a copy of a group shows.
func (g Group) AsOf() time.Time { return g.now }
