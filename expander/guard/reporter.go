package guard

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/record"

	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
)

// rememberFor is how long a hold is remembered after the last verdict that had it.
const rememberFor = 10 * time.Minute

// The causes of failing open.
const (
	causeStale   = "stale"
	causeTimeout = "timeout"
	causePanic   = "panic"
	causeError   = "error"
)

// reporter explains verdicts in Events, logs and metrics. The autoscaler asks again in every
// loop, so it remembers what it has reported.
type reporter struct {
	events    record.EventRecorder
	log       *slog.Logger
	metrics   *metrics
	onAvoided func(cause status.SavingCause, nodes int, pools ...string)

	mu          sync.Mutex
	pods        map[types.UID]*reportedPod
	lastVerdict time.Time
	// observed is nil unless the last verdict was only observed.
	observed *observedScaleUp
}

type reportedPod struct {
	pod  types.NamespacedName
	hold hold
	at   time.Time
	// countedAsAvoided is set once the pod has been counted in the metric of nodes avoided.
	countedAsAvoided bool
	// chosenPool is that of the last NodePlanned Event.
	chosenPool string
}

func newReporter(c Config, metrics *metrics) *reporter {
	return &reporter{events: c.Events, log: c.Log, metrics: metrics, onAvoided: c.OnAvoided, pods: map[types.UID]*reportedPod{}}
}

func (r *reporter) reportFailOpen(err error) {
	cause := causeError
	switch {
	case errors.Is(err, errStale):
		cause = causeStale
	case errors.Is(err, errPanic):
		cause = causePanic
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		cause = causeTimeout
	}
	r.metrics.failOpen.WithLabelValues(cause).Inc()
	r.log.Warn("no verdict: allowing every option", "cause", cause, "error", err)
}

// reportVerdict uses poolsAndNodes only in observe mode, for the pools as they were before the autoscaler acted.
func (r *reporter) reportVerdict(request Request, v verdict, mode config.Mode, poolsAndNodes *lifecycle.Snapshot, expanderOnly bool, took time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lastVerdict = time.Now()

	var held []*reportedPod
	byReason := map[Reason]int{}
	for i, h := range v.holds {
		if pod := request.Pods[i]; h.reason != "" {
			held = append(held, r.reportHold(pod, h, mode))
			byReason[h.reason]++
		} else if earlier := r.pods[pod.UID]; earlier != nil {
			earlier.hold = hold{}
		}
	}
	for _, reason := range v.expired {
		r.metrics.expired.WithLabelValues(string(reason)).Inc()
	}
	if mode == config.Observe {
		r.observed = newObservedScaleUp(v, len(held), poolsAndNodes.Pools)
	} else {
		r.countAvoidedByVerdict(v, held, expanderOnly)
	}
	r.metrics.verdicts.WithLabelValues(string(v.outcome())).Inc()
	r.metrics.duration.Observe(took.Seconds())

	var options []string
	for _, result := range v.results {
		if !result.passedOver {
			options = append(options, fmt.Sprintf("%s: %d of %d", result.PoolID, result.neededNodes, result.RequestedNodes))
		}
	}
	if v.choice != nil {
		r.reportChoice(v.choice, mode)
	}
	r.log.Info("verdict", "outcome", v.outcome(), "mode", mode, "needed", options,
		"pods", len(request.Pods), "held", byReason, "expired", len(v.expired), "seconds", took.Seconds())
}

// reportHoldsOutsideRequest reports the holds of pods that were in no request. Without nodeweir, each
// node that they wait for would have been ordered again.
func (r *reporter) reportHoldsOutsideRequest(holds map[Pod]hold) {
	r.mu.Lock()
	defer r.mu.Unlock()
	avoided := sets.New[string]()
	for pod, h := range holds {
		if entry := r.reportHold(pod, h, config.Enforce); !entry.countedAsAvoided {
			entry.countedAsAvoided = true
			if !avoided.Has(h.providerID) {
				r.countAvoided(status.ScaleUpAvoided, 1, h.pool)
			}
			avoided.Insert(h.providerID)
		}
	}
}

// reportHold records an Event when a pod's reason changes. The node that it is placed on may
// change with every verdict, and does not count as a change.
func (r *reporter) reportHold(pod Pod, h hold, mode config.Mode) *reportedPod {
	entry := r.entryFor(pod)
	changed := entry.hold.reason != h.reason
	entry.hold = h
	if !changed {
		return entry
	}
	r.metrics.held.WithLabelValues(string(h.reason)).Inc()
	kind, opening := corev1.EventTypeNormal, "No node is added for this pod"
	if h.reason == NeverFits {
		kind, opening = corev1.EventTypeWarning, "One pool is ruled out for this pod"
	}
	if mode == config.Observe {
		opening = "Observing only. " + opening + " when enforcing"
	}
	r.events.Eventf(referenceTo(pod), kind, string(h.reason), "%s: %s", opening, h)
	return entry
}

// reportChoice records an Event on each pod when a pool is first chosen for it.
func (r *reporter) reportChoice(c *choice, mode config.Mode) {
	message := c.String()
	r.log.Info("pool chosen", "pool", c.PoolID, "mode", mode, "why", message)
	if mode == config.Observe {
		message = "Observing only. When enforcing: " + message
	}
	for _, pod := range c.pods {
		if entry := r.entryFor(pod); entry.chosenPool != c.PoolID {
			entry.chosenPool = c.PoolID
			r.events.Event(referenceTo(pod), corev1.EventTypeNormal, NodePlanned, message)
		}
	}
}

func (r *reporter) entryFor(pod Pod) *reportedPod {
	if r.pods[pod.UID] == nil {
		r.pods[pod.UID] = &reportedPod{pod: pod.NamespacedName}
	}
	r.pods[pod.UID].at = time.Now()
	return r.pods[pod.UID]
}

func referenceTo(pod Pod) *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
}

func (r *reporter) prune(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.pods, func(_ types.UID, entry *reportedPod) bool { return now.Sub(entry.at) > rememberFor })
}
