package soak

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/nodeweir/nodeweir/internal/cluster"
)

// Each of these errors is the violation of one invariant of a drain.
var (
	errBudgetBroken = errors.New("a disruption budget was broken")
	errNoPlace      = errors.New("a pod was evicted that fits on no other node")
	errNodeClosed   = errors.New("a node is still cordoned or tainted")
	errNoMove       = errors.New("no move that evicted a pod has completed")
)

// roundLasts is the longest that a round of evictions may rely on what was true at its start.
const roundLasts = 5 * time.Second

// clusterState is the nodes and the workloads' pods at one moment.
type clusterState struct {
	nodes []corev1.Node
	pods  []corev1.Pod
}

// room is how many more pods like this one would fit on other nodes, after the pending
// ones. Pods that select the same nodes are all of one size, so the count is exact.
func (s clusterState) room(pod *corev1.Pod) (room int) {
	open := sets.New[string]()
	for _, node := range s.nodes {
		if node.Name != pod.Spec.NodeName && !node.Spec.Unschedulable && labels.SelectorFromSet(pod.Spec.NodeSelector).Matches(labels.Set(node.Labels)) {
			open.Insert(node.Name)
			room += int(node.Status.Allocatable.Cpu().MilliValue() / pod.Spec.Containers[0].Resources.Requests.Cpu().MilliValue())
		}
	}
	for _, other := range s.pods {
		competes := other.Spec.NodeName == "" || open.Has(other.Spec.NodeName)
		if competes && other.DeletionTimestamp == nil && maps.Equal(other.Spec.NodeSelector, pod.Spec.NodeSelector) {
			room--
		}
	}
	return room
}

// drained reports whether nodeweir has cordoned an instance's node, and no pod is left on it.
func (s clusterState) drained(instance string) bool {
	return slices.ContainsFunc(s.nodes, func(node corev1.Node) bool {
		return path.Base(node.Spec.ProviderID) == instance && cluster.IsDraining(&node) &&
			!slices.ContainsFunc(s.pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName == node.Name })
	})
}

// evictionRound begins when nodeweir lists a node's pods.
type evictionRound struct {
	clusterState
	began   time.Time
	evicted int
}

// drainChecker checks nodeweir's evictions, and what they do to the pods that have a budget.
type drainChecker struct {
	*checker

	mu sync.Mutex
	// rounds has the latest of each node, by name.
	rounds  map[string]*evictionRound
	evicted int
	// available names the steady workload's pods that are ready.
	available sets.Set[string]
}

func newDrainChecker(c *checker) *drainChecker {
	return &drainChecker{checker: c, rounds: map[string]*evictionRound{}, available: sets.New[string]()}
}

// onRequest sees each of nodeweir's requests before the API server does.
func (d *drainChecker) onRequest(request *http.Request) (done func(status int)) {
	if node, found := strings.CutPrefix(request.URL.Query().Get("fieldSelector"), "spec.nodeName="); found {
		round := &evictionRound{clusterState: d.readCluster(), began: time.Now()}
		d.mu.Lock()
		defer d.mu.Unlock()
		d.rounds[node] = round
	} else if pod, found := strings.CutSuffix(request.URL.Path, "/eviction"); found {
		return d.onEviction(path.Base(pod))
	}
	return func(int) {}
}

// onEviction requires room for the pod now, or at the start of the round. Nothing can
// reserve room, so pods that arrive during a round may take it.
func (d *drainChecker) onEviction(name string) (done func(status int)) {
	now := d.readCluster()
	i := slices.IndexFunc(now.pods, func(pod corev1.Pod) bool { return pod.Name == name && pod.DeletionTimestamp == nil })
	if i < 0 {
		return func(int) {}
	}
	pod := &now.pods[i]
	d.mu.Lock()
	defer d.mu.Unlock()
	round := d.rounds[pod.Spec.NodeName]
	if round == nil || time.Since(round.began) > roundLasts {
		round = &evictionRound{}
	}
	before, after := round.room(pod)-round.evicted, now.room(pod)
	d.note("nodeweir evicts %s from %s, with room for %d at the start of the round and %d now", name, pod.Spec.NodeName, before, after)
	if max(before, after) < 1 {
		d.fail(fmt.Errorf("%w: %s", errNoPlace, name))
	}
	return func(status int) {
		if status == http.StatusCreated {
			d.mu.Lock()
			defer d.mu.Unlock()
			round.evicted++
			d.evicted++
		}
	}
}

// onPod goes by the pods themselves, so that it does not matter how one was stopped.
func (d *drainChecker) onPod(pod *corev1.Pod, deleted bool) {
	if !maps.Equal(pod.Labels, steady.Selector().MatchLabels) {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case !deleted && pod.DeletionTimestamp == nil && podutil.IsPodReady(pod):
		d.available.Insert(pod.Name)
	case d.available.Has(pod.Name):
		if d.available.Delete(pod.Name); d.available.Len() < minAvailable {
			d.fail(fmt.Errorf("%w: %s stopped on %s, which leaves %v", errBudgetBroken, pod.Name, pod.Spec.NodeName, sets.List(d.available)))
		}
	}
}

func (d *drainChecker) evictions() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.evicted
}

// checkMoved takes nodeweir's own count of the moves that are done.
func (d *drainChecker) checkMoved(done int) error {
	if evicted := d.evictions(); done == 0 || evicted == 0 {
		return fmt.Errorf("%w: %d are done, and %d pods were evicted", errNoMove, done, evicted)
	}
	return nil
}

func (d *drainChecker) checkNodesOpen() error {
	for _, node := range d.readCluster().nodes {
		if node.Spec.Unschedulable || node.Annotations[cluster.DrainAnnotation] != "" || cluster.HasTaintKey(&node, cluster.ConsolidationTaint) {
			return fmt.Errorf("%w: %s", errNodeClosed, node.Name)
		}
	}
	return nil
}
