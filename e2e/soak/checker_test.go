package soak

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/nodeweir/nodeweir/e2e/sim"
)

// checker has a poolChecker for each pool, and keeps a log of everything that happens.
type checker struct {
	fleet *sim.Fleet
	// readCluster must not call the fleet.
	readCluster func() clusterState
	fail        func(error)

	// mu is taken after the fleet's lock.
	mu     sync.Mutex
	pools  map[string]*poolChecker
	counts map[string]int
	events []string
}

func newChecker(fleet *sim.Fleet, pools []sim.Spec, readCluster func() clusterState, fail func(error)) *checker {
	c := &checker{fleet: fleet, readCluster: readCluster, fail: fail, pools: map[string]*poolChecker{}, counts: map[string]int{}}
	for _, spec := range pools {
		c.pools[spec.Name] = &poolChecker{bounds: spec, deleted: map[string]bool{}, launched: map[string]time.Time{}, count: func(what string, n int) {
			if n > 0 {
				c.counts[what] += n
				c.log("%s: counted as %q", spec.Name, what)
			}
		}}
	}
	fleet.OnWrite(c.onWrite)
	return c
}

// expectDirectLaunches is called before any write.
func (c *checker) expectDirectLaunches() {
	for _, p := range c.pools {
		p.launchesDirectly = true
	}
}

// on logs an event and applies it to a pool's checker. It fails the test on a violation.
func (c *checker) on(pool, event string, update func(*poolChecker) error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.log("%s: %s", pool, event)
	p, known := c.pools[pool]
	if !known {
		c.fail(fmt.Errorf("pool %s should be left alone: %s", pool, event))
	} else if err := update(p); err != nil {
		c.log("%s: %v", pool, err)
		c.fail(fmt.Errorf("pool %s: %w", pool, err))
	}
}

func (c *checker) onWrite(w sim.Write) {
	event := fmt.Sprintf("nodeweir last read %d running of a target of %d, and took the target from %d to %d, deleting %v %s",
		w.Seen.Count(sim.Running), w.Seen.Target(), w.Before.Target(), w.After.Target(), w.Named, w.Effect)
	var state clusterState
	if len(w.Named) > 0 {
		state = c.readCluster()
	}
	c.on(w.Before.Spec.Name, event, func(p *poolChecker) error {
		p.drained = state.drained
		return p.check(w)
	})
}

// open records a request, and returns the function that records its response. A response that
// comes near the deadline may have been sent before the write.
func (c *checker) open(pool string, r *request) (answer func(code codes.Code, nearDeadline bool)) {
	c.on(pool, r.String()+"?", func(p *poolChecker) error {
		p.requests.open(r)
		return nil
	})
	return func(code codes.Code, nearDeadline bool) {
		c.on(pool, fmt.Sprintf("%v: %v", r, code), func(p *poolChecker) error {
			switch {
			case p.requests.answer(r, code, nearDeadline):
				return nil
			case r.add > 0:
				return errOverGrown
			}
			return errOverShrunk
		})
	}
}

// restart is called before nodeweir starts again. The new process knows nothing of the writes that
// reads do not show yet.
func (c *checker) restart() {
	for pool := range c.pools {
		visible, _ := c.fleet.VisibleGroup(pool)
		lag := c.fleet.Group(pool).Target() - visible.Target()
		c.on(pool, fmt.Sprintf("reads are off by %d", lag), func(p *poolChecker) error {
			p.uncertainties, p.unconfirmed = nil, 0
			clear(p.deleted)
			p.addUncertainty("a restart during stale reads", max(lag, -lag))
			return nil
		})
	}
}

// resize changes the shared pool within its bounds, as another client would. The change can fall
// between nodeweir's read and its write, or give a size that nodeweir takes for stale.
func (c *checker) resize(delta int) {
	c.fleet.Update(shared, func(group *sim.Group) {
		from, bounds := group.Target(), c.pools[shared].bounds
		to := min(max(from+delta, bounds.Min), bounds.Max)
		group.Resize(to)
		c.on(shared, fmt.Sprintf("someone else took the target from %d to %d", from, to), func(p *poolChecker) error {
			p.addUncertainty("someone else resized", max(from-to, to-from))
			// If an increase is undone before a read shows it, nodeweir still treats it as
			// pending.
			if p.unconfirmed > 0 || p.unanswered {
				p.unconfirmed += max(0, from-to)
			}
			return nil
		})
	})
}

func (c *checker) note(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.log(format, args...)
}

func (c *checker) log(format string, args ...any) {
	c.events = append(c.events, time.Now().Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
}

// history is the latest faults, requests and writes.
func (c *checker) history() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return strings.Join(c.events[max(0, len(c.events)-400):], "\n")
}

func (c *checker) summary() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var lines []string
	for _, what := range slices.Sorted(maps.Keys(c.counts)) {
		lines = append(lines, fmt.Sprintf("%s: %d", what, c.counts[what]))
	}
	return strings.Join(lines, "\n")
}
