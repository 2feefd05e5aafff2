package soak

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/internal/cluster"
)

// fakeDrain drains the first of two nodes rightly and wrongly. That node has the steady
// workload's three pods, and the second has room for three.
type fakeDrain struct {
	fakeNodeweir
	drains *drainChecker
	state  *clusterState
}

func newFakeDrain(fail func(error)) fakeDrain {
	var fleet sim.Fleet
	spec := fleet.Add(sim.Spec{Name: shared, Max: 2, Size: 2})
	state := &clusterState{}
	c := newChecker(&fleet, []sim.Spec{spec}, func() clusterState { return *state }, fail)
	f := fakeDrain{fakeNodeweir{c}, newDrainChecker(c), state}
	f.read()
	for i := range spec.Size {
		state.nodes = append(state.nodes, corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("node-", i), Labels: map[string]string{poolLabel: movable}},
			Spec:       corev1.NodeSpec{ProviderID: "sim:///" + f.instance(i)},
			Status:     corev1.NodeStatus{Allocatable: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("2")}},
		})
	}
	f.addPods(steady.Replicas, "node-0")
	return f
}

// addPods adds pods that run on a node, or are pending if it is empty.
func (f fakeDrain) addPods(count int, node string) {
	for range count {
		template := steady.Template()
		pod := corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
		pod.Name, pod.Spec.NodeName = fmt.Sprint("pod-", len(f.state.pods)), node
		if node != "" {
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		}
		f.state.pods = append(f.state.pods, pod)
		f.drains.onPod(&pod, false)
	}
}

func (f fakeDrain) cordon(i int) {
	f.state.nodes[i].Spec.Unschedulable = true
	f.state.nodes[i].Annotations = map[string]string{cluster.DrainAnnotation: "2000-01-01T00:00:00Z"}
}

func (f fakeDrain) beginRound() {
	f.drains.onRequest(httptest.NewRequest(http.MethodGet, "/api/v1/pods?fieldSelector=spec.nodeName%3Dnode-0", nil))(http.StatusOK)
}

func (f fakeDrain) evict(i, status int) {
	f.drains.onRequest(httptest.NewRequest(http.MethodPost, "/api/v1/namespaces/default/pods/"+f.state.pods[i].Name+"/eviction", nil))(status)
}

func (f fakeDrain) stop(i int) { f.drains.onPod(&f.state.pods[i], true) }

func (f fakeDrain) report(err error) {
	if err != nil {
		f.fail(err)
	}
}

var drainCases = []struct {
	name string
	act  func(fakeDrain)
	want error
}{
	{"stopping two pods together", func(f fakeDrain) { f.stop(0); f.stop(1) }, errBudgetBroken},
	{"stopping a pod once the last is replaced", func(f fakeDrain) { f.stop(0); f.addPods(1, "node-1"); f.stop(1) }, nil},
	{"stopping a pod while the last is pending", func(f fakeDrain) { f.stop(0); f.addPods(1, ""); f.stop(1) }, errBudgetBroken},

	{"evicting with room", func(f fakeDrain) { f.addPods(2, "node-1"); f.evict(0, http.StatusCreated) }, nil},
	{"evicting to a full node", func(f fakeDrain) { f.addPods(3, "node-1"); f.beginRound(); f.evict(0, http.StatusCreated) }, errNoPlace},
	{"evicting to a cordoned node", func(f fakeDrain) { f.cordon(1); f.beginRound(); f.evict(0, http.StatusCreated) }, errNoPlace},
	{"evicting to room that pending pods need", func(f fakeDrain) { f.addPods(3, ""); f.beginRound(); f.evict(0, http.StatusCreated) }, errNoPlace},
	{"evicting as pods arrive", func(f fakeDrain) { f.beginRound(); f.addPods(3, ""); f.evict(0, http.StatusCreated) }, nil},
	{"evicting long after the round began", func(f fakeDrain) {
		f.beginRound()
		f.drains.rounds["node-0"].began = time.Now().Add(-time.Minute)
		f.addPods(3, "")
		f.evict(0, http.StatusCreated)
	}, errNoPlace},
	{"evicting two pods to one place", func(f fakeDrain) {
		f.addPods(2, "node-1")
		f.beginRound()
		f.evict(0, http.StatusCreated)
		f.addPods(1, "")
		f.evict(1, http.StatusCreated)
	}, errNoPlace},

	{"terminating a drained node", func(f fakeDrain) { f.cordon(1); f.delete(1) }, nil},
	{"terminating a node with no cordon", func(f fakeDrain) { f.delete(1) }, errUnrequestedTermination},
	{"terminating a node under its pods", func(f fakeDrain) { f.cordon(0); f.delete(0) }, errUnrequestedTermination},

	{"leaving the nodes open", func(f fakeDrain) { f.report(f.drains.checkNodesOpen()) }, nil},
	{"leaving a cordon", func(f fakeDrain) { f.cordon(1); f.report(f.drains.checkNodesOpen()) }, errNodeClosed},
	{"leaving a taint", func(f fakeDrain) {
		f.state.nodes[1].Spec.Taints = []corev1.Taint{{Key: cluster.ConsolidationTaint}}
		f.report(f.drains.checkNodesOpen())
	}, errNodeClosed},

	{"completing a move", func(f fakeDrain) { f.evict(0, http.StatusCreated); f.report(f.drains.checkMoved(1)) }, nil},
	{"completing no move", func(f fakeDrain) { f.evict(0, http.StatusCreated); f.report(f.drains.checkMoved(0)) }, errNoMove},
	{"removing only empty nodes", func(f fakeDrain) { f.evict(0, http.StatusTooManyRequests); f.report(f.drains.checkMoved(1)) }, errNoMove},
}

func TestDrainCheckerDetectsViolations(t *testing.T) {
	for _, tc := range drainCases {
		t.Run(tc.name, func(t *testing.T) {
			var got error
			f := newFakeDrain(func(err error) { got = errors.Join(got, err) })
			if tc.act(f); !errors.Is(got, tc.want) {
				t.Errorf("the checker found %v, want %v, after:\n%s", got, tc.want, f.history())
			}
		})
	}
}
