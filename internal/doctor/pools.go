package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// The checks that weigh what nodeweir has itself noticed.
const (
	cloudRightsCheck = "cloud-rights"
	poolsCheck       = "pools"
	rebalanceCheck   = "az-rebalance"
)

// A symptom is a kind of message in nodeweir's status, known by a phrase in it.
type symptom struct {
	phrase      string
	check       string
	severity    Severity
	effect, fix string
	// process, if set, makes the fix a command that switches an AWS scaling process.
	process string
	// providers marks trouble that holds scaling up only if nodeweir is the provider.
	providers bool
}

const grantCloudRight = "grant that to nodeweir's cloud identity; deploy/iam has complete policies"

// The first symptom that matches applies, and the last of each list matches anything.
var (
	faultSymptoms = []symptom{
		{phrase: cloud.ErrForbidden.Error(), check: cloudRightsCheck, severity: Blocks, providers: true,
			effect: "what nodeweir cannot read, it cannot scale", fix: grantCloudRight},
		{phrase: "listing ", check: poolsCheck, severity: Blocks, providers: true,
			effect: "what nodeweir cannot read, it cannot scale", fix: "if this lasts, check nodeweir's cloud credentials, region and network"},
		{check: poolsCheck, severity: Warning,
			effect: "nodeweir works from what it last knew", fix: "mend the cause given; nodeweir keeps trying"},
	}
	warningSymptoms = []symptom{
		{phrase: "is not permitted, so", check: cloudRightsCheck, severity: Warning,
			effect: "pools scale, but on poorer knowledge", fix: grantCloudRight},
		{phrase: cloud.ErrForbidden.Error(), check: cloudRightsCheck, severity: Blocks,
			effect: "the pool cannot grow", fix: grantCloudRight},
		{phrase: "the last increase failed", check: poolsCheck, severity: Blocks,
			effect: "the autoscaler leaves the pool alone for 5 to 30 minutes after each failure", fix: "mend the cause given; this clears with the next increase that works"},
		{phrase: "is not being met", check: poolsCheck, severity: Blocks,
			effect: "the pool has fewer nodes than its policy asks for", fix: "mend the cause given"},
		{phrase: "Launch process is suspended", check: poolsCheck, severity: Blocks,
			effect: "the nodes that are ordered never come", fix: "resume", process: "Launch"},
		{phrase: "Terminate process is suspended", check: poolsCheck, severity: Wastes,
			effect: "drained nodes may keep running", fix: "resume", process: "Terminate"},
		{phrase: "AZRebalance", check: rebalanceCheck, severity: Wastes,
			effect: "pods are killed without a drain, and nodes are launched that no pod asked for", fix: "suspend", process: "AZRebalance"},
		{check: poolsCheck, severity: Warning,
			effect: "scaling may not go as intended", fix: "mend the group or nodeweir's config as the message says"},
	}

	refused = symptom{check: poolsCheck, severity: Blocks, providers: true,
		effect: "the autoscaler is not told of the pool, which neither grows nor shrinks", fix: "mend the cause given, or leave the group out of nodeweir's selection"}
	launchesFail = symptom{check: poolsCheck, severity: Blocks,
		effect: "the pool does not grow, and pods that fit no other stay pending", fix: "mend the cause given, or add a pool of another type or zone for the same pods"}
	noPools = symptom{check: poolsCheck, severity: Blocks, providers: true,
		effect: "nothing can be scaled", fix: "check the region, tags, names and prefixes that nodeweir selects by"}
)

// A complaint is one message, and what it means.
type complaint struct {
	symptom
	message string
}

func complaints(messages []string, symptoms []symptom) []complaint {
	all := make([]complaint, len(messages))
	for i, message := range messages {
		all[i] = complaint{symptoms[slices.IndexFunc(symptoms, func(s symptom) bool { return strings.Contains(message, s.phrase) })], message}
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
		for _, c := range s.generalComplaints() {
			// A listing that fails is also a fault of each pool that it used to hold.
			if c.check == check && !byComplaint.Has(c) {
				findings = append(findings, s.findingOf(c, s.serverName()))
			}
		}
		return findings, s.statusErr
	}
}

func (s *survey) generalComplaints() []complaint {
	all := slices.Concat(complaints(s.status.Faults, faultSymptoms), complaints(s.status.Warnings, warningSymptoms))
	starting := s.status.Server != nil && !s.status.Server.Ready
	if s.statusErr == nil && len(s.status.Pools)+len(s.status.Faults) == 0 && !starting {
		all = append(all, complaint{noPools, "no group is selected"})
	}
	return all
}

func complaintsOf(pool status.Pool) []complaint {
	faults := complaints(pool.Faults, faultSymptoms)
	if pool.Refusal != "" {
		return append(faults, complaint{refused, "it is refused: " + pool.Refusal})
	}
	for i, fault := range faults {
		switch {
		case pool.Template != nil || strings.Contains(fault.message, "listing "):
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
