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
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeweir/nodeweir/internal/cluster"
	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/config/configtest"
	"github.com/nodeweir/nodeweir/internal/plan"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
)

const (
	poolID = "spot"
	// boot is from an order to its Node, and grace from an eviction to the pod's end.
	boot, grace = time.Minute, 20 * time.Second
)

// fixture is a cluster on a virtual clock. The pools, the policy, the provider and the
// scheduler's filters are real. The API server, the kubelets, the workload controllers
// and the autoscaler are fakes.
type fixture struct {
	*ct.Cluster
	t         *testing.T
	cloud     *cloudtest.Cloud
	scheduler *scheduling.Scheduler
	rules     config.PoolRules
	groups    []group
	// main is the replica that the autoscaler calls.
	main *replica

	// mu guards the rest, and makes each step of a fake one atomic change.
	mu         sync.Mutex
	api        api
	autoscaler autoscaler
	nodes      map[string]*corev1.Node
	pods       map[string]*corev1.Pod
	apps       map[string]*app
	ordered    map[string]time.Time
	serial     int
	// soldOut fails the launches of the pool spot. joining changes a new node before it registers.
	soldOut bool
	joining func(*corev1.Node)
	// slowToTerminate keeps a deleted instance running, as a lifecycle hook does.
	slowToTerminate bool
	// byScore has the scheduler's score plugins choose a pod's node.
	byScore bool
	// beforePoolsAndNodes runs just before the controller reads the nodes' phases.
	beforePoolsAndNodes func()

	// removals are the drains that disrupted a node, and terminations the instances that were terminated.
	removals, terminations []nodeEvent
	evictions              []nodeEvent
	longestPending         time.Duration
	largest                int
	mostCordoned           int
}

type nodeEvent struct {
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
	// stateful replaces a pod only once it has gone, as a StatefulSet does.
	stateful bool
	adjust   func(*corev1.Pod)
}

// group is a pool in one zone. Its first nodes have the given ages, and are named ID/1, ID/2 and so on.
type group struct {
	id, zone string
	cpus     int
	ages     []time.Duration
}

func (g group) node(name string) *corev1.Node {
	node := ct.Node(name)
	node.Labels[corev1.LabelTopologyZone] = g.zone
	node.Status.Capacity[corev1.ResourceCPU] = *resource.NewQuantity(int64(g.cpus), resource.DecimalSI)
	node.Status.Allocatable[corev1.ResourceCPU] = *resource.NewMilliQuantity(int64(1000*g.cpus-70), resource.DecimalSI)
	return node
}

// scenario runs a test with the one pool spot under a rule, such as "maxNodeAge: 1h".
func scenario(t *testing.T, rule string, ages []time.Duration, test func(*fixture)) {
	t.Helper()
	scenarioWithGroups(t, parseRule(t, rule), []group{{poolID, "a", 2, ages}}, test)
}

func scenarioWithGroups(t *testing.T, rules config.PoolRules, groups []group, test func(*fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{
			Cluster: &ct.Cluster{}, t: t, cloud: cloudtest.New(cloudtest.Counted), rules: rules, groups: groups,
			nodes: map[string]*corev1.Node{}, pods: map[string]*corev1.Pod{}, apps: map[string]*app{}, ordered: map[string]time.Time{},
			autoscaler: autoscaler{unneededFor: 10 * time.Minute, unneeded: map[string]time.Time{}},
		}
		var err error
		if f.scheduler, err = scheduling.New(t.Context(), f); err != nil {
			t.Fatal(err)
		}
		for _, g := range groups {
			f.cloud.Add(g.id, len(g.ages))
			f.cloud.Edit(g.id, func(added *cloudtest.Group) {
				status := g.node("").Status
				added.MachineSpec.Zones, added.MachineSpec.Capacity, added.MachineSpec.Allocatable = []string{g.zone}, status.Capacity, status.Allocatable
			})
			for i, age := range g.ages {
				node := g.node(fmt.Sprint(g.id, "/", i+1))
				node.CreationTimestamp = metav1.NewTime(time.Now().Add(-age))
				f.putNode(node)
			}
		}
		f.main = f.startReplica()
		f.every(5*time.Second, func(context.Context) { f.locked(f.step) })
		f.every(8*time.Second, f.autoscale)
		test(f)
	})
}

