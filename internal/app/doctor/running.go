package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/phrase"
)

// maxCallGap allows for a leader election and the autoscaler's slowest loop.
const maxCallGap = 5 * time.Minute

var errPreview = errors.New("pool flags were given, so no installed nodeweir was asked")

// componentsRunning checks that the autoscaler and nodeweir both run, and that the autoscaler calls nodeweir.
func componentsRunning(s *snapshot) ([]Finding, error) {
	var findings []Finding
	ca, err := s.autoscaler()
	if ca != nil && ca.runningReplicas == 0 {
		findings = append(findings, ca.notRunningFinding(impact{Blocks, "no pool grows or shrinks"}))
	}
	if errors.Is(err, errNoAutoscaler) {
		err = nil
	}
	for _, c := range s.nodeweirs {
		if c.runningReplicas == 0 && err == nil {
			findings = append(findings, c.notRunningFinding(impactOfNodeweirOutage(ca != nil && ca.provider() != externalProvider)))
		}
	}
	if len(findings) > 0 || s.status.Server == nil {
		return findings, cmp.Or(err, s.serverErr())
	}
	if finding := s.unresponsive(); finding != nil {
		finding.Object = s.serverName()
		findings = append(findings, *finding)
	}
	return findings, err
}

func impactOfNodeweirOutage(expanderOnly bool) impact {
	if expanderOnly {
		return impact{Wastes, "every scale-up goes ahead unguarded"}
	}
	return impact{Blocks, "the autoscaler has no provider, so no pool grows or shrinks"}
}

func (c *component) notRunningFinding(outage impact) Finding {
	name := "nodeweir"
	if c.isAutoscaler {
		name = "Cluster Autoscaler"
	}
	return Finding{
		Severity: outage.severity, Object: c.workload.String(), Problem: fmt.Sprintf("%s is not running: %s", name, c.notRunningReason), Effect: outage.effect,
		Fix: fmt.Sprintf("see its log, if it has one, and: kubectl -n %s describe pod %s", c.workload.namespace, c.workload.name),
	}
}

func (s *snapshot) unresponsive() *Finding {
	server := s.status.Server
	outage := impactOfNodeweirOutage(server.ExpanderOnly)
	sinceCall := s.status.Time.Sub(slices.MaxFunc([]time.Time{server.LastCall, server.Started}, time.Time.Compare))
	switch {
	case s.status.Stale(s.now):
		return &Finding{
			Severity: outage.severity, Problem: fmt.Sprintf("it last reported %s ago", phrase.Age(s.now.Sub(s.status.Time))),
			Effect: "if it has stopped, " + outage.effect, Fix: "see its pod and its log; if it was uninstalled, delete its ConfigMap nodeweir-status",
		}
	case !server.Ready:
		return &Finding{Severity: outage.severity, Problem: "it is not ready", Effect: outage.effect, Fix: "fix the other findings, and see its log"}
	case server.LastCall.IsZero() && s.pods.err == nil && len(s.autoscalers) == 0 && !server.ExpanderOnly:
		return &Finding{
			Severity: Blocks, Problem: "no Cluster Autoscaler runs in this cluster, and none has called from elsewhere",
			Effect: "no pool grows or shrinks", Fix: "run one with the flags that nodeweir serve --help lists",
		}
	// An expander is called only for a scale-up, so a long gap between calls is normal.
	case sinceCall > maxCallGap && !server.ExpanderOnly && (len(s.autoscalers) == 0 || s.autoscalers[0].provider() == externalProvider):
		return &Finding{
			Severity: Blocks, Problem: fmt.Sprintf("no autoscaler has called it for %s", phrase.Age(sinceCall)), Effect: "no pool grows or shrinks",
			Fix: "see the autoscaler's log, and check that its --cloud-config is the cloud-config.yaml in nodeweir's --tls-dir",
		}
	}
	return nil
}

func guardState(s *snapshot) ([]Finding, error) {
	if err := s.serverErr(); err != nil {
		return nil, err
	}
	var findings []Finding
	add := func(severity Severity, c condition.Condition) {
		findings = append(findings, s.findingOf(problem{c, classification{severity: severity, effect: "nodes that no pod needs can be bought"}}, s.serverName()))
	}
	guard := s.status.Server.Guard
	for _, warning := range guard.Warnings {
		add(Wastes, warning)
	}
	if guard.Stale != "" {
		add(Wastes, condition.Condition{Message: "the guard cannot see the cluster: " + guard.Stale, Fix: "restore nodeweir's access to the API server"})
	}
	if guard.Paused {
		add(Wastes, condition.Condition{Message: "it is paused", Fix: "run nodeweir resume"})
	}
	if config.Mode(guard.Mode) != config.Enforce {
		add(Warning, condition.Condition{Message: "the guard's mode is " + guard.Mode, Fix: "set guard.mode to enforce"})
	}
	return findings, nil
}

// serverErr returns why nothing is known of a running nodeweir, or nil.
func (s *snapshot) serverErr() error {
	if s.statusErr == nil && s.status.Server == nil {
		return errPreview
	}
	return s.statusErr
}

func (s *snapshot) serverName() string {
	if s.status.Server == nil {
		return "nodeweir"
	}
	return "nodeweir on " + s.status.Server.Replica
}
