package explain

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/app/nodecost"
	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/plan"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/disruption"
)

// Cause is one thing that keeps a node.
type Cause struct {
	Reason CauseReason `json:"reason"`
	// Message completes the sentence "It stays because".
	Message string `json:"message"`
	Fix     string `json:"fix"`
	// Until is the earliest time at which the cause ends by itself. It is zero if there is none.
	Until time.Time `json:"until,omitzero"`
}

// CauseReason is the kind of a Cause. Reasons appear in JSON, so they never change.
type CauseReason string

// What can keep a node.
const (
	NotManaged  CauseReason = "NotManaged"
	Annotation  CauseReason = "Annotation"
	Pod         CauseReason = "Pod"
	Budget      CauseReason = "Budget"
	Minimum     CauseReason = "Minimum"
	Utilization CauseReason = "Utilization"
	NoRoom      CauseReason = "NoRoom"
	Timer       CauseReason = "Timer"
)

// defaultDelayAfterAdd is the default of the autoscaler's --scale-down-delay-after-add.
const defaultDelayAfterAdd = 10 * time.Minute

func poolCauses(n nodecost.Node, c Config) []Cause {
	switch {
	case c.StatusErr != nil:
	case n.Pool == nil:
		return []Cause{{Reason: NotManaged, Message: "it is in none of nodeweir's pools", Fix: "add its group to the selection, or remove the node yourself"}}
	case n.Pool.Refused():
		return []Cause{{Reason: NotManaged, Message: "its pool is refused: " + n.Pool.Refusal.Message, Fix: n.Pool.Refusal.Fix}}
	}
	return nil
}

func drainCauses(ctx context.Context, n nodecost.Node, drain disruption.DrainCheck) (causes []Cause) {
	if blocker, blocks := drain.Node(n.Node); blocks {
		causes = append(causes, Cause{Reason: Annotation, Message: blocker.Problem, Fix: blocker.Fix})
	}
	for _, pod := range n.Pods {
		if cause := podCause(ctx, pod, drain); cause != nil {
			causes = append(causes, *cause)
		}
	}
	return causes
}

// podCause returns nil for a pod that may be evicted.
func podCause(ctx context.Context, pod *corev1.Pod, drain disruption.DrainCheck) *Cause {
	switch blocker, blocks := drain.Pod(ctx, pod); {
	case blocker.IsBudget():
		return &Cause{Reason: Budget, Message: blocker.Problem, Fix: blocker.Fix}
	case blocks:
		return &Cause{Reason: Pod, Message: blocker.Problem, Fix: blocker.Fix}
	}
	return nil
}

func minimumCauses(n nodecost.Node, now time.Time) (causes []Cause) {
	p := n.Pool
	switch {
	case !n.AtMinimum():
	case p.Target <= p.Min:
		causes = append(causes, Cause{Reason: Minimum, Message: fmt.Sprintf("pool %s is at its minimum of %d", p.Name, p.Min), Fix: "lower the pool's min, and the group's own"})
	default:
		cause := Cause{
			Reason: Minimum, Message: fmt.Sprintf("pool %s is at the minimum of %d that %s sets", p.Name, p.Policy.Minimum, p.Policy.SetBy),
			Fix: "change that setting of the pool", Until: p.Policy.MinimumUntil,
		}
		if !cause.Until.IsZero() {
			cause.Message, cause.Fix = cause.Message+", until "+phrase.Deadline(cause.Until, now), "wait, or "+cause.Fix
		}
		causes = append(causes, cause)
	}
	return causes
}

func utilizationCauses(n nodecost.Node) []Cause {
	use := n.Utilization()
	if use.Low() || len(n.Pods) == 0 {
		return nil
	}
	return []Cause{{
		Reason: Utilization, Message: fmt.Sprintf("pods request %s, and the autoscaler removes a node only under %.0f%%", use, 100*use.Threshold),
		Fix: "if the requests are higher than the pods need, lower them; or set consolidateAfter on the pool, or raise its " + use.Option,
	}}
}

