package doctor

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/nodeweir/nodeweir/internal/phrase"
)

const (
	// defaultTolerance is kube-controller-manager's. No API shows whether it was changed.
	defaultTolerance = 0.1
	// maxStartupTime is how long a pod may be unready as part of a rollout or a scale-up.
	maxStartupTime = 5 * time.Minute

	ambiguousSelector = "AmbiguousSelector"
)

func missingRequests(h *hpa) *Finding {
	for _, m := range h.metrics {
		if m.request == nil {
			continue
		}
		if lack := h.selected.describeMissing(*m.request); lack != "" {
			return &Finding{
				Severity: Wastes, Problem: fmt.Sprintf("its target for %s is a share of the pods' requests, but %s", m.name, lack),
				Effect: fmt.Sprintf("one such pod fails the metric, and the HPA never shrinks from %s while one fails", phrase.Count(h.target.replicas, "replica")),
				Fix:    "give the container a request; or use a ContainerResource metric to leave a sidecar out, or an AverageValue target",
			}
		}
	}
	return nil
}

func overlappingSelector(h *hpa) *Finding {
	count := len(h.selected.live) - len(h.ownPods)
	if count == 0 {
		return nil
	}
	effect := "it counts them as its target's, and multiplies its ratio by too many pods: it can grow while under its target"
	if failure := h.failure(); failure != nil && failure.Reason == ambiguousSelector {
		effect = "another HPA selects the same pods, so both have stopped scaling"
	} else if !slices.ContainsFunc(h.metrics, func(m metric) bool { return m.multipliedBy != allReplicas }) {
		return nil
	}
	var workloads, pods []string
	for _, workload := range h.selected.workloads {
		if len(workloads) == phrase.MaxNamed {
			break
		}
		if !h.selected.belongs(workload, h.target.ref) {
			workloads, pods = append(workloads, workload.kind+" "+workload.name), append(pods, firstNames(h.selected.byWorkload[workload])...)
		}
	}
	return &Finding{
		Severity: Wastes,
		Problem: fmt.Sprintf("the selector %s of %s also matches %s of %s: %s",
			h.target.selector, h.target.ref, phrase.Count(count, "pod"), phrase.All(workloads), phrase.Some(pods, count)),
		Effect: effect,
		Fix:    "change the other pods' labels, or recreate the target with a label of its own in its selector",
	}
}

func finishedPods(h *hpa) *Finding {
	finished := h.selected.succeeded
	if len(finished) == 0 || !slices.ContainsFunc(h.metrics, func(m metric) bool { return m.perPod }) {
		return nil
	}
	return &Finding{
		Severity: Wastes,
		Problem: fmt.Sprintf("the selector %s of %s also matches %s: %s",
			h.target.selector, h.target.ref, phrase.Count(len(finished), "finished pod"), phrase.Some(firstNames(finished), len(finished))),
		Effect: "they have no metrics, so it takes them for fully busy when it would shrink, and for idle when it would grow",
		Fix: fmt.Sprintf("give a Job's pods other labels, or the Job a ttlSecondsAfterFinished; for now: kubectl -n %s delete pods -l %s --field-selector status.phase=Succeeded",
			h.Namespace, phrase.ShellWord(h.target.selector.String())),
	}
}

func firstNames(pods []*pod) []string {
	var names []string
	for _, p := range pods[:min(len(pods), phrase.MaxNamed)] {
		names = append(names, p.Name)
	}
	return names
}

func contestedReplicas(h *hpa) *Finding {
	setters := h.otherReplicaManagers()
	if len(setters) == 0 {
		return nil
	}
	return &Finding{
		Severity: Wastes,
		Problem:  fmt.Sprintf("spec.replicas of %s is also set by field manager %s", h.target.ref, phrase.List(setters)),
		Effect:   "each sync puts that count back: pods come and go, and nodes are bought for them and kept",
		Fix: "take replicas out of the manifest or script, and have a GitOps tool ignore the field; " +
			"beware that the first apply without it can reset the count to 1",
	}
}

