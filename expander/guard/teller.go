package guard

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/record"

	"github.com/nodeweir/nodeweir/internal/config"
)

// toldFor is how long a hold is remembered after the last verdict that had it.
const toldFor = 10 * time.Minute

// The causes of failing open.
const (
	causeStale   = "stale"
	causeTimeout = "timeout"
	causePanic   = "panic"
	causeError   = "error"
)

// teller gives the reasons for verdicts, in Events, logs and metrics. The
// autoscaler asks again in every loop, so it remembers what it has said.
type teller struct {
	events  record.EventRecorder
	log     *slog.Logger
	metrics *metrics

	mu        sync.Mutex
	told      map[types.UID]*told
	lastAsked time.Time
}

type told struct {
	pod  types.NamespacedName
	hold hold
	at   time.Time
	// counted is set once the pod has had its share in the nodes avoided.
	counted bool
}

func newTeller(events record.EventRecorder, log *slog.Logger, metrics *metrics) *teller {
	return &teller{events: events, log: log, metrics: metrics, told: map[types.UID]*told{}}
}

func (t *teller) failedOpen(err error) {
	cause := causeError
	switch {
	case errors.Is(err, errStale):
		cause = causeStale
	case errors.Is(err, errPanic):
		cause = causePanic
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		cause = causeTimeout
	}
	t.metrics.failOpen.WithLabelValues(cause).Inc()
	t.log.Warn("no verdict: allowing every option", "cause", cause, "error", err)
}

func (t *teller) tell(request Request, v verdict, mode config.Mode, vetoOnly bool, took time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastAsked = time.Now()

	var held []*told
	byReason := map[Reason]int{}
	for i, h := range v.holds {
		if pod := request.Pods[i]; h.reason != "" {
			held = append(held, t.announce(pod, h, mode))
			byReason[h.reason]++
		} else if earlier := t.told[pod.UID]; earlier != nil {
			earlier.hold = hold{}
		}
	}
	for _, reason := range v.expired {
		t.metrics.expired.WithLabelValues(string(reason)).Inc()
	}
	t.metrics.avoided.WithLabelValues(string(mode)).Add(newlyAvoided(v, held, vetoOnly && mode == config.Enforce))
	t.metrics.verdicts.WithLabelValues(string(v.outcome())).Inc()
	t.metrics.duration.Observe(took.Seconds())

	options := make([]string, len(v.rulings))
	for i, r := range v.rulings {
		options[i] = fmt.Sprintf("%s: %d of %d", r.Pool, r.needed, r.Nodes)
	}
	t.log.Info("verdict", "outcome", v.outcome(), "mode", mode, "needed", options,
		"pods", len(request.Pods), "held", byReason, "expired", len(v.expired), "seconds", took.Seconds())
}

// tellUnasked gives the reason for holds that no verdict had to make. Each node
// that they count on would have been bought again.
func (t *teller) tellUnasked(holds map[Pod]hold) {
	t.mu.Lock()
	defer t.mu.Unlock()
	avoided := sets.New[string]()
	for pod, h := range holds {
		if entry := t.announce(pod, h, config.Enforce); !entry.counted {
			entry.counted = true
			avoided.Insert(h.instance)
		}
	}
	t.metrics.avoided.WithLabelValues(string(config.Enforce)).Add(float64(avoided.Len()))
}

// announce makes an Event when a pod's reason changes. Which of several equal
// nodes it is seated on may change with every verdict, and is no news.
func (t *teller) announce(pod Pod, h hold, mode config.Mode) *told {
	entry := t.told[pod.UID]
	if entry == nil {
		entry = &told{pod: pod.NamespacedName}
		t.told[pod.UID] = entry
	}
	news := entry.hold.reason != h.reason
	entry.hold, entry.at = h, time.Now()
	if !news {
		return entry
	}
	t.metrics.held.WithLabelValues(string(h.reason)).Inc()
	kind, opening := corev1.EventTypeNormal, "No node is added for this pod"
	if h.reason == NeverFits {
		kind, opening = corev1.EventTypeWarning, "One pool is ruled out for this pod"
	}
	if mode == config.Observe {
		opening = "Observing only. " + opening + " when enforcing"
	}
	reference := &corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
	t.events.Eventf(reference, kind, string(h.reason), "%s: %s", opening, h)
	return entry
}

// newlyAvoided is the least that a verdict saves, whichever option is chosen,
// less the share of the pods that earlier verdicts were credited with.
func newlyAvoided(v verdict, held []*told, vetoOnly bool) float64 {
	if len(held) == 0 || vetoOnly && v.outcome() != veto {
		return 0
	}
	saved := math.MaxInt
	for _, r := range v.rulings {
		saved = min(saved, r.Nodes-r.needed)
	}
	if saved <= 0 || len(v.rulings) == 0 {
		return 0
	}
	fresh := 0
	for _, entry := range held {
		if !entry.counted {
			entry.counted = true
			fresh++
		}
	}
	return math.Round(float64(saved*fresh) / float64(len(held)))
}

func (t *teller) forget(now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.told, func(_ types.UID, entry *told) bool { return now.Sub(entry.at) > toldFor })
}
