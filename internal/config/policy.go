package config

import (
	"cmp"
	"time"

	"github.com/robfig/cron/v3"
)

// Policy controls a pool's size and its removals beyond its bounds. The zero value of each
// field turns that part off.
type Policy struct {
	// TargetUtilization is the share of the room left after DaemonSets that
	// workload requests should stay under. It is above 0 and at most 1.
	TargetUtilization float64
	Schedules         []Schedule
	MaxNodeAge        time.Duration
	// ConsolidateAfter is how long a move to cheaper nodes must have been worthwhile.
	ConsolidateAfter time.Duration
	Removals         Removals
}

// Disrupts reports whether nodeweir itself may drain and remove the pool's nodes.
func (p Policy) Disrupts() bool { return p.MaxNodeAge > 0 || p.ConsolidateAfter > 0 }

// IsSet reports whether any part of the policy is on.
func (p Policy) IsSet() bool {
	return p.TargetUtilization > 0 || len(p.Schedules) > 0 || p.Disrupts() || p.Removals.MinInterval > 0 || len(p.Removals.Windows) > 0
}

// Schedule raises a pool's minimum while its window is open.
type Schedule struct {
	Window
	Min int
}

// Removals limits how often and when a pool's nodes are removed.
type Removals struct {
	MinInterval time.Duration
	// Windows are the times when a removal may start. None means at any time.
	Windows []Window
}

// Window is a recurring span of time.
type Window struct {
	// Cron is the start as it was written, for messages.
	Cron string
	// Start carries the window's time zone as its Location, UTC by default.
	Start    *cron.SpecSchedule
	Duration time.Duration
}

// policyOff marks the settings that a rule turns off again. A zero value alone would look
// like a setting that the rule leaves unchanged.
type policyOff struct {
	targetUtilization, maxNodeAge, consolidateAfter, minInterval bool
}

func (p Policy) over(base Policy, off policyOff) Policy {
	return Policy{
		TargetUtilization: zeroIf(off.targetUtilization, cmp.Or(p.TargetUtilization, base.TargetUtilization)),
		Schedules:         listOver(p.Schedules, base.Schedules),
		MaxNodeAge:        zeroIf(off.maxNodeAge, cmp.Or(p.MaxNodeAge, base.MaxNodeAge)),
		ConsolidateAfter:  zeroIf(off.consolidateAfter, cmp.Or(p.ConsolidateAfter, base.ConsolidateAfter)),
		Removals: Removals{
			MinInterval: zeroIf(off.minInterval, cmp.Or(p.Removals.MinInterval, base.Removals.MinInterval)),
			Windows:     listOver(p.Removals.Windows, base.Removals.Windows),
		},
	}
}

func zeroIf[T float64 | time.Duration](off bool, value T) T {
	if off {
		return 0
	}
	return value
}

// listOver lets a list that was written, even an empty one, replace the base.
func listOver[T Schedule | Window](list, base []T) []T {
	if list == nil {
		return base
	}
	return list
}
