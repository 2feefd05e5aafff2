package policy

import (
	"fmt"
	"time"
)

// claim is rotation's hold on a pool while it replaces one node.
type claim struct {
	node string
	size int
}

// MayRemove says why the removal of a node may not start at this moment, if so.
func (k *Controller) MayRemove(poolID, node string) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	p, found := k.pools.Snapshot().Get(poolID)
	if !found {
		return fmt.Errorf("pool %q is not managed", poolID)
	}
	now := time.Now()
	return k.held(k.observe(p, now), node, now)
}

// RequestReplacement keeps the autoscaler from removing any of a pool's ready nodes, a
// replacement included, and has it bring the pool up to size. It replaces the
// pool's earlier claim and lasts until Release.
func (k *Controller) RequestReplacement(poolID, node string, size int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if p, found := k.pools.Snapshot().Get(poolID); found {
		k.observe(p, time.Now()).claim = &claim{node, size}
	}
}

// EndReplacement ends a pool's claim.
func (k *Controller) EndReplacement(poolID string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if s := k.states[poolID]; s != nil {
		s.claim = nil
	}
}
