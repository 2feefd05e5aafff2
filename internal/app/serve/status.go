package serve

import (
	"slices"

	"github.com/nodeweir/nodeweir/internal/app/report"
	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/policy"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// status describes this replica.
func (s *server) status() status.Status {
	current := report.DescribePools(s.pools.Snapshot(), s.templates)
	current.Server = &status.Server{
		Version: s.Version, Replica: s.replica, Started: s.started,
		Ready: s.ready.Load(), ExpanderOnly: s.ExpanderOnly, LastCall: *s.lastCall.Load(),
		Guard: report.DescribeGuard(s.guard.Report()), AutoscalerOptions: autoscalerOptions(s.pod.Load()),
	}
	s.describePolicy(&current)
	s.describeDemand(&current)
	s.describeBackoffs(&current)
	current.Saved = s.saved.Total()
	current.Faults = append(current.Faults, s.tasks.faults()...)
	if err := s.templates.SaveError(); err != nil {
		current.Warnings = append(current.Warnings, condition.New(condition.TemplatesNotSaved,
			"learned templates will be lost at a restart: "+err.Error(), checkConfigMap(state.TemplatesName)))
	}
	if wanted := accelerators(s.reloader.current().Clouds)[0].Label; wanted != s.gpuLabel && !s.ExpanderOnly {
		current.Warnings = append(current.Warnings, condition.New(condition.RestartNeeded,
			"the first entry of clouds now names another cloud", "restart nodeweir and the autoscaler, to make the GPU label "+wanted))
	}
	return current
}

func (s *server) describePolicy(current *status.Status) {
	forEachPoolWithPolicy(current, s.pools.Snapshot(), func(described *status.Pool, p *pool.Pool) {
		if s.ExpanderOnly {
			described.Warnings = append(described.Warnings, condition.New(condition.PolicyIgnored,
				"its policy has no effect under --expander-only", "remove the policy, or make nodeweir the autoscaler's provider"))
		} else {
			report.AddPolicy(described, s.policy.Report(p), s.disruption.Report(p))
		}
	})
	if !s.ExpanderOnly && anyPoolConsolidates(s.pools.Snapshot()) {
		report.AddConsolidation(current, s.disruption.Consolidation())
	}
	if err := s.disruption.Fault(); err != nil {
		current.Faults = append(current.Faults, condition.New(condition.RotationFailed,
			"nodes cannot be replaced: "+err.Error(), "if this lasts, run nodeweir doctor to check nodeweir's access to the API server"))
	}
}

func anyPoolConsolidates(snapshot *pool.Snapshot) bool {
	return slices.ContainsFunc(snapshot.Pools(), func(p *pool.Pool) bool { return p.Settings.ConsolidateAfter > 0 })
}

func forEachPoolWithPolicy(s *status.Status, snapshot *pool.Snapshot, do func(*status.Pool, *pool.Pool)) {
	for i := range s.Pools {
		if p, found := snapshot.Get(s.Pools[i].ID); found && policy.Applies(p) {
			do(&s.Pools[i], p)
		}
	}
}
