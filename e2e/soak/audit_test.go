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

// audit keeps an account of each pool, and a record of all that happens.
type audit struct {
	fleet *sim.Fleet
	fail  func(error)

	// mu is taken after the fleet's lock.
	mu       sync.Mutex
	accounts map[string]*account
	tally    map[string]int
	events   []string
}

func newAudit(fleet *sim.Fleet, pools []sim.Spec, fail func(error)) *audit {
	a := &audit{fleet: fleet, fail: fail, accounts: map[string]*account{}, tally: map[string]int{}}
	for _, spec := range pools {
		a.accounts[spec.Name] = &account{bounds: spec, deleted: map[string]bool{}, count: func(what string, n int) {
			if n > 0 {
				a.tally[what] += n
				a.log("%s: counted as %q", spec.Name, what)
			}
		}}
	}
	fleet.OnWrite(a.wrote)
	return a
}

// on enters an event in a pool's account, and ends the run if it breaks a promise.
func (a *audit) on(pool, event string, enter func(*account) error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.log("%s: %s", pool, event)
	account, audited := a.accounts[pool]
	if !audited {
		a.fail(fmt.Errorf("pool %s should be left alone: %s", pool, event))
	} else if err := enter(account); err != nil {
		a.log("%s: %v", pool, err)
		a.fail(fmt.Errorf("pool %s: %w", pool, err))
	}
}

func (a *audit) wrote(w sim.Write) {
	event := fmt.Sprintf("nodeweir, shown %d of %d, took the target from %d to %d, deleting %v %s",
		w.Seen.Count(sim.Running), w.Seen.Target(), w.Before.Target(), w.After.Target(), w.Named, w.Effect)
	a.on(w.Before.Spec.Name, event, func(account *account) error { return account.judge(w) })
}

// open enters a request. A hurried answer is one that may have come before the write.
func (a *audit) open(pool string, r *request) (answer func(code codes.Code, hurried bool)) {
	a.on(pool, r.String()+"?", func(account *account) error {
		account.requests.open(r)
		return nil
	})
	return func(code codes.Code, hurried bool) {
		a.on(pool, fmt.Sprintf("%v: %v", r, code), func(account *account) error {
			switch {
			case account.requests.answer(r, code, hurried):
				return nil
			case r.add > 0:
				return errOverGrown
			}
			return errOverShrunk
		})
	}
}

// restart is called between two of nodeweir's lives. The next knows nothing of
// the writes that reads have yet to show.
func (a *audit) restart() {
	for pool := range a.accounts {
		visible, _ := a.fleet.VisibleGroup(pool)
		lag := a.fleet.Group(pool).Target() - visible.Target()
		a.on(pool, fmt.Sprintf("reads are off by %d", lag), func(account *account) error {
			account.blindSpots, account.unconfirmed = nil, 0
			clear(account.deleted)
			account.blind("a restart during stale reads", max(lag, -lag))
			return nil
		})
	}
}

// resize is someone else's change to the shared pool, within its bounds. It can fall
// between a read and a write, or give a figure that nodeweir takes for stale.
func (a *audit) resize(delta int) {
	a.fleet.Update(shared, func(group *sim.Group) {
		from, bounds := group.Target(), a.accounts[shared].bounds
		to := min(max(from+delta, bounds.Min), bounds.Max)
		group.Resize(to)
		a.on(shared, fmt.Sprintf("someone else took the target from %d to %d", from, to), func(account *account) error {
			account.blind("someone else resized", max(from-to, to-from))
			// Undone before a read could show it, an increase stays in doubt.
			if account.unconfirmed > 0 || account.unanswered {
				account.unconfirmed += max(0, from-to)
			}
			return nil
		})
	})
}

func (a *audit) note(format string, args ...any) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.log(format, args...)
}

func (a *audit) log(format string, args ...any) {
	a.events = append(a.events, time.Now().Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
}

// history is the latest faults, requests and writes.
func (a *audit) history() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return strings.Join(a.events[max(0, len(a.events)-400):], "\n")
}

func (a *audit) summary() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	var lines []string
	for _, what := range slices.Sorted(maps.Keys(a.tally)) {
		lines = append(lines, fmt.Sprintf("%s: %d", what, a.tally[what]))
	}
	return strings.Join(lines, "\n")
}