// unjustifiedReplicas finds an HPA that keeps more replicas than its ready pods
// need. It ignores a recent rollout, unless most of the replicas are unready.
func unjustifiedReplicas(h *hpa) *Finding {
	justified := h.justifiedReplicas()
	if justified >= h.target.replicas || !h.fullyMeasured() {
		return nil
	}
	unready := slices.DeleteFunc(slices.Clone(h.ownPods), func(p *pod) bool { return p.ready })
	lasting := slices.ContainsFunc(unready, func(p *pod) bool { return h.now.Sub(p.CreationTimestamp.Time) > maxStartupTime })
	if !lasting && 2*len(unready) <= len(h.ownPods) {
		return nil
	}
	states := make([]string, len(h.metrics))
	for i, m := range h.metrics {
		states[i] = m.String()
	}
	return &Finding{
		Severity: Wastes,
		Problem: fmt.Sprintf("it keeps %s, %d of them pending or unready, but the ready pods justify %d: %s",
			phrase.Count(h.target.replicas, "replica"), len(unready), justified, strings.Join(states, "; ")),
		Effect: "it does not shrink while the ready pods are over its target, and nodes are bought for replicas that the load does not need",
		Fix: fmt.Sprintf("find out why with nodeweir explain -n %s %s; a behavior.scaleUp policy keeps replicas from outrunning their start",
			h.Namespace, unready[0].Name),
	}
}

// inactiveHPA reports a failure of the HPA controller that no other check explains.
func inactiveHPA(h *hpa) *Finding {
	failure := h.failure()
	if failure == nil || h.target.replicas <= h.minReplicas() || missingRequests(h) != nil || failure.Reason == ambiguousSelector && overlappingSelector(h) != nil {
		return nil
	}
	return &Finding{
		Severity: Wastes, Problem: fmt.Sprintf("it reports %s: %s", failure.Reason, failure.Message),
		Effect: fmt.Sprintf("it stays at %s, whatever the load", phrase.Count(h.target.replicas, "replica")),
		Fix:    fmt.Sprintf("correct what the HPA reports; for details run: kubectl -n %s describe hpa %s", h.Namespace, h.Name),
	}
}

// keptByRounding finds an HPA whose metrics are under their targets by more than the tolerance,
// but that does not shrink, because the desired replicas round up to the current count.
func keptByRounding(h *hpa) *Finding {
	replicas, tolerance := h.target.replicas, h.downTolerance()
	// With other pods in the count, the thresholds would be wrong.
	onlyOwnPods := len(h.ownPods) == int(replicas) && len(h.selected.live) == len(h.ownPods) && len(h.selected.succeeded) == 0
	if !onlyOwnPods || !h.fullyMeasured() || replicas <= max(h.minReplicas(), 1) || h.scaleDownDisabled() {
		return nil
	}
	var states, conditions, fixes []string
	for _, m := range h.metrics {
		if m.ratio() >= 1-tolerance || h.measuredPods(m) != replicas {
			return nil
		}
		if m.shrinks(replicas, tolerance) {
			continue
		}
		current, target := m.thresholds(replicas, tolerance)
		states = append(states, m.String())
		conditions = append(conditions, fmt.Sprintf("%s is %s or less, or the target is %s or more", m.name, m.formatValue(current, math.Floor), m.formatValue(target, math.Ceil)))
		fixes = append(fixes, fmt.Sprintf("raise the target for %s to %s", m.name, m.formatValue(target, math.Ceil)))
	}
	if len(states) == 0 {
		return nil
	}
	return &Finding{
		Severity: Warning, Problem: fmt.Sprintf("%s, which rounds up to the %d replicas that it has", strings.Join(states, "; "), replicas),
		Effect:         "it cannot shrink until " + strings.Join(conditions, "; and "),
		Fix:            strings.Join(fixes, " and ") + ", if the pods can run at that load; or use more and smaller replicas",
		ExcessReplicas: h.excess(1),
	}
}

// failure is the condition by which the controller says that it cannot scale, or nil.
func (h *hpa) failure() *autoscalingv2.HorizontalPodAutoscalerCondition {
	for i, c := range h.Status.Conditions {
		if c.Status == corev1.ConditionFalse && (c.Type == autoscalingv2.ScalingActive || c.Type == autoscalingv2.AbleToScale) && c.Reason != "ScalingDisabled" {
			return &h.Status.Conditions[i]
		}
	}
	return nil
}

func (h *hpa) fullyMeasured() bool {
	return len(h.metrics) > 0 && h.failure() == nil && !slices.ContainsFunc(h.metrics, func(m metric) bool { return !m.known })
}

func (h *hpa) scaleDownRules() autoscalingv2.HPAScalingRules {
	if h.Spec.Behavior == nil {
		return autoscalingv2.HPAScalingRules{}
	}
	return ptr.Deref(h.Spec.Behavior.ScaleDown, autoscalingv2.HPAScalingRules{})
}

func (h *hpa) scaleDownDisabled() bool {
	return ptr.Deref(h.scaleDownRules().SelectPolicy, "") == autoscalingv2.DisabledPolicySelect
}

func (h *hpa) downTolerance() float64 {
	if tolerance := h.scaleDownRules().Tolerance; tolerance != nil {
		return tolerance.AsApproximateFloat64()
	}
	return defaultTolerance
}
