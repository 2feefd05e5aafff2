package sim

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// Effect is what a fault does to a call. Each simulator words it as its cloud does.
type Effect string

// The effects of a fault.
const (
	// Proceed serves the call as usual.
	Proceed Effect = ""
	// Throttle, Forbid and Fail reject the call: for its rate, for a missing permission, and with a 5xx.
	Throttle Effect = "throttle"
	Forbid   Effect = "forbid"
	Fail     Effect = "fail"
	// LoseReply applies the call and then drops the connection.
	LoseReply Effect = "lose reply"
)

// Call is one request to a simulated API.
type Call struct {
	// Operation is the API's own name for it.
	Operation string
	// Write marks a call that adds or removes instances.
	Write bool
}

// Fault interferes with calls.
type Fault struct {
	// Match picks the calls; nil picks all.
	Match func(Call) bool
	// Times is how many calls to affect; zero means all until it is removed.
	Times int
	// Before runs first, which places an event between a client's read and its write.
	Before func()
	Delay  time.Duration
	Effect Effect
}

// Writes matches the calls that add or remove instances.
func Writes(call Call) bool { return call.Write }

// Reads matches all other calls.
func Reads(call Call) bool { return !call.Write }

// Operation matches the calls with one of the names.
func Operation(names ...string) func(Call) bool {
	return func(call Call) bool { return slices.Contains(names, call.Operation) }
}

// Faults counts a simulator's calls and applies the injected faults to them. The zero value is ready.
type Faults struct {
	mu     sync.Mutex
	active []*Fault
	calls  map[Call]int
}

// Inject adds a fault. Of those that match a call, the oldest applies.
func (f *Faults) Inject(fault Fault) (remove func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.active = append(f.active, &fault)
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.remove(&fault)
	}
}

// Intercept is called by a simulator before it serves a call.
func (f *Faults) Intercept(call Call) Effect {
	fault := f.take(call)
	if fault.Before != nil {
		fault.Before()
	}
	time.Sleep(fault.Delay)
	return fault.Effect
}

// Calls counts the calls so far that match; nil matches all.
func (f *Faults) Calls(match func(Call) bool) int {
	f.mu.Lock()
	calls := maps.Clone(f.calls)
	f.mu.Unlock()
	total := 0
	for call, count := range calls {
		if match == nil || match(call) {
			total += count
		}
	}
	return total
}

func (f *Faults) take(call Call) Fault {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.calls == nil {
		f.calls = map[Call]int{}
	}
	f.calls[call]++
	for _, fault := range f.active {
		if fault.Match != nil && !fault.Match(call) {
			continue
		}
		if fault.Times--; fault.Times == 0 {
			f.remove(fault)
		}
		return *fault
	}
	return Fault{}
}

func (f *Faults) remove(fault *Fault) {
	f.active = slices.DeleteFunc(f.active, func(active *Fault) bool { return active == fault })
}
