package disruption_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/config/configtest"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
)

const (
	poolID = "spot"
	// boot is from an order to its Node, and grace from an eviction to the pod's end.
	boot, grace = time.Minute, 20 * time.Second
)

// world is a cluster on a virtual clock. The pools, the policy, the provider and
// the scheduler's filters are real; the API server, the kubelets, the workload
// controllers and the autoscaler are models.
type world struct {
	*ct.Cluster
	t         *testing.T
	cloud     *cloudtest.Cloud
	scheduler *scheduling.Scheduler
	rules     config.PoolRules
	// main is the replica that the autoscaler calls.
	main *replica

	// mu guards the rest, and makes each model's turn one atomic change.
	mu         sync.Mutex
	api        api
	autoscaler autoscaler
	nodes      map[string]*corev1.Node
	pods       map[string]*corev1.Pod
	apps       map[string]*app
	ordered    map[string]time.Time
	serial     int
	// soldOut fails launches. joining changes a new node before it registers.
	soldOut bool
	joining func(*corev1.Node)
	// slowToDie keeps a deleted machine running, as a lifecycle hook does.
	slowToDie bool

	// removals are the drains that disturbed a node, and deaths the machines that ended.
	removals, deaths []happening
	evictions        []happening
	longestPending   time.Duration
	largest          int
}

type happening struct {
	node string
	at   time.Time
	age  time.Duration
}

// app is a ReplicaSet.
type app struct {
	replicas int
	cpu      string
	// startup is from binding to ready. budgeted lets one pod be unready at a time,
	// and frozen none.
	startup          time.Duration
	budgeted, frozen bool
	adjust           func(*corev1.Pod)
}

// scenario runs a test with one pool under a rule, such as "maxNodeAge: 1h". Its
// first nodes have the given ages, and are named spot/1, spot/2 and so on.
func scenario(t *testing.T, rule string, ages []time.Duration, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{
			Cluster: &ct.Cluster{}, t: t, cloud: cloudtest.New(cloudtest.Counted), rules: parseRule(t, rule),
			nodes: map[string]*corev1.Node{}, pods: map[string]*corev1.Pod{}, apps: map[string]*app{}, ordered: map[string]time.Time{},
			autoscaler: autoscaler{unneededFor: 10 * time.Minute, unneeded: map[string]time.Time{}},
		}
		var err error
		if w.scheduler, err = scheduling.New(t.Context(), w); err != nil {
			t.Fatal(err)
		}
		w.cloud.Add(poolID, len(ages))
		for i, age := range ages {
			node := ct.Node(nodeName(i + 1))
			node.CreationTimestamp = metav1.NewTime(time.Now().Add(-age))
			w.putNode(node)
		}
		w.main = w.startReplica()
		w.every(5*time.Second, func(context.Context) { w.locked(w.turn) })
		w.every(8*time.Second, w.autoscale)
		test(w)
	})
}

func nodeName(n int) string { return fmt.Sprint(poolID, "/", n) }

func aged(count int, age time.Duration) []time.Duration {
	return slices.Repeat([]time.Duration{age}, count)
}

func parseRule(t *testing.T, rule string) config.PoolRules {
	t.Helper()
	parsed, err := configtest.ParsePools("[{match: spot, " + rule + "}]")
	if err != nil {
		t.Fatal(err)
	}
	return parsed.Pools
}

func (w *world) every(pause time.Duration, do func(context.Context)) {
	var running sync.WaitGroup
	w.t.Cleanup(running.Wait)
	running.Go(func() {
		for {
			select {
			case <-w.t.Context().Done():
				return
			case <-time.After(pause):
				do(w.t.Context())
			}
		}
	})
}

