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

// successorWithin is how long the clocks of a deleted pod wait for its replacement.
const successorWithin = time.Minute

// clocks bound how long each pod is held. A pod that gets a node takes its
// clocks with it. One that is deleted while waiting leaves them to the next pod
// like it, so that being recreated does not start the wait afresh.
type clocks struct {
	mu      sync.Mutex
	watches map[types.UID]*watch
	orphans map[lineage][]*watch
}

// lineage is what a pod shares with its replacement, whatever makes that.
type lineage struct {
	namespace        string
	milliCPU, memory int64
}

// watch holds the clocks of one pod, and is used only inside the scheduler's
// view. Nil stands for a pod that the autoscaler has not asked about.
type watch struct {
	lineage
	name     string
	running  map[clockKey]clock
	last     hold
	orphaned time.Time
}

// clockKey names either a reason or the pool that a pod waits for.
type clockKey struct {
	reason Reason
	pool   string
}

type clock struct{ started, lastHeld time.Time }

func newClocks() *clocks {
	return &clocks{watches: map[types.UID]*watch{}, orphans: map[lineage][]*watch{}}
}

func (cs *clocks) watch(pod *scheduling.Pod) *watch {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if w, exists := cs.watches[pod.UID]; exists {
		return w
	}
	line := lineage{namespace: pod.Namespace}
	line.milliCPU, line.memory = pod.Requests()
	w := &watch{lineage: line}
	if orphans := cs.orphans[line]; len(orphans) > 0 {
		heir := max(0, slices.IndexFunc(orphans, func(orphan *watch) bool { return orphan.name == pod.Name }))
		w = orphans[heir]
		cs.orphans[line] = slices.Delete(orphans, heir, heir+1)
	}
	w.name = pod.Name
	cs.watches[pod.UID] = w
	return w
}

// current returns the clock for a key, if one is running. A pod that a pool has
// not held for a whole bound has had its chance of other nodes, so a later order
// from that pool may be counted on again.
func (w *watch) current(key clockKey, bound time.Duration, now time.Time) (clock, bool) {
	c, running := w.running[key]
	return c, running && (key.pool == "" || now.Sub(c.lastHeld) <= bound)
}

func (w *watch) ranOut(key clockKey, bound time.Duration, now time.Time) bool {
	if w == nil {
		return false
	}
	c, running := w.current(key, bound, now)
	return running && now.Sub(c.started) >= bound
}

// run notes that the pod is held now, and returns when that must end.
func (w *watch) run(key clockKey, bound time.Duration, now time.Time) time.Time {
	if w == nil {
		return time.Time{}
	}
	c, running := w.current(key, bound, now)
	if !running {
		c.started = now
	}
	if w.running == nil {
		w.running = map[clockKey]clock{}
	}
	w.running[key] = clock{c.started, now}
	return c.started.Add(bound)
}

// record keeps a pod's latest hold, and returns the reason of the one before if
// that has run out and left the pod needing a node.
func (w *watch) record(h hold, now time.Time) (expired Reason) {
	if w == nil {
		return ""
	}
	if h.reason == "" && !now.Before(w.last.until) {
		expired = w.last.reason
	}
	w.last = h
	return expired
}

func (cs *clocks) placed(pod *corev1.Pod) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	delete(cs.watches, pod.UID)
}

func (cs *clocks) sweep(view *scheduling.Snapshot, now time.Time) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for uid, w := range cs.watches {
		if pod, pending := view.PendingPod(w.namespace, w.name); pending && pod.UID == uid {
			continue
		}
		delete(cs.watches, uid)
		if pod, bound := view.BoundPod(w.namespace, w.name); len(w.running) > 0 && (!bound || pod.UID != uid) {
			w.orphaned = now
			cs.orphans[w.lineage] = append(cs.orphans[w.lineage], w)
		}
	}
	for line, orphans := range cs.orphans {
		cs.orphans[line] = slices.DeleteFunc(orphans, func(w *watch) bool { return now.Sub(w.orphaned) > successorWithin })
	}
	maps.DeleteFunc(cs.orphans, func(_ lineage, orphans []*watch) bool { return len(orphans) == 0 })
}

// countedOn are the provider IDs of the nodes that pods are being held for.
func (cs *clocks) countedOn(now time.Time) map[string]bool {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	instances := map[string]bool{}
	for _, w := range cs.watches {
		if w.last.instance != "" && now.Before(w.last.until) {
			instances[w.last.instance] = true
		}
	}
	return instances
}