func nodeName(n int) string { return fmt.Sprint(poolID, "/", n) }

func aged(count int, age time.Duration) []time.Duration {
	return slices.Repeat([]time.Duration{age}, count)
}

func parseRule(t *testing.T, rule string) config.PoolRules {
	t.Helper()
	return parseRules(t, "{match: spot, "+rule+"}")
}

func parseRules(t *testing.T, rules string) config.PoolRules {
	t.Helper()
	parsed, err := configtest.ParsePools("[" + rules + "]")
	if err != nil {
		t.Fatal(err)
	}
	return parsed.Pools
}

func (f *fixture) every(pause time.Duration, do func(context.Context)) {
	var running sync.WaitGroup
	f.t.Cleanup(running.Wait)
	running.Go(func() {
		for {
			select {
			case <-f.t.Context().Done():
				return
			case <-time.After(pause):
				do(f.t.Context())
			}
		}
	})
}

func (f *fixture) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

// advance lets time pass, after which a test may read the fixture without its lock.
func (f *fixture) advance(d time.Duration) {
	// To the race detector, a sleep does not put those reads before later writes.
	f.locked(func() {})
	time.Sleep(d)
	synctest.Wait()
}

func (f *fixture) await(what string, done func() bool) {
	f.t.Helper()
	for start := time.Now(); !done(); f.advance(time.Second) {
		if time.Since(start) > 3*time.Hour {
			f.t.Fatalf("gave up waiting for %s; events: %q", what, f.api.events)
		}
	}
}

func (f *fixture) Nodes() (nodes []*corev1.Node) {
	f.locked(func() { nodes = slices.Collect(maps.Values(f.nodes)) })
	return nodes
}

func (*fixture) DaemonSets() []*appsv1.DaemonSet { return nil }

func (f *fixture) putNode(node *corev1.Node) {
	f.Put(node)
	f.nodes[node.Name] = node
}

func (f *fixture) changeNode(name string, change func(*corev1.Node)) {
	node := f.nodes[name].DeepCopy()
	change(node)
	f.putNode(node)
}

func (f *fixture) editNode(n int, change func(*corev1.Node)) {
	f.locked(func() { f.changeNode(nodeName(n), change) })
}

func (f *fixture) putPod(pod *corev1.Pod) {
	f.Put(pod)
	f.pods[pod.Name] = pod
}

// deploy starts an app, whose pods are at once placed and ready.
func (f *fixture) deploy(name string, a app) {
	f.locked(func() {
		f.apps[name] = &a
		f.replicate()
		f.schedule(time.Now().Add(-a.startup))
	})
}

func (f *fixture) step() {
	for _, g := range f.groups {
		f.launch(g)
	}
	for name, pod := range f.pods {
		if pod.DeletionTimestamp != nil && !pod.DeletionTimestamp.After(time.Now()) || pod.Spec.NodeName != "" && f.nodes[pod.Spec.NodeName] == nil {
			f.Delete(pod)
			delete(f.pods, name)
		}
	}
	f.replicate()
	f.schedule(time.Now())
}

