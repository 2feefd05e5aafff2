package doctor

import (
	"cmp"
	"errors"
	"slices"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// errUnclassified marks a check as incomplete. Without reasons, a condition that
// blocks scaling looks the same as a harmless one.
var errUnclassified = errors.New("the installed nodeweir is an older release that gives no reasons for its faults and warnings, " +
	"so they may be worse than shown; upgrade it, or run doctor from that release")

// A problem is a condition with its classification.
type problem struct {
	condition.Condition
	classification
}

func classify(conditions condition.List, fallback classification) []problem {
	problems := make([]problem, len(conditions))
	for i, c := range conditions {
		problems[i] = problem{c, cmp.Or(byReason[c.Reason], fallback)}
	}
	return problems
}

// conditionCheck returns a check that reports the conditions classified under its name.
func conditionCheck(check string) func(*snapshot) ([]Finding, error) {
	return func(s *snapshot) ([]Finding, error) {
		var findings []Finding
		var poolsByProblem phrase.Grouping[problem]
		for _, pool := range s.status.Pools {
			for _, p := range problemsOf(pool) {
				if p.check == check {
					poolsByProblem.Add(p, pool.Name)
				}
			}
		}
		for p, pools := range poolsByProblem.All() {
			findings = append(findings, s.findingOf(p, phrase.Named("pool", pools)))
		}
		for _, p := range slices.Concat(classify(s.status.Faults, otherFault), classify(s.status.Warnings, otherWarning)) {
			// When a listing fails, each pool from that listing has the same fault, so it is already reported above.
			if p.check == check && !poolsByProblem.Has(p) {
				findings = append(findings, s.findingOf(p, s.serverName()))
			}
		}
		if hasUnclassified(s.status.Conditions) || slices.ContainsFunc(s.status.Pools, func(p status.Pool) bool { return hasUnclassified(p.Conditions) }) {
			return findings, errUnclassified
		}
		return findings, s.statusErr
	}
}

// hasUnclassified ignores a refusal, whose severity does not depend on its reason.
func hasUnclassified(c status.Conditions) bool {
	return c.Faults.Has(condition.Unclassified) || c.Warnings.Has(condition.Unclassified)
}

func problemsOf(pool status.Pool) []problem {
	problems := classify(pool.Faults, otherFault)
	if pool.Refused() {
		refusal := pool.Refusal
		refusal.Message = "it is refused: " + refusal.Message
		refusal.Fix = cmp.Or(refusal.Fix, "if this lasts, leave the group out of nodeweir's selection")
		return append(problems, problem{refusal, refused})
	}
	for i := range problems {
		switch fault := &problems[i]; {
		case pool.Template != nil, fault.Reason == condition.ListFailed, fault.Reason == condition.ListForbidden:
		case slices.ContainsFunc(pool.Instances, isRunning):
			// The autoscaler copies a real node in place of the missing template.
			fault.severity, fault.effect = Warning, "the pool has no template, so it could not grow from zero"
		default:
			fault.severity, fault.providerOnly = Blocks, true
			fault.effect = "the pool has neither a node nor a template, so the autoscaler never grows it"
		}
	}
	if cause := pool.LaunchError(); cause != "" && pool.Backoff == nil {
		problems = append(problems, problem{condition.Condition{
			Message: "launches fail: " + cause,
			Fix:     "resolve that error with the cloud, or add a pool of another instance type or zone for the same pods",
		}, launchesFail})
	}
	return append(problems, classify(pool.Warnings, otherWarning)...)
}

func isRunning(instance status.Instance) bool { return cloud.State(instance.State) == cloud.Running }

func (s *snapshot) findingOf(p problem, object string) Finding {
	if p.providerOnly && p.severity == Blocks && s.status.Server != nil && s.status.Server.ExpanderOnly {
		p.severity, p.effect = Wastes, "the guard cannot count upcoming nodes, so some may be bought twice"
	}
	return Finding{Severity: p.severity, Object: object, Reason: p.Reason, Problem: p.Message, Effect: p.effect, Fix: cmp.Or(p.Fix, defaultFix)}
}
