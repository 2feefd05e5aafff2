package pool

import (
	"context"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// rereadIfPossible is reread for an increase. It keeps the last known state if the
// group cannot be read just now and an increase from that state is safe. Clouds
// throttle reads first, and the built-in providers increase from their cache.
func (s *Store) rereadIfPossible(ctx context.Context, e *entry, delta int) (readSucceeded bool, err error) {
	readIsOptional := func() (may bool) {
		s.locked(func() { may = s.mayIncreaseWithoutRead(e, e.group.Target+delta) })
		return may
	}
	readCtx, cancel := ctx, func() {}
	if readIsOptional() {
		readCtx, cancel = context.WithTimeout(ctx, optionalReadTimeout)
	}
	defer cancel()
	err = s.reread(readCtx, e)
	if !isTransient(err) || ctx.Err() != nil || !readIsOptional() {
		return err == nil, err
	}
	s.log.Warn("cannot read pool; increasing it from its last known size", "pool", e.id, "error", err)
	return false, nil
}

// mayIncreaseWithoutRead reports whether a pool may be raised to a target without
// a fresh read. It needs the Store's lock.
//
// If someone else has increased the group since the last read, an absolute size can
// terminate instances. So the target must have room for every Node that has joined
// since and is in no pool's list, as if all of them were this group's. An unconfirmed
// direct launch must be resent first, and that needs a read.
func (s *Store) mayIncreaseWithoutRead(e *entry, target int) bool {
	now := time.Now()
	outdated := now.Sub(e.readAt) > maxStateAge || e.readAt.Before(s.lastReadAllAt) || e.instancesOutdated(now) || e.writes.maybeLoweredSince(e.readAt)
	if outdated || e.directLaunchToResend(now) != nil || s.nodes == nil || !s.nodes.NodesSynced() {
		return false
	}
	live := e.group.Live()
	for _, node := range s.nodes.Nodes() {
		if node.CreationTimestamp.After(e.readAt.Add(-usualReadLag)) && !s.seenLaunched(node.Spec.ProviderID) {
			live++
		}
	}
	return live <= target
}

// seenLaunched reports whether a read of any group has shown an instance as more than an order.
func (s *Store) seenLaunched(providerID string) bool {
	for _, e := range s.entries {
		if h, known := e.history[providerID]; known && h.state != cloud.Ordered {
			return true
		}
	}
	return false
}