func (w *world) locked(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

// pass lets time go by, after which a test may read the world without its lock.
func (w *world) pass(d time.Duration) {
	// To the race detector, a sleep does not put those reads before later writes.
	w.locked(func() {})
	time.Sleep(d)
	synctest.Wait()
}

func (w *world) await(what string, done func() bool) {
	w.t.Helper()
	for start := time.Now(); !done(); w.pass(time.Second) {
		if time.Since(start) > 3*time.Hour {
			w.t.Fatalf("gave up waiting for %s; events: %q", what, w.api.events)
		}
	}
}

func (w *world) Nodes() (nodes []*corev1.Node) {
	w.locked(func() { nodes = slices.Collect(maps.Values(w.nodes)) })
	return nodes
}

func (*world) DaemonSets() []*appsv1.DaemonSet { return nil }

func (w *world) putNode(node *corev1.Node) {
	w.Put(node)
	w.nodes[node.Name] = node
}

func (w *world) changeNode(name string, change func(*corev1.Node)) {
	node := w.nodes[name].DeepCopy()
	change(node)
	w.putNode(node)
}

func (w *world) editNode(n int, change func(*corev1.Node)) {
	w.locked(func() { w.changeNode(nodeName(n), change) })
}

func (w *world) putPod(pod *corev1.Pod) {
	w.Put(pod)
	w.pods[pod.Name] = pod
}

// deploy starts an app, whose pods are at once placed and ready.
func (w *world) deploy(name string, a app) {
	w.locked(func() {
		w.apps[name] = &a
		w.replicate()
		w.schedule(time.Now().Add(-a.startup))
	})
}

func (w *world) turn() {
	w.launch()
	for name, pod := range w.pods {
		if pod.DeletionTimestamp != nil && !pod.DeletionTimestamp.After(time.Now()) || pod.Spec.NodeName != "" && w.nodes[pod.Spec.NodeName] == nil {
			w.Delete(pod)
			delete(w.pods, name)
		}
	}
	w.replicate()
	w.schedule(time.Now())
}

func (w *world) launch() {
	w.cloud.Edit(poolID, func(g *cloudtest.Group) {
		w.largest = max(w.largest, g.Target)
		for _, instance := range slices.Clone(g.Instances) {
			switch node := w.nodes[instance.ID]; {
			case instance.State == cloud.Ordered && w.soldOut:
				g.SellOut()
			case instance.State == cloud.Ordered:
				g.Launch(1)
				g.Instance(instance.ID).LaunchConfig, w.ordered[instance.ID] = g.Machine.LaunchConfig, time.Now()
			case instance.State == cloud.Deleting && !w.slowToDie:
				g.Drop(instance.ID)
				w.bury(node)
			case node == nil && time.Since(w.ordered[instance.ID]) >= boot:
				if node = ct.Node(instance.ID); w.joining != nil {
					w.joining(node)
				}
				w.putNode(node)
			}
		}
	})
}

func (w *world) bury(node *corev1.Node) {
	if node == nil {
		return
	}
	if pods := w.PodsOn(node.Name); len(pods) > 0 {
		w.t.Errorf("node %s was deleted under pod %s", node.Name, pods[0].Name)
	}
	w.disturbed(node)
	w.deaths = append(w.deaths, w.happening(node))
	w.Delete(node)
	delete(w.nodes, node.Name)
}

func (w *world) happening(node *corev1.Node) happening {
	return happening{node.Name, time.Now(), time.Since(node.CreationTimestamp.Time)}
}

// disturbed notes a removal as of the node's mark, once it has had an effect.
func (w *world) disturbed(node *corev1.Node) {
	marked := happening{node: node.Name, at: w.api.marked[node.Name]}
	if !slices.Contains(w.removals, marked) {
		w.removals = append(w.removals, marked)
	}
}

func (w *world) livePods(app string) []*corev1.Pod {
	var pods []*corev1.Pod
	for _, name := range slices.Sorted(maps.Keys(w.pods)) {
		if pod := w.pods[name]; pod.DeletionTimestamp == nil && (app == "" || pod.Labels["app"] == app) {
			pods = append(pods, pod)
		}
	}
	return pods
}

func (w *world) replicate() {
	for _, name := range slices.Sorted(maps.Keys(w.apps)) {
		a, pods := w.apps[name], w.livePods(name)
		for _, surplus := range pods[min(len(pods), a.replicas):] {
			w.terminate(surplus)
		}
		for range a.replicas - len(pods) {
			w.serial++
			pod := ct.Pod(fmt.Sprint(name, "-", w.serial), "cpu", a.cpu)
			pod.Labels = map[string]string{"app": name}
			pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: name, Controller: new(true)}}
			if a.adjust != nil {
				a.adjust(pod)
			}
			w.putPod(pod)
		}
	}
}