// roomCauses tries the node's pods on the other usable nodes, as the autoscaler does.
func roomCauses(ctx context.Context, c *cluster.Cluster, name string) (causes []Cause, _ error) {
	scheduler, err := scheduling.New(ctx, c)
	if err != nil {
		return nil, err
	}
	err = scheduler.WithSnapshot(ctx, func(snapshot *scheduling.Snapshot) error {
		node, found := snapshot.Node(name)
		if !found {
			return nil
		}
		others := scheduling.NewNodeSet()
		for other := range snapshot.Nodes() {
			if other != node && other.Usable() {
				others.Add(other)
			}
		}
		// The autoscaler removes a node in spite of expendable pods.
		pods := slices.DeleteFunc(plan.RecreatedPods(snapshot.RemoveWorkload(node)), func(pod *scheduling.Pod) bool { return cluster.IsExpendable(pod.Pod) })
		var unplaced []string
		for i, placed := range plan.Place(snapshot, pods, others) {
			if placed == nil {
				unplaced = append(unplaced, pods[i].Namespace+"/"+pods[i].Name)
			}
		}
		if len(unplaced) > 0 {
			causes = []Cause{{
				Reason: NoRoom, Message: "no other node would take " + phrase.Named("pod", unplaced),
				Fix: "lower the requests, or relax the selectors, affinities and spread rules that keep pods from other nodes",
			}}
		}
		return nil
	})
	return causes, err
}

func timerCauses(n nodecost.Node, c Config) (causes []Cause) {
	if n.Pool != nil && n.Pool.Policy != nil && n.Pool.Policy.RemovalsBlocked != "" {
		causes = append(causes, Cause{
			Reason: Timer, Message: "its pool allows no removal now: " + n.Pool.Policy.RemovalsBlocked, Until: n.Pool.Policy.RemovalsBlockedUntil,
			Fix: "wait, or change the pool's removals",
		})
	}
	if until := endOfDelayAfterAdd(n, c.Status); until.After(c.Now) {
		causes = append(causes, Cause{
			Reason: Timer, Message: "the autoscaler removes no node so soon after a scale-up, until about " + phrase.Deadline(until, c.Now), Until: until,
			Fix: "wait, or lower the autoscaler's --scale-down-delay-after-add",
		})
	}
	for _, taint := range n.Spec.Taints {
		// The taint's value is when the autoscaler set it (utils/taints/taints.go, GetTaintTime).
		since, err := strconv.ParseInt(taint.Value, 10, 64)
		if until := time.Unix(since, 0).Add(n.UnneededTime()).UTC(); taint.Key == cluster.DeletionCandidateTaint && err == nil && until.After(c.Now) {
			causes = append(causes, Cause{
				Reason: Timer, Message: "the autoscaler finds it unneeded, and waits until " + phrase.Deadline(until, c.Now), Until: until,
				Fix: "wait, or lower the pool's " + status.ScaleDownUnneededTime,
			})
		}
	}
	return causes
}

// endOfDelayAfterAdd returns when --scale-down-delay-after-add ends. It assumes that the last
// scale-up happened when the newest instance was created.
func endOfDelayAfterAdd(n nodecost.Node, s status.Status) time.Time {
	if n.Pool == nil || s.Server == nil {
		return time.Time{}
	}
	delay, pools := defaultDelayAfterAdd, s.Pools
	if given, err := config.ParseDuration(s.Server.AutoscalerOptions[status.ScaleDownDelayAfterAdd]); err == nil {
		delay = given
	}
	if s.Server.AutoscalerOptions[status.ScaleDownDelayTypeLocal] == "true" {
		pools = []status.Pool{*n.Pool}
	}
	var newest time.Time
	for _, p := range pools {
		for _, instance := range p.Instances {
			if instance.Created.After(newest) {
				newest = instance.Created
			}
		}
	}
	return newest.Add(delay).UTC().Truncate(time.Second)
}
