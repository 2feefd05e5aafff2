// Package doctor finds what will block scaling or waste nodes in a cluster, and
// says how to fix it. It changes nothing.
//
// It reads the cluster once, into a snapshot. Each check is a function of that
// snapshot, so one that lacks its input is skipped while the others run.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"

	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/status"
)

// Config is what Examine needs.
type Config struct {
	Client kubernetes.Interface
	// Status is nodeweir's, unless StatusErr says why there is none.
	Status    status.Status
	StatusErr error
	Now       time.Time
}

// A check returns its findings, and an error if it lacked some of its input.
type check struct {
	name string
	run  func(*snapshot) ([]Finding, error)
}

// checks lists causes before their effects. Findings of equal severity keep this order.
var checks = []check{
	{"kubernetes-rights", kubernetesPermissions},
	{cloudRightsCheck, conditionCheck(cloudRightsCheck)},
	{"second-autoscaler", secondAutoscaler},
	{"autoscaler-flags", autoscalerFlags},
	{"autoscaler-version", autoscalerVersion},
	{"autoscaler-csi", csiAwareness},
	{"running", componentsRunning},
	{"guard", guardState},
	{poolsCheck, conditionCheck(poolsCheck)},
	{"unmatched-nodes", unmatchedNodes},
	{"stuck-taints", stuckTaints},
	{"template-drift", templateDrift},
	{"immediate-binding", immediateBinding},
	{"zonal-volumes", zonalVolumes},
	{pinnedCheck, pinnedNodes},
	{"oversized-nodes", oversizedNodes},
	{rebalanceCheck, conditionCheck(rebalanceCheck)},
	{"hpa-requests", eachHPA(missingRequests)},
	{"hpa-overlap", eachHPA(overlappingSelector)},
	{"hpa-finished-pods", eachHPA(finishedPods)},
	{"hpa-replicas-owner", eachHPA(contestedReplicas)},
	{"hpa-unready-pods", eachHPA(unjustifiedReplicas)},
	{"hpa-inactive", eachHPA(inactiveHPA)},
	{"hpa-rounding", eachHPA(keptByRounding)},
}

// Examine runs every check. It fails only if the cluster cannot be reached, or
// if no check has the input that it needs.
func Examine(ctx context.Context, config Config) (Report, error) {
	s, err := takeSnapshot(ctx, config)
	if err != nil {
		return Report{}, err
	}
	report := s.report()
	if len(report.Findings) == 0 && len(report.Skipped) == len(checks) {
		return Report{}, fmt.Errorf("no check could run: %s", cmp.Or(s.describeForbidden(), report.Skipped[0].Reason))
	}
	return report, nil
}

// describeForbidden names the resources that the API server forbade, if any.
func (s *snapshot) describeForbidden() string {
	var resources []string
	for _, err := range []error{
		s.nodes.err, s.pods.err, s.deployments.err, s.statefulSets.err, s.hpas.err, s.budgetsErr,
		s.volumes.err, s.storageClasses.err, s.csiDrivers.err, s.csiNodes.err, s.statusErr,
	} {
		if denial, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsForbidden(err) && denial.ErrStatus.Details != nil {
			resources = append(resources, denial.ErrStatus.Details.Kind)
		}
	}
	if len(resources) == 0 {
		return ""
	}
	return "you lack the right to list " + phrase.All(resources) + "; ask for it, or run nodeweir savings, which needs only nodes and pods"
}

func (s *snapshot) report() Report {
	report := Report{Findings: []Finding{}, Skipped: []Skipped{}}
	for _, c := range checks {
		findings, err := c.run(s)
		if err != nil {
			report.Skipped = append(report.Skipped, Skipped{Check: c.name, Reason: err.Error()})
		}
		slices.SortStableFunc(findings, func(a, b Finding) int { return cmp.Compare(a.Object, b.Object) })
		for _, finding := range findings {
			finding.Check = c.name
			report.Findings = append(report.Findings, finding)
		}
	}
	slices.SortStableFunc(report.Findings, worstFirst)
	return report
}