func (w *world) terminate(pod *corev1.Pod) {
	pod = pod.DeepCopy()
	pod.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(grace)))
	w.putPod(pod)
}

// schedule puts each pending pod on the emptiest node that admits it.
func (w *world) schedule(now time.Time) {
	for _, pod := range w.livePods("") {
		if pod.Spec.NodeName != "" {
			continue
		}
		w.longestPending = max(w.longestPending, time.Since(pod.CreationTimestamp.Time))
		nodes := slices.DeleteFunc(slices.Collect(maps.Values(w.nodes)), func(node *corev1.Node) bool {
			zone := pod.Spec.NodeSelector[corev1.LabelTopologyZone]
			closed := (!cluster.IsUsable(node) || len(node.Spec.Taints) > 0) && len(pod.Spec.Tolerations) == 0
			return closed || w.freeCPU(node) < cpuOf(pod) || zone != "" && zone != node.Labels[corev1.LabelTopologyZone]
		})
		if len(nodes) > 0 {
			best := slices.MinFunc(nodes, func(a, b *corev1.Node) int {
				return cmp.Or(cmp.Compare(w.freeCPU(b), w.freeCPU(a)), cmp.Compare(a.Name, b.Name))
			})
			pod = ct.On(best.Name, pod.DeepCopy())
			pod.Status.StartTime = new(metav1.NewTime(now))
			w.putPod(pod)
		}
	}
}

func cpuOf(pod *corev1.Pod) int64 {
	return pod.Spec.Containers[0].Resources.Requests.Cpu().MilliValue()
}

func (w *world) freeCPU(node *corev1.Node) int64 {
	free := node.Status.Allocatable.Cpu().MilliValue()
	for _, pod := range w.PodsOn(node.Name) {
		free -= cpuOf(pod)
	}
	return free
}

func (w *world) target() int { return w.cloud.Truth(poolID).Target }

func (w *world) cordoned() []string {
	var names []string
	for _, node := range w.Nodes() {
		if _, marked := node.Annotations[cluster.RotationAnnotation]; marked || node.Spec.Unschedulable {
			names = append(names, node.Name)
		}
	}
	return names
}

func (w *world) told(reason, detail string) bool {
	return slices.ContainsFunc(w.api.events, func(event string) bool { return strings.HasPrefix(event, reason) && strings.Contains(event, detail) })
}

func (w *world) wantEvent(reason, detail string) {
	w.t.Helper()
	if !w.told(reason, detail) {
		w.t.Errorf("no %s Event says %q: %q", reason, detail, w.api.events)
	}
}

func (w *world) wantWarning(text string) {
	w.t.Helper()
	if warnings := w.main.warnings(); !strings.Contains(warnings, text) {
		w.t.Errorf("no warning says %q: %q", text, warnings)
	}
}

func (w *world) wantUntouched() {
	w.t.Helper()
	if len(w.evictions) > 0 || len(w.cordoned()) > 0 {
		w.t.Errorf("evictions %v and cordons %v, want none", w.evictions, w.cordoned())
	}
}

// wantReplaced checks that spot/1 has gone, and that nothing is left over.
func (w *world) wantReplaced(target int) {
	w.t.Helper()
	if _, stays := w.Node(nodeName(1)); stays || w.target() != target || len(w.cordoned()) > 0 {
		w.t.Errorf("old node stays: %t, target %d, cordoned %v; want it gone, %d and none; events: %q", stays, w.target(), w.cordoned(), target, w.api.events)
	}
}
