package policy

import (
	"fmt"
	"time"
)

// Reservation is what a rotation or a consolidation asks of a pool: that the autoscaler removes none
// of its ready nodes, since pods are about to move there, and grows it to Size.
type Reservation struct {
	Size int
	// Node is the node that is being replaced. Setting is the config key that asks for it, such as maxNodeAge.
	Setting, Node string
}

// MayRemove returns nil if the pool's settings let the node's removal start now, and
// otherwise the reason why not.
func (c *Controller) MayRemove(poolID, node string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	p, found := c.pools.Snapshot().Get(poolID)
	if !found {
		return fmt.Errorf("pool %q is not managed", poolID)
	}
	now := time.Now()
	return c.checkRemoval(c.updateState(p, now), node, now)
}

// SetReservations replaces all earlier reservations. The keys are pool IDs.
func (c *Controller) SetReservations(reservations map[string]Reservation) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.states {
		s.reservation = nil
	}
	for id, reservation := range reservations {
		if p, found := c.pools.Snapshot().Get(id); found {
			c.current(p, time.Now()).reservation = &reservation
		}
	}
}
