package serve

import (
	"slices"

	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/policy"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// status is what this replica knows.
func (s *server) status() status.Status {
	current := status.Describe(s.pools.Snapshot(), s.templates)
	current.Server = &status.Server{
		Version: s.Version, Replica: s.replica, Started: s.started,
		Ready: s.ready.Load(), ExpanderOnly: s.ExpanderOnly, LastCall: *s.lastCall.Load(),
		Guard: status.DescribeGuard(s.guard.Report()),
	}
	s.describePolicy(&current)
	current.Faults = append(current.Faults, s.chores.failures()...)
	if err := s.templates.SaveError(); err != nil {
		current.Warnings = append(current.Warnings, "learned templates will be lost at a restart: "+err.Error())
	}
	if wanted := accelerators(s.reloader.current().Clouds)[0].Label; wanted != s.gpuLabel && !s.ExpanderOnly {
		current.Warnings = append(current.Warnings, "the first entry of clouds has changed cloud: restart nodeweir and the autoscaler, to make the GPU label "+wanted)
	}
	return current
}

func (s *server) describePolicy(current *status.Status) {
	forEachPolicy(current, s.pools.Snapshot(), func(described *status.Pool, p *pool.Pool) {
		if s.ExpanderOnly {
			described.Warnings = append(described.Warnings, "its policy has no effect under --expander-only")
		} else {
			described.SetPolicy(s.policy.Report(p), s.rotator.Report(p))
		}
	})
	if err := s.rotator.Fault(); err != nil {
		current.Faults = append(current.Faults, "rotation: "+err.Error())
	}
}

func forEachPolicy(s *status.Status, snapshot *pool.Snapshot, do func(*status.Pool, *pool.Pool)) {
	for i := range s.Pools {
		if p, found := snapshot.Get(s.Pools[i].ID); found && policy.Applies(p) {
			described := &s.Pools[i]
			described.Warnings = slices.Clip(described.Warnings) // They are the snapshot's.
			do(described, p)
		}
	}
}
