package policy

import (
	"fmt"
	"time"
)

// replacement is a rotation's request to a pool: remove no other node, and grow to size.
type replacement struct {
	node string
	size int
}

// MayRemove returns nil if the node's removal may start now, and otherwise the reason why not.
func (c *Controller) MayRemove(poolID, node string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	p, found := c.pools.Snapshot().Get(poolID)
	if !found {
		return fmt.Errorf("pool %q is not managed", poolID)
	}
	now := time.Now()
	return c.checkRemoval(c.observe(p, now), node, now)
}

// RequestReplacement keeps the autoscaler from removing any of a pool's ready nodes,
// including the replacement, and makes it grow the pool to size. It supersedes the
// pool's earlier request, and lasts until EndReplacement.
func (c *Controller) RequestReplacement(poolID, node string, size int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p, found := c.pools.Snapshot().Get(poolID); found {
		c.observe(p, time.Now()).replacement = &replacement{node, size}
	}
}

// EndReplacement withdraws the pool's RequestReplacement, if it has one.
func (c *Controller) EndReplacement(poolID string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.states[poolID]; s != nil {
		s.replacement = nil
	}
}
