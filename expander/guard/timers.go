package guard

import (
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeweir/nodeweir/internal/scheduling"
)

// inheritWithin is how long the timers of a deleted pod are kept for the recreated pod.
const inheritWithin = time.Minute

// holdTimers bound how long each pod is held. A verdict works on copies, and its
// caller commits them.
//
// Recreating a pod does not restart its hold. If a held pod is deleted and one with
// the same CPU and memory requests appears in its namespace within a minute, the new pod inherits
// the time already spent. The timers of a pod that gets a node are dropped.
type holdTimers struct {
	mu      sync.Mutex
	pending map[types.UID]*podTimers
	deleted map[recreatedPodKey][]*podTimers
}

// recreatedPodKey is what stays the same when a pod is recreated, whichever controller does that.
type recreatedPodKey struct {
	namespace        string
	milliCPU, memory int64
}

// podTimers are the timers of one pod. Nil stands for a pod that the autoscaler has
// not asked about, whose holds need no bound.
type podTimers struct {
	recreatedPodKey
	name      string
	running   map[timerKey]timer
	lastHold  hold
	deletedAt time.Time
}

// timerKey names either a reason or the pool that a pod waits for.
type timerKey struct {
	reason Reason
	pool   string
}

type timer struct{ started, lastHeld time.Time }

// timerUpdate is a verdict's copy of one pod's timers.
type timerUpdate struct {
	uid    types.UID
	timers *podTimers
	// original is what was copied: the pod's own timers, a deleted pod's, or nil.
	original *podTimers
}

func newHoldTimers() *holdTimers {
	return &holdTimers{pending: map[types.UID]*podTimers{}, deleted: map[recreatedPodKey][]*podTimers{}}
}

// copyFor returns a copy of the timers of each pod, and changes nothing.
func (h *holdTimers) copyFor(pods []*scheduling.Pod) []timerUpdate {
	h.mu.Lock()
	defer h.mu.Unlock()
	updates := make([]timerUpdate, len(pods))
	inheritable := map[recreatedPodKey][]*podTimers{}
	for i, pod := range pods {
		key := recreatedPodKey{namespace: pod.Namespace}
		key.milliCPU, key.memory = pod.Requests()
		from := h.pending[pod.UID]
		if _, listed := inheritable[key]; !listed {
			inheritable[key] = slices.Clone(h.deleted[key])
		}
		if left := inheritable[key]; from == nil && len(left) > 0 {
			j := max(0, slices.IndexFunc(left, func(t *podTimers) bool { return t.name == pod.Name }))
			from = left[j]
			inheritable[key] = slices.Delete(left, j, j+1)
		}
		timers := &podTimers{recreatedPodKey: key, name: pod.Name}
		if from != nil {
			timers.running, timers.lastHold = maps.Clone(from.running), from.lastHold
		}
		updates[i] = timerUpdate{pod.UID, timers, from}
	}
	return updates
}

// commit stores the timers of a finished verdict.
func (h *holdTimers) commit(updates []timerUpdate) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, u := range updates {
		switch {
		case u.original == nil:
		case !u.original.deletedAt.IsZero():
			h.deleted[u.original.recreatedPodKey] = slices.DeleteFunc(h.deleted[u.original.recreatedPodKey], func(t *podTimers) bool { return t == u.original })
		case h.pending[u.uid] == nil:
			continue // The pod got a node during the verdict.
		}
		h.pending[u.uid] = u.timers
	}
}

func (h *holdTimers) podBound(pod *corev1.Pod) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.pending, pod.UID)
}

// prune drops the timers of pods that are no longer pending, or keeps them to be inherited.
func (h *holdTimers) prune(snapshot *scheduling.Snapshot, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for uid, t := range h.pending {
		if pod, pending := snapshot.PendingPod(t.namespace, t.name); pending && pod.UID == uid {
			continue
		}
		delete(h.pending, uid)
		if pod, bound := snapshot.BoundPod(t.namespace, t.name); len(t.running) > 0 && (!bound || pod.UID != uid) {
			t.deletedAt = now
			h.deleted[t.recreatedPodKey] = append(h.deleted[t.recreatedPodKey], t)
		}
	}
	for key, all := range h.deleted {
		h.deleted[key] = slices.DeleteFunc(all, func(t *podTimers) bool { return now.Sub(t.deletedAt) > inheritWithin })
	}
	maps.DeleteFunc(h.deleted, func(_ recreatedPodKey, all []*podTimers) bool { return len(all) == 0 })
}

// instancesWithHeldPods are the provider IDs of the nodes that pods are being held for.
func (h *holdTimers) instancesWithHeldPods(now time.Time) map[string]bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	instances := map[string]bool{}
	for _, t := range h.pending {
		if t.lastHold.providerID != "" && now.Before(t.lastHold.expiresAt) {
			instances[t.lastHold.providerID] = true
		}
	}
	return instances
}

// current returns the timer for a key, if one is running. A pool's timer is reset when more
// than limit has passed since the pod was last held for that pool: the pod has
// had its chance of other pools, so it may wait for this one again.
func (t *podTimers) current(key timerKey, limit time.Duration, now time.Time) (timer, bool) {
	current, running := t.running[key]
	return current, running && (key.pool == "" || now.Sub(current.lastHeld) <= limit)
}

func (t *podTimers) expired(key timerKey, limit time.Duration, now time.Time) bool {
	if t == nil {
		return false
	}
	current, running := t.current(key, limit, now)
	return running && now.Sub(current.started) >= limit
}

// startOrContinue records that the pod is held now, and returns when the hold expires.
func (t *podTimers) startOrContinue(key timerKey, limit time.Duration, now time.Time) time.Time {
	if t == nil {
		return time.Time{}
	}
	current, running := t.current(key, limit, now)
	if !running {
		current.started = now
	}
	if t.running == nil {
		t.running = map[timerKey]timer{}
	}
	t.running[key] = timer{current.started, now}
	return current.started.Add(limit)
}

// setHold records a pod's latest hold. If the one before has expired and left the
// pod needing a node, it returns that one's reason.
func (t *podTimers) setHold(h hold, now time.Time) (expired Reason) {
	if t == nil {
		return ""
	}
	if h.reason == "" && !now.Before(t.lastHold.expiresAt) {
		expired = t.lastHold.reason
	}
	t.lastHold = h
	return expired
}
