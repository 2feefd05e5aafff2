package pool

import (
	"context"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

const (
	// readPatience is how long an increase waits for a read that it can do without.
	readPatience = 3 * time.Second
	// maxUnread is how old a pool's state may be for that: a listing's interval,
	// and then more than the minute for which the built-in providers cache theirs.
	maxUnread = 3 * time.Minute
)

// rereadOrKeep is reread for an increase, which keeps the last known state if the
// group cannot be read just now and growing from that state is safe. Clouds
// throttle reads first, and the built-in providers never read before they grow.
func (s *Store) rereadOrKeep(ctx context.Context, e *entry, delta int) error {
	mayKeep := func() (may bool) {
		s.locked(func() { may = s.mayGrowUnread(e, e.group.Target+delta) })
		return may
	}
	reading, cancel := ctx, func() {}
	if mayKeep() {
		reading, cancel = context.WithTimeout(ctx, readPatience)
	}
	defer cancel()
	err := s.reread(reading, e)
	if !transient(err) || ctx.Err() != nil || !mayKeep() {
		return err
	}
	s.log.Warn("cannot read pool; growing it from its last known size", "pool", e.id, "error", err)
	return nil
}

// mayGrowUnread reports whether a pool may be taken to a target without a fresh
// read. It needs the lock.
//
// If someone else has grown the group since the last read, an absolute size can
// end machines. The cluster bounds that: the target must have room for every
// Node that has joined since and is in no pool's list, as if all were this group's.
func (s *Store) mayGrowUnread(e *entry, target int) bool {
	now := time.Now()
	outdated := now.Sub(e.readAt) > maxUnread || e.readAt.Before(s.refreshedAt) || e.sweepDue(now) || e.doubts.loweredSince(e.readAt)
	if outdated || s.nodes == nil || !s.nodes.NodesSynced() {
		return false
	}
	machines := e.group.Live()
	for _, node := range s.nodes.Nodes() {
		if node.CreationTimestamp.After(e.readAt.Add(-replicaLag)) && !s.listed(node.Spec.ProviderID) {
			machines++
		}
	}
	return machines <= target
}

// listed reports whether a read of any group has shown an instance as a machine.
func (s *Store) listed(providerID string) bool {
	for _, e := range s.entries {
		if m, known := e.members[providerID]; known && m.state != cloud.Ordered {
			return true
		}
	}
	return false
}