func (f *fixture) launch(of group) {
	f.cloud.Edit(of.id, func(g *cloudtest.Group) {
		f.largest = max(f.largest, g.Target)
		for _, instance := range slices.Clone(g.Instances) {
			switch node := f.nodes[instance.ID]; {
			case instance.State == cloud.Ordered && f.soldOut && of.id == poolID:
				g.FailOrders()
			case instance.State == cloud.Ordered:
				g.Launch(1)
				g.Instance(instance.ID).LaunchConfig, f.ordered[instance.ID] = g.MachineSpec.LaunchConfig, time.Now()
			case instance.State == cloud.Deleting && !f.slowToTerminate:
				g.Drop(instance.ID)
				f.deleteNode(node)
			case node == nil && time.Since(f.ordered[instance.ID]) >= boot:
				if node = of.node(instance.ID); f.joining != nil {
					f.joining(node)
				}
				f.putNode(node)
			}
		}
	})
}

func (f *fixture) deleteNode(node *corev1.Node) {
	if node == nil {
		return
	}
	if pods := f.PodsOn(node.Name); len(pods) > 0 {
		f.t.Errorf("node %s was deleted under pod %s", node.Name, pods[0].Name)
	}
	f.recordRemoval(node)
	f.terminations = append(f.terminations, f.nodeEvent(node))
	f.Delete(node)
	delete(f.nodes, node.Name)
}

func (f *fixture) nodeEvent(node *corev1.Node) nodeEvent {
	return nodeEvent{node.Name, time.Now(), time.Since(node.CreationTimestamp.Time)}
}

// recordRemoval records a removal that has had an effect, dated from the node's taint or cordon.
func (f *fixture) recordRemoval(node *corev1.Node) {
	marked := nodeEvent{node: node.Name, at: f.api.marked[node.Name]}
	if !slices.Contains(f.removals, marked) {
		f.removals = append(f.removals, marked)
	}
}

func (f *fixture) livePods(app string) []*corev1.Pod {
	var pods []*corev1.Pod
	for _, name := range slices.Sorted(maps.Keys(f.pods)) {
		if pod := f.pods[name]; pod.DeletionTimestamp == nil && (app == "" || pod.Labels["app"] == app) {
			pods = append(pods, pod)
		}
	}
	return pods
}

func (f *fixture) replicate() {
	for _, name := range slices.Sorted(maps.Keys(f.apps)) {
		a, pods := f.apps[name], f.livePods(name)
		for _, surplus := range pods[min(len(pods), a.replicas):] {
			f.terminate(surplus)
		}
		for _, pod := range f.pods {
			if a.stateful && pod.Labels["app"] == name && pod.DeletionTimestamp != nil {
				pods = append(pods, pod)
			}
		}
		for range a.replicas - len(pods) {
			f.serial++
			pod := ct.Pod(fmt.Sprint(name, "-", f.serial), "cpu", a.cpu)
			pod.Labels = map[string]string{"app": name}
			pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: name, UID: types.UID(name), Controller: new(true)}}
			if a.adjust != nil {
				a.adjust(pod)
			}
			f.putPod(pod)
		}
	}
}

func (f *fixture) terminate(pod *corev1.Pod) {
	pod = pod.DeepCopy()
	pod.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(grace)))
	f.putPod(pod)
}

// schedule puts each pending pod on the emptiest node that it fits, without a PreferNoSchedule taint if it can.
func (f *fixture) schedule(now time.Time) {
	for _, pod := range f.livePods("") {
		if pod.Spec.NodeName != "" {
			continue
		}
		f.longestPending = max(f.longestPending, time.Since(pod.CreationTimestamp.Time))
		nodes := slices.DeleteFunc(slices.Collect(maps.Values(f.nodes)), func(node *corev1.Node) bool {
			zone := pod.Spec.NodeSelector[corev1.LabelTopologyZone]
			closed := (!cluster.IsUsable(node) || slices.ContainsFunc(node.Spec.Taints, cluster.BlocksScheduling)) && len(pod.Spec.Tolerations) == 0
			return closed || f.freeCPU(node) < cpuOf(pod) || zone != "" && zone != node.Labels[corev1.LabelTopologyZone]
		})
		left := func(node *corev1.Node) float64 {
			return float64(f.freeCPU(node)-cpuOf(pod)) / float64(node.Status.Allocatable.Cpu().MilliValue())
		}
		if len(nodes) > 0 {
			best := slices.MinFunc(nodes, func(a, b *corev1.Node) int {
				return cmp.Or(cmp.Compare(len(a.Spec.Taints), len(b.Spec.Taints)), cmp.Compare(left(b), left(a)), cmp.Compare(a.Name, b.Name))
			})
			if f.byScore {
				best = f.bestScored(pod, nodes)
			}
			pod = ct.On(best.Name, pod.DeepCopy())
			pod.Status.StartTime = new(metav1.NewTime(now))
			f.putPod(pod)
		}
	}
}

