package replay

import (
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// podStats is what happened to the pods of one or more days.
type podStats struct {
	// asked is the number of pods that the days asked for.
	asked int
	// waits has the time from creation to binding of those pods, and of those recreated after an eviction.
	waits []time.Duration
	// neverPlaced pods were deleted, or the run ended, while they waited. Their waits count up to then.
	neverPlaced int
	evictions   int
}

func (s *podStats) add(other podStats) {
	s.asked += other.asked
	s.waits = append(s.waits, other.waits...)
	s.neverPlaced += other.neverPlaced
	s.evictions += other.evictions
}

// meanWait divides all waiting by the pods asked for. Dividing by the pods created
// would reward evictions, since a recreated pod is usually placed at once.
func (s podStats) meanWait() time.Duration {
	var total time.Duration
	for _, wait := range s.waits {
		total += wait
	}
	return total / time.Duration(max(s.asked, 1))
}

// p95Wait is the wait that was exceeded once for every twenty pods asked for.
func (s podStats) p95Wait() time.Duration {
	if len(s.waits) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(s.waits))[max(0, len(s.waits)-1-s.asked/20)]
}

// podTracker follows pods through an informer's events. It counts nothing from before begin.
type podTracker struct {
	mu    sync.Mutex
	began time.Time
	pods  map[types.UID]*podHistory
}

type podHistory struct {
	// A time is zero until that has happened.
	created, bound, evicted, deleted time.Time
}

func newPodTracker() *podTracker { return &podTracker{pods: map[types.UID]*podHistory{}} }

func (t *podTracker) begin(now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.began = now
}

// observe takes note of a pod's latest state. The API's own timestamps have only whole seconds.
func (t *podTracker) observe(pod *corev1.Pod, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	history := t.pods[pod.UID]
	if history == nil {
		history = &podHistory{created: now}
		t.pods[pod.UID] = history
	}
	if pod.Spec.NodeName != "" && history.bound.IsZero() {
		history.bound = now
	}
	if wasEvicted(pod) && history.evicted.IsZero() {
		history.evicted = now
	}
}

// observeDeletion counts an eviction too if the pod was still at work when its node went away.
func (t *podTracker) observeDeletion(pod *corev1.Pod, nodeExists bool, now time.Time) {
	t.observe(pod, now)
	t.mu.Lock()
	defer t.mu.Unlock()
	history := t.pods[pod.UID]
	history.deleted = now
	if occupiesNode(pod) && !nodeExists && history.evicted.IsZero() {
		history.evicted = now
	}
}

// seen counts the pods that have ever existed.
func (t *podTracker) seen() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.pods)
}

func (t *podTracker) stats(asked int, now time.Time) podStats {
	t.mu.Lock()
	defer t.mu.Unlock()
	stats := podStats{asked: asked}
	for _, pod := range t.pods {
		if pod.evicted.After(t.began) {
			stats.evictions++
		}
		if pod.created.Before(t.began) {
			continue
		}
		end := pod.bound
		if end.IsZero() {
			stats.neverPlaced++
			if end = pod.deleted; end.IsZero() {
				end = now
			}
		}
		stats.waits = append(stats.waits, end.Sub(pod.created))
	}
	return stats
}

func occupiesNode(pod *corev1.Pod) bool {
	return pod.Spec.NodeName != "" && pod.Status.Phase != corev1.PodSucceeded
}

// wasEvicted looks for the condition that the Eviction API sets before it deletes a pod.
func wasEvicted(pod *corev1.Pod) bool {
	return occupiesNode(pod) && slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.DisruptionTarget && condition.Status == corev1.ConditionTrue
	})
}
