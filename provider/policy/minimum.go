package policy

import (
	"fmt"
	"time"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// unmetAfter is many of the autoscaler's loops, any one of which would have grown the pool.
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

// standing is the minimum that holds whether or not a node is being replaced.
// It may be above the pool's maximum.
func (s *poolState) standing() Minimum {
	return Minimum{s.pool.Min, "min"}.orHigher(s.scheduled).orHigher(s.headroom.minimum(s.pool.Settings.TargetUtilization))
}

// inForce is the minimum that the autoscaler is told.
func (s *poolState) inForce() Minimum {
	m := s.standing()
	if s.claim != nil {
		m = m.orHigher(Minimum{s.claim.size, "maxNodeAge (replacing " + s.claim.node + ")"})
	}
	m.Nodes = min(m.Nodes, s.pool.Max)
	return m
}

func scheduled(p *pool.Pool, now time.Time) Minimum {
	var m Minimum
	for _, schedule := range p.Settings.Schedules {
		if schedule.Min > m.Nodes && isOpen(schedule.Window, now) {
			m = Minimum{schedule.Min, fmt.Sprintf("schedule %q", schedule.Cron)}
		}
	}
	return m
}

// noteShortfall keeps the time since which a raised minimum has not been met.
func (s *poolState) noteShortfall(now time.Time) {
	if s.inForce().Nodes <= max(s.pool.Target, s.pool.Min) {
		s.shortSince = time.Time{}
	} else if s.shortSince.IsZero() {
		s.shortSince = now
	}
}

// unmet says why a raised minimum may be going unmet, or is empty.
func (s *poolState) unmet(now time.Time) condition.Condition {
	if s.shortSince.IsZero() || now.Sub(s.shortSince) < unmetAfter {
		return condition.Condition{}
	}
	m := s.inForce()
	message := fmt.Sprintf("the minimum of %d, set by %s, is not being met", m.Nodes, m.SetBy)
	// The autoscaler avoids a pool for up to this long after a failed launch.
	const longestBackoff = 30 * time.Minute
	if now.Sub(s.pool.FailedAt) < longestBackoff {
		return condition.New(condition.MinimumUnmet, message+": launches have failed", "find out from the cloud why, or give the pool other instance types")
	}
	return condition.New(condition.MinimumUnmet, message, "check that the autoscaler has --enforce-node-group-min-size, and room under its own limits")
}

func (s *poolState) capped() condition.Condition {
	if m := s.standing(); m.Nodes > s.pool.Max {
		return condition.New(condition.MinimumAboveMax, fmt.Sprintf("%s asks for %d nodes, but the pool's maximum is %d", m.SetBy, m.Nodes, s.pool.Max), "raise the maximum, or ask for less")
	}
	return condition.Condition{}
}