func (f *fixture) bestScored(pod *corev1.Pod, nodes []*corev1.Node) (best *corev1.Node) {
	err := f.scheduler.WithSnapshot(context.Background(), func(snapshot *scheduling.Snapshot) error {
		feasible := slices.DeleteFunc(slices.Collect(snapshot.Nodes()), func(n *scheduling.Node) bool { return !slices.Contains(nodes, f.nodes[n.Name]) })
		slices.SortFunc(feasible, func(a, b *scheduling.Node) int { return cmp.Compare(a.Name, b.Name) })
		best = plan.PlaceEvicted(snapshot, []*scheduling.Pod{scheduling.NewPod(pod)}, feasible)[0].Node
		return nil
	})
	if err != nil {
		f.t.Error(err)
	}
	return best
}

func cpuOf(pod *corev1.Pod) int64 {
	return pod.Spec.Containers[0].Resources.Requests.Cpu().MilliValue()
}

func (f *fixture) freeCPU(node *corev1.Node) int64 {
	free := node.Status.Allocatable.Cpu().MilliValue()
	for _, pod := range f.PodsOn(node.Name) {
		free -= cpuOf(pod)
	}
	return free
}

func (f *fixture) target() int { return f.cloud.Actual(poolID).Target }

func (f *fixture) cordoned() []string {
	var names []string
	for _, node := range f.Nodes() {
		if _, marked := node.Annotations[cluster.DrainAnnotation]; marked || node.Spec.Unschedulable || cluster.HasTaintKey(node, cluster.ConsolidationTaint) {
			names = append(names, node.Name)
		}
	}
	return names
}

func (f *fixture) hasEvent(reason, detail string) bool {
	return slices.ContainsFunc(f.api.events, func(event string) bool { return strings.HasPrefix(event, reason) && strings.Contains(event, detail) })
}

func (f *fixture) wantEvent(reason, detail string) {
	f.t.Helper()
	if !f.hasEvent(reason, detail) {
		f.t.Errorf("no %s Event says %q: %q", reason, detail, f.api.events)
	}
}

func (f *fixture) wantWarning(text string) {
	f.t.Helper()
	for _, warning := range f.main.controller.Report(f.main.pool()).Warnings {
		if warning.Fix == "" {
			f.t.Errorf("warning %q has no fix", warning)
		}
	}
	if warnings := f.main.warnings(); !strings.Contains(warnings, text) {
		f.t.Errorf("no warning says %q: %q", text, warnings)
	}
}

func (f *fixture) wantUntouched() {
	f.t.Helper()
	if len(f.evictions) > 0 || len(f.cordoned()) > 0 {
		f.t.Errorf("evictions %v and cordons %v, want none", f.evictions, f.cordoned())
	}
}

// wantReplaced checks that spot/1 has gone, and that nothing is left over.
func (f *fixture) wantReplaced(target int) {
	f.t.Helper()
	if _, stays := f.Node(nodeName(1)); stays || f.target() != target || len(f.cordoned()) > 0 {
		f.t.Errorf("old node stays: %t, target %d, cordoned %v; want it gone, %d and none; events: %q", stays, f.target(), f.cordoned(), target, f.api.events)
	}
}
