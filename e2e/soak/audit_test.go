package soak

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/nodeweir/nodeweir/e2e/sim"
)

const (
	// doubtLasts is how long nodeweir may act on a write that it could not confirm,
	// or disbelieve a target that it has replaced, with time to settle a write.
	doubtLasts = 2*time.Minute + writeLasts
	// writeLasts is how long a write may follow the read that it rests on.
	writeLasts = 5 * time.Second
)

// audit keeps an account of each pool. Whatever else changes the fleet goes
// through it, so every change that it did not make is nodeweir's.
type audit struct {
	fleet *sim.Fleet
	fail  func(error)

	mu       sync.Mutex
	accounts map[string]*account
	tally    map[string]int
	// staleSince is set while the cloud's reads are stale.
	staleSince time.Time
	events     []string
}

func newAudit(cloud sim.Cloud, pools []sim.Spec, fail func(error)) *audit {
	a := &audit{fleet: cloud.Fleet(), fail: fail, accounts: map[string]*account{}, tally: map[string]int{}}
	for _, spec := range pools {
		// A simulator cannot name an instance while the fleet is being updated.
		sample := sim.Instance{Name: "NAME", Group: spec.Name}
		ids := map[string]string{}
		for _, sample.Zone = range spec.Zones {
			ids[sample.Zone] = strings.TrimSuffix(cloud.Node(sample).Spec.ProviderID, sample.Name)
		}
		a.accounts[spec.Name] = &account{
			bounds: spec, absolute: cloud.Name() == "aws", last: a.fleet.Group(spec.Name), tally: a.tally,
			providerID: func(instance sim.Instance) string { return ids[instance.Zone] + instance.Name },
		}
	}
	return a
}

// on settles a pool's account, and runs then before anything else can happen to it.
func (a *audit) on(pool string, then func(*account, *sim.Group)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.fleet.Update(pool, func(group *sim.Group) {
		account := a.accounts[pool]
		if was := account.last; group.Added != was.Added || group.Removed != was.Removed {
			a.log("%s: nodeweir took the target from %d to %d", pool, was.Target(), group.Target())
		}
		if err := account.settle(group, time.Now()); err != nil {
			a.log("%s: %v", pool, err)
			a.fail(fmt.Errorf("pool %s: %w", pool, err))
		}
		then(account, group)
		account.rebase(group)
	})
}

func (a *audit) onEach(then func(*account, *sim.Group)) {
	for pool := range a.accounts {
		a.on(pool, then)
	}
}

func (a *audit) check() { a.onEach(func(*account, *sim.Group) {}) }

// open enters a request. An answer is final if it says that nothing more will come of it.
func (a *audit) open(pool string, r request) (answer func(code codes.Code, final bool)) {
	var opened time.Time
	var before sim.Group
	what := fmt.Sprintf("%s: add %d, cancel %d, delete %v", pool, r.add, r.cancel, r.named)
	increase := r.add > 0
	a.on(pool, func(account *account, _ *sim.Group) {
		opened, before = time.Now(), account.last
		r.view = cmp.Or(a.staleSince, opened)
		account.requests = append(account.requests, &r)
		a.log("%s?", what)
	})
	return func(code codes.Code, final bool) {
		a.on(pool, func(account *account, group *sim.Group) {
			a.log("%s: %v", what, code)
			r.answered = time.Now()
			r.lapses = r.answered.Add(doubtLasts)
			if !final {
				return
			}
			// Writes take turns, so one that has been made leaves none of its kind
			// outstanding. Requests left open for longer would hide a repeat.
			grew, shrank := increase && group.Added > before.Added, !increase && group.Removed > before.Removed
			account.requests = slices.DeleteFunc(account.requests, func(other *request) bool {
				earlier := code == codes.OK && !other.answered.IsZero() && other.answered.Before(opened)
				return other == &r || earlier && (grew && other.add > 0 || shrank && other.add == 0)
			})
		})
	}
}

// freeze makes the cloud's reads stale.
func (a *audit) freeze() (thaw func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.staleSince = time.Now()
	thawFleet := a.fleet.Freeze()
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		thawFleet()
		a.staleSince = time.Time{}
		for _, account := range a.accounts {
			for _, b := range account.blindSpots {
				b.lapses = cmp.Or(b.lapses, time.Now().Add(writeLasts))
			}
		}
	}
}

// forget is called between two of nodeweir's lives. The next knows nothing of
// earlier requests, nor of the writes that reads have yet to show.
func (a *audit) forget() {
	for _, visible := range a.fleet.Visible() {
		if a.accounts[visible.Spec.Name] == nil {
			continue
		}
		a.on(visible.Spec.Name, func(account *account, group *sim.Group) {
			account.requests = slices.DeleteFunc(account.requests, func(r *request) bool { return !r.answered.IsZero() })
			// A deletion that does not show can be made again.
			if added, removed := group.Added-visible.Added, group.Removed-visible.Removed; added+removed > 0 {
				a.blind(account, blindSpot{cause: "a restart during stale reads", up: removed, down: added + removed})
			}
		})
	}
}

// replaceMachines ends a pool's machines, and has the cloud order others.
func (a *audit) replaceMachines(pool string) {
	a.on(pool, func(account *account, group *sim.Group) {
		a.blind(account, blindSpot{cause: "the cloud replaced a machine", down: group.Count(sim.Running)})
		for _, instance := range account.last.Instances {
			if instance.Phase == sim.Running {
				group.Replace(instance.Name)
			}
		}
	})
}

// resize is someone else's change to a pool, within its bounds.
func (a *audit) resize(pool string, delta int) {
	a.on(pool, func(account *account, group *sim.Group) {
		from := group.Target()
		to := min(max(from+delta, account.bounds.Min), account.bounds.Max)
		a.log("%s: someone else took the target from %d to %d", pool, from, to)
		group.Resize(to)
		// Their figure may be one that nodeweir takes for a stale read, and a
		// machine that they ended may be deleted again.
		account.blindSpots = append(account.blindSpots, &blindSpot{
			cause: "someone else resized", up: max(0, from-to), down: max(from-to, to-from), lapses: time.Now().Add(doubtLasts),
		})
	})
}

// blind enters a change that nodeweir will see in its next true read.
func (a *audit) blind(account *account, b blindSpot) {
	if a.staleSince.IsZero() {
		b.lapses = time.Now().Add(writeLasts)
	}
	account.blindSpots = append(account.blindSpots, &b)
}

func (a *audit) note(format string, args ...any) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.log(format, args...)
}

func (a *audit) log(format string, args ...any) {
	a.events = append(a.events, time.Now().Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
}

// history is the latest faults, requests and changes.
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
