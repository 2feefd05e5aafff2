package doctor

import (
	"fmt"
	"slices"

	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// A complaint is one message, and what it means.
type complaint struct {
	symptom
	message string
}

func complaints(messages []string, symptoms []symptom) []complaint {
	all := make([]complaint, len(messages))
	for i, message := range messages {
		all[i] = complaint{symptoms[slices.IndexFunc(symptoms, func(s symptom) bool { return s.form.MatchString(message) })], message}
	}
	return all
}

// reported is the check that makes findings of its share of the status's messages.
func reported(check string) func(*survey) ([]Finding, error) {
	return func(s *survey) ([]Finding, error) {
		var findings []Finding
		var byComplaint phrase.Grouping[complaint]
		for _, pool := range s.status.Pools {
			for _, c := range complaintsOf(pool) {
				if c.check == check && c.process != "" {
					findings = append(findings, s.findingOf(c.withCommand(pool.Name), "pool "+pool.Name))
				} else if c.check == check {
					byComplaint.Add(c, pool.Name)
				}
			}
		}
		for c, pools := range byComplaint.All() {
			findings = append(findings, s.findingOf(c, phrase.Named("pool", pools)))
		}
		for _, c := range slices.Concat(complaints(s.status.Faults, faultSymptoms), complaints(s.status.Warnings, warningSymptoms)) {
			// A listing that fails is also a fault of each pool that it used to hold.
			if c.check == check && !byComplaint.Has(c) {
				findings = append(findings, s.findingOf(c, s.serverName()))
			}
		}
		return findings, s.statusErr
	}
}

func complaintsOf(pool status.Pool) []complaint {
	faults := complaints(pool.Faults, faultSymptoms)
	if pool.Refusal != "" {
		return append(faults, complaint{refused, "it is refused: " + pool.Refusal})
	}
	for i, fault := range faults {
		switch {
		case pool.Template != nil || failedListing.MatchString(fault.message):
		case slices.ContainsFunc(pool.Instances, func(i status.Instance) bool { return i.State == cloud.Running }):
			// Only its machine is unknown, and the autoscaler copies a real node instead.
			faults[i].severity, faults[i].effect = Warning, "the pool has no template, so it could not grow from zero"
		default:
			faults[i].severity, faults[i].providers = Blocks, true
			faults[i].effect = "the pool has neither a node nor a template, so the autoscaler never grows it"
		}
	}
	if cause := pool.LaunchError(); cause != "" {
		faults = append(faults, complaint{launchesFail, "launches fail: " + cause})
	}
	return append(faults, complaints(pool.Warnings, warningSymptoms)...)
}

func (c complaint) withCommand(group string) complaint {
	c.fix = fmt.Sprintf("aws autoscaling %s-processes --scaling-processes %s --auto-scaling-group-name=%s", c.fix, c.process, phrase.ShellWord(group))
	return c
}

func (s *survey) findingOf(c complaint, object string) Finding {
	if c.providers && c.severity == Blocks && s.status.Server != nil && s.status.Server.ExpanderOnly {
		c.severity, c.effect = Wastes, "the guard cannot count on nodes that are on their way, so some may be bought twice"
	}
	return Finding{Severity: c.severity, Object: object, Problem: c.message, Effect: c.effect, Fix: c.fix}
}
