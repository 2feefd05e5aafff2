package provider

import "sync"

// scaleDownTargetCaps keeps the target size that a pool reports from rising during one loop. The
// autoscaler reads a scale-down minimum once per loop, but reads the target size again
// before it acts. A minimum that lets one node go would let more go if someone else
// raised the target size in between.
type scaleDownTargetCaps struct {
	mu      sync.Mutex
	targets map[string]int
}

// set caps the pool's target size, unless it already has a cap in this loop.
func (c *scaleDownTargetCaps) set(poolID string, target int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.targets == nil {
		c.targets = map[string]int{}
	}
	if _, capped := c.targets[poolID]; !capped {
		c.targets[poolID] = target
	}
}

// apply returns the target size to report.
func (c *scaleDownTargetCaps) apply(poolID string, target int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if limit, capped := c.targets[poolID]; capped {
		return min(target, limit)
	}
	return target
}

func (c *scaleDownTargetCaps) remove(poolID string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.targets, poolID)
}

func (c *scaleDownTargetCaps) clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.targets)
}
