package replay

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func TestPodTracker(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(1000+second, 0) }
	pod := func(uid types.UID, node string) *corev1.Pod {
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: uid}, Spec: corev1.PodSpec{NodeName: node}}
	}
	evicted := func(uid types.UID) *corev1.Pod {
		p := pod(uid, "node")
		p.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue}}
		return p
	}
	finished := pod("finished", "node")
	finished.Status.Phase = corev1.PodSucceeded

	tracker := newPodTracker()
	tracker.observe(evicted("evicted the day before"), at(-5))
	for _, uid := range []types.UID{"evicted", "lost with its node", "scaled down", "finished"} {
		tracker.observe(pod(uid, "node"), at(-5))
	}
	tracker.begin(at(0))
	for _, uid := range []types.UID{"placed", "deleted while pending", "still pending"} {
		tracker.observe(pod(uid, ""), at(10))
	}
	tracker.observe(pod("placed", "node"), at(13))
	tracker.observe(pod("placed", "node"), at(14))
	tracker.observeDeletion(pod("deleted while pending", ""), false, at(30))
	tracker.observe(evicted("evicted"), at(40))
	tracker.observeDeletion(evicted("evicted"), true, at(41))
	tracker.observeDeletion(pod("lost with its node", "node"), false, at(42))
	tracker.observeDeletion(pod("scaled down", "node"), true, at(43))
	tracker.observeDeletion(finished, false, at(44))

	got := tracker.stats(3, at(100))
	slices.Sort(got.waits)
	if want := []time.Duration{3 * time.Second, 20 * time.Second, 90 * time.Second}; !slices.Equal(got.waits, want) {
		t.Errorf("the waits are %v, want %v", got.waits, want)
	}
	if got.neverPlaced != 2 || got.evictions != 2 {
		t.Errorf("%d pods were never placed and %d evicted, want 2 and 2", got.neverPlaced, got.evictions)
	}
}

func TestRecreatedPodsDoNotShortenWaits(t *testing.T) {
	stats := podStats{asked: 100}
	for i := range stats.asked {
		stats.waits = append(stats.waits, time.Duration(i+1)*time.Second)
	}
	for _, recreated := range []int{0, 300} {
		stats.add(podStats{waits: make([]time.Duration, recreated)})
		if mean, p95 := stats.meanWait(), stats.p95Wait(); mean != 50500*time.Millisecond || p95 != 95*time.Second {
			t.Errorf("with %d recreated pods the mean is %s and p95 is %s, want 50.5s and 95s", recreated, mean, p95)
		}
	}
}
