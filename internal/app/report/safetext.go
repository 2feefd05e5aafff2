package report

import (
	"slices"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/status"
)

// withSafeMessages returns a copy of s with its messages escaped and shortened,
// so that no one message can fill the ConfigMap. Names and IDs stay exact,
// because commands match by them and escape what they print. s must have a Server.
func withSafeMessages(s status.Status) status.Status {
	server := *s.Server
	server.Guard.Stale, server.Guard.Conditions = phrase.Safe(server.Guard.Stale), safeConditions(server.Guard.Conditions)
	s.Server, s.Conditions, s.Pools = &server, safeConditions(s.Conditions), slices.Clone(s.Pools)
	s.Consolidation = safeConsolidation(s.Consolidation)
	for i := range s.Pools {
		p := &s.Pools[i]
		p.Conditions, p.Instances = safeConditions(p.Conditions), slices.Clone(p.Instances)
		for j := range p.Instances {
			p.Instances[j].LaunchError = phrase.Safe(p.Instances[j].LaunchError)
		}
	}
	return s
}

func safeConditions(c status.Conditions) status.Conditions {
	safe := status.Conditions{Refusal: safeCondition(c.Refusal)}
	for _, fault := range c.Faults {
		safe.Faults = append(safe.Faults, safeCondition(fault))
	}
	for _, warning := range c.Warnings {
		safe.Warnings = append(safe.Warnings, safeCondition(warning))
	}
	return safe
}

func safeCondition(c condition.Condition) condition.Condition {
	return condition.New(c.Reason, phrase.Safe(c.Message), phrase.Safe(c.Fix))
}
