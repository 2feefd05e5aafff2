package provider

import "sync"

// pins hold, for one of the autoscaler's loops, the targets that floors were
// measured from. It reads a floor once but the target afresh, so a floor that
// lets one node go would let more go if someone else raised the target meanwhile.
type pins struct {
	mu      sync.Mutex
	targets map[string]int
}

// pin keeps the first target of a loop.
func (p *pins) pin(poolID string, target int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.targets == nil {
		p.targets = map[string]int{}
	}
	if _, pinned := p.targets[poolID]; !pinned {
		p.targets[poolID] = target
	}
}

// limit leaves a rise in a pinned target for the next loop.
func (p *pins) limit(poolID string, target int) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if pinnedAt, pinned := p.targets[poolID]; pinned {
		return min(target, pinnedAt)
	}
	return target
}

func (p *pins) unpin(poolID string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.targets, poolID)
}

func (p *pins) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(p.targets)
}
