package demand

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// The autoscaler records this Event on a pod that it tried on every pool in vain
// (cluster-autoscaler, processors/status/eventing_scale_up_processor.go, Process). It has by
// then left out the pods that are expendable, delayed or of a scheduler that it ignores, by
// flags that nodeweir cannot see.
const noScaleUpSelector = "source=cluster-autoscaler,reason=NotTriggerScaleUp,involvedObject.kind=Pod"

// limitMessage matches that Event's words for --max-nodes-total, and for a limit on cores,
// memory or GPUs before and from 1.35 (core/scaleup/orchestrator/skippedreasons.go).
var limitMessage = regexp.MustCompile(`max total nodes in cluster reached|max cluster .* limit reached|exceeded quota`)

const (
	// eventLifetime allows for one missed Event. The autoscaler repeats it every five
	// minutes (utils/kubernetes/factory.go, defaultQPS).
	eventLifetime = 11 * time.Minute
	// Listing Events is costly for the API server. So it is repeated only at relistEvery,
	// unless a pod is younger than youngPodAge and its first Event is still to come.
	relistEvery = 30 * time.Second
	youngPodAge = time.Minute
)

// noScaleUpEvents finds the pods that the autoscaler wants to help, and has found no pool for.
type noScaleUpEvents struct {
	events      corev1client.EventsGetter
	byNamespace map[string]namespaceEvents
}

// namespaceEvents has the newest Event of each pod in one namespace.
type namespaceEvents struct {
	at    time.Time
	byPod map[types.UID]noScaleUpEvent
}

type noScaleUpEvent struct {
	at      time.Time
	atLimit bool
}

func (d *noScaleUpEvents) podsWithNoPool(ctx context.Context, pods []*corev1.Pod) (sets.Set[types.UID], error) {
	now := time.Now()
	maps.DeleteFunc(d.byNamespace, func(_ string, l namespaceEvents) bool { return now.Sub(l.at) >= relistEvery })
	withEvent := sets.New[types.UID]()
	for _, pod := range pods {
		l, listed := d.byNamespace[pod.Namespace]
		if _, has := l.byPod[pod.UID]; !listed || !has && l.at.Before(now) && now.Sub(pod.CreationTimestamp.Time) < youngPodAge {
			var err error
			if l, err = d.list(ctx, pod.Namespace, now); err != nil {
				return nil, err
			}
			d.byNamespace[pod.Namespace] = l
		}
		if newest := l.byPod[pod.UID]; now.Sub(newest.at) < eventLifetime && !newest.atLimit {
			withEvent.Insert(pod.UID)
		}
	}
	return withEvent, nil
}

func (d *noScaleUpEvents) list(ctx context.Context, namespace string, now time.Time) (namespaceEvents, error) {
	events, err := d.events.Events(namespace).List(ctx, metav1.ListOptions{FieldSelector: noScaleUpSelector})
	if err != nil {
		return namespaceEvents{}, fmt.Errorf("list the autoscaler's Events: %w", err)
	}
	l := namespaceEvents{now, map[types.UID]noScaleUpEvent{}}
	for i := range events.Items {
		if event := &events.Items[i]; event.LastTimestamp.After(l.byPod[event.InvolvedObject.UID].at) {
			l.byPod[event.InvolvedObject.UID] = noScaleUpEvent{event.LastTimestamp.Time, limitMessage.MatchString(event.Message)}
		}
	}
	return l, nil
}
