package policy

import (
	"fmt"
	"time"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/times"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// unmetAfter spans many of the autoscaler's loops, any of which should have grown the pool.
const unmetAfter = 2 * time.Minute

// Minimum is a size that a pool should not be under, and the setting behind it.
type Minimum struct {
	Nodes int
	SetBy string
}

func (m Minimum) orHigher(other Minimum) Minimum {
	if other.Nodes > m.Nodes {
		return other
	}
	return m
}

// baseMinimum is the minimum that applies whether or not a node is being
// replaced. It may be above the pool's maximum.
func (s *poolState) baseMinimum() Minimum {
	return Minimum{s.pool.Min, "min"}.orHigher(s.scheduled).orHigher(s.headroom.minimum(s.pool.Settings.TargetUtilization))
}

// inForce is the minimum that the pool's settings and its reservation ask for. The autoscaler is
// given the higher of this and Config.Demand; see ScaleUpMinimum.
func (s *poolState) inForce() Minimum {
	m := s.baseMinimum()
	if r := s.reservation; r != nil {
		m = m.orHigher(Minimum{r.Size, r.Setting + " (replacing " + r.Node + ")"})
	}
	m.Nodes = min(m.Nodes, s.pool.Max)
	return m
}

func minimumOf(schedule config.Schedule) Minimum {
	return Minimum{schedule.Min, fmt.Sprintf("schedule %q", schedule.Cron)}
}

func scheduled(p *pool.Pool, now time.Time) Minimum {
	var m Minimum
	for _, schedule := range p.Settings.Schedules {
		if schedule.Min > m.Nodes && isOpen(schedule.Window, now) {
			m = minimumOf(schedule)
		}
	}
	return m
}

// Opening is when a schedule raises the minimum.
type Opening struct {
	Min int
	At  time.Time
}

func nextSchedule(p *pool.Pool, now time.Time) (next Opening) {
	for _, schedule := range p.Settings.Schedules {
		if at := nextOpening(schedule.Window, now); next.At.IsZero() || at.Before(next.At) {
			next = Opening{schedule.Min, at}
		}
	}
	return next
}

// minimumUntil is when the minimum in force will fall by itself: when the last schedule or stabilization
// window that keeps it up ends. It is zero if min, the present load or a reservation asks for as much.
func (s *poolState) minimumUntil(now time.Time) (until time.Time) {
	nodes := s.inForce().Nodes
	if nodes <= s.pool.Min || s.reservation != nil && s.reservation.Size >= nodes {
		return time.Time{}
	}
	for size, n := range s.headroom.needs {
		switch {
		case size < nodes || s.headroom.target != s.pool.Settings.TargetUtilization:
		case n.at.Equal(s.measuredAt):
			return time.Time{}
		default:
			until = times.Latest(until, n.at.Add(stabilizationWindow))
		}
	}
	for _, schedule := range s.pool.Settings.Schedules {
		if schedule.Min >= nodes {
			for open := range openings(schedule.Window, now, now) {
				until = times.Latest(until, open.end)
			}
		}
	}
	return until.UTC()
}

// trackUnmet records since when the pool has been below a raised minimum.
func (s *poolState) trackUnmet(now time.Time) {
	if s.inForce().Nodes <= max(s.pool.Target, s.pool.Min) {
		s.unmetSince = time.Time{}
	} else if s.unmetSince.IsZero() {
		s.unmetSince = now
	}
}

// unmet reports a raised minimum that the autoscaler has not reached in time, with the likely cause.
func (s *poolState) unmet(now time.Time) condition.Condition {
	if s.unmetSince.IsZero() || now.Sub(s.unmetSince) < unmetAfter {
		return condition.Condition{}
	}
	m := s.inForce()
	message := fmt.Sprintf("the minimum of %d, set by %s, is not being met", m.Nodes, m.SetBy)
	// The autoscaler backs off a pool for up to this long after a failed launch
	// (--max-node-group-backoff-duration).
	const maxNodeGroupBackoff = 30 * time.Minute
	if now.Sub(s.pool.FailedAt) < maxNodeGroupBackoff {
		return condition.New(condition.MinimumUnmet, message+": launches have failed", "find out from the cloud why, or give the pool other instance types")
	}
	return condition.New(condition.MinimumUnmet, message, "check that the autoscaler has --enforce-node-group-min-size, and room under its own limits")
}

// aboveMax warns of a minimum above the pool's maximum. It includes schedules that are not open now, so
// that they can be corrected in time.
func (s *poolState) aboveMax() condition.Condition {
	m := s.baseMinimum()
	for _, schedule := range s.pool.Settings.Schedules {
		m = m.orHigher(minimumOf(schedule))
	}
	if m.Nodes > s.pool.Max {
		return condition.New(condition.MinimumAboveMax, fmt.Sprintf("%s asks for %d nodes, but the pool's maximum is %d", m.SetBy, m.Nodes, s.pool.Max), "raise the maximum, or ask for less")
	}
	return condition.Condition{}
}
