// Package verdict_test puts the guard's verdicts to a real scheduler.
package verdict_test

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
	"github.com/nodeweir/nodeweir/expander/guard"
	"github.com/nodeweir/nodeweir/internal/cluster"
	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/template"
)

// worldLabel keeps the worlds apart, which share one control plane.
const worldLabel = "world"

var quiet = slog.New(slog.DiscardHandler)

// world is a random cluster with a pool whose nodes are on their way.
type world struct {
	t       *testing.T
	client  kubernetes.Interface
	name    string
	pool    *pool.Pool
	warming []*corev1.Node
	coming  []*corev1.Node
	pending []*corev1.Pod
	// promised has, by pod name, the node that the guard held the pod for.
	promised map[string]string
}

func (w *world) Snapshot() *pool.Snapshot { return pool.NewSnapshot(w.pool) }
func (w *world) PollSoon(string)          {}

// The guard is asked while no scheduler runs. Then every promised node comes up,
// and a scheduler starts. It must find room for all held pods at once, each on the
// node that it was held for, and after that for none of the others.
func TestTheSchedulerBearsVerdictsOut(t *testing.T) {
	plane := controlplane.ForTest(t)
	view := cluster.New(plane.Client, quiet)
	scheduler := require.Value(scheduling.New(t.Context(), view))(t)

	var worlds []*world
	for seed := range uint64(20) {
		w := &world{t: t, client: plane.Client, name: fmt.Sprint("seed-", seed)}
		w.build(rand.New(rand.NewPCG(seed, 3)))
		worlds = append(worlds, w)
	}
	go view.Run(t.Context())
	require.Until(t, "the watches to start", view.Synced)

	reasons := map[guard.Reason]int{}
	for _, w := range worlds {
		for _, hold := range w.ask(view, scheduler) {
			reasons[hold.Reason]++
		}
	}
	for _, w := range worlds {
		w.keepPromises()
	}
	if err := plane.Run(t.Context(), controlplane.Scheduler); err != nil {
		t.Fatal(err)
	}
	needy := 0
	for _, w := range worlds {
		w.schedule(true)
	}
	for _, w := range worlds {
		needy += w.schedule(false)
	}
	t.Logf("held %v; %d pods needed a node", reasons, needy)
	if min(reasons[guard.FitsExistingNode], reasons[guard.FitsWarmingNode], reasons[guard.FitsComingNode], needy) < 20 {
		t.Error("the worlds are too one-sided")
	}
}

func (w *world) build(r *rand.Rand) {
	require.Value(w.client.CoreV1().Namespaces().Create(w.t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: w.name}}, metav1.CreateOptions{}))(w.t)
	for i := range 1 + r.IntN(3) {
		node := ct.RandomNode(r, fmt.Sprint(w.name, "-old-", i))
		w.register(node)
		w.create(ct.On(node.Name, ct.Pod(node.Name, "cpu", fmt.Sprint(r.IntN(900), "m"))))
	}
	set := ct.DaemonSet("agent", "cpu", "300m")
	set.Namespace, set.UID, set.Spec.Selector = w.name, "", &metav1.LabelSelector{MatchLabels: map[string]string{"agent": "yes"}}
	set.Spec.Template.Labels, set.Spec.Template.Spec.NodeSelector = set.Spec.Selector.MatchLabels, map[string]string{"pool": w.name}
	require.Value(w.client.AppsV1().DaemonSets(w.name).Create(w.t.Context(), set, metav1.CreateOptions{}))(w.t)

	w.pool = &pool.Pool{ID: w.name, Name: w.name, Settings: config.Pool{WarmUp: time.Hour}, Machine: &cloud.MachineSpec{
		LaunchConfig: "v1", Zones: []string{"a"}, Labels: map[string]string{worldLabel: w.name, "pool": w.name}, Allocatable: ct.Node("").Status.Allocatable,
	}}
	for i := range r.IntN(5) {
		node := ct.Node(fmt.Sprint(w.name, "-new-", i))
		node.Labels["pool"] = w.name
		w.pool.Instances = append(w.pool.Instances, cloud.Instance{ID: node.Name, State: cloud.Running, LaunchConfig: "v1", Created: time.Now()})
		if r.IntN(2) == 0 {
			w.coming = append(w.coming, node)
			continue
		}
		node.Spec.Taints = []corev1.Taint{{Key: "starting", Effect: corev1.TaintEffectNoSchedule}}
		w.warming = append(w.warming, w.register(node))
	}
	for workload := range 2 + r.IntN(3) {
		for _, pod := range ct.RandomPods(r, workload, 1+r.IntN(9)) {
			// These two depend on the order of placement, which a scheduler does not promise.
			if pod.Spec.TopologySpreadConstraints = nil; pod.Spec.Affinity != nil {
				pod.Spec.Affinity.PodAffinity = nil
			}
			w.pending = append(w.pending, w.create(pod))
		}
	}
}

func (w *world) register(node *corev1.Node) *corev1.Node {
	node.UID, node.Labels[worldLabel] = "", w.name
	return require.Value(w.client.CoreV1().Nodes().Create(w.t.Context(), node, metav1.CreateOptions{}))(w.t)
}

func (w *world) create(pod *corev1.Pod) *corev1.Pod {
	pod = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: pod.Name, Labels: pod.Labels}, Spec: pod.Spec}
	if pod.Spec.NodeSelector == nil {
		pod.Spec.NodeSelector = map[string]string{}
	}
	pod.Spec.NodeSelector[worldLabel] = w.name
	return require.Value(w.client.CoreV1().Pods(w.name).Create(w.t.Context(), pod, metav1.CreateOptions{}))(w.t)
}

func (w *world) ask(view *cluster.Cluster, scheduler *scheduling.Scheduler) []guard.PodHold {
	g := guard.New(guard.Config{
		Settings: config.Guard{Mode: config.Enforce, MaxHold: time.Hour},
		Cluster:  view, Scheduler: scheduler, Claims: w.client.CoreV1(), Pools: w, Templates: template.New(template.Config{Pools: w, Cluster: view}),
		Paused: func() bool { return false }, Events: &record.FakeRecorder{}, Log: quiet,
	})
	request := guard.Request{Options: []guard.Option{{Pool: w.name, Nodes: len(w.pending)}}}
	for i, pod := range w.pending {
		request.Pods, request.Options[0].Pods = append(request.Pods, guard.PodOf(pod)), append(request.Options[0].Pods, i)
	}
	g.Review(w.t.Context(), request)

	w.promised = map[string]string{}
	holds := slices.DeleteFunc(g.Report().Holds, func(hold guard.PodHold) bool { return hold.Reason == guard.NeverFits })
	for _, hold := range holds {
		w.promised[hold.Name] = hold.Instance
	}
	return holds
}

func (w *world) keepPromises() {
	if err := w.client.CoreV1().Pods(w.name).DeleteCollection(w.t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "app"}); err != nil {
		w.t.Fatal(err)
	}
	for _, node := range w.warming {
		node.Spec.Taints = nil
		require.Value(w.client.CoreV1().Nodes().Update(w.t.Context(), node, metav1.UpdateOptions{}))(w.t)
	}
	for _, node := range w.coming {
		w.register(node)
	}
	for _, instance := range w.pool.Instances {
		w.create(ct.On(instance.ID, ct.Pod("agent-"+instance.ID, "cpu", "300m")))
	}
}

// schedule puts either the held pods or the others to the scheduler, and counts them.
func (w *world) schedule(held bool) int {
	var names []string
	for _, pod := range w.pending {
		node, promised := w.promised[pod.Name]
		if promised != held {
			continue
		}
		if held {
			pod.Spec.Affinity = daemonutil.ReplaceDaemonSetPodNodeNameNodeAffinity(pod.Spec.Affinity, node)
		}
		names = append(names, w.create(pod).Name)
	}
	for _, name := range names {
		var pod *corev1.Pod
		require.Until(w.t, "the scheduler to try "+name, func() bool {
			pod = require.Value(w.client.CoreV1().Pods(w.name).Get(w.t.Context(), name, metav1.GetOptions{}))(w.t)
			return len(pod.Status.Conditions) > 0
		})
		if placed := pod.Spec.NodeName != ""; placed != held {
			w.t.Errorf("%s: %s was held for %q, but the scheduler says %q %s", w.name, name, w.promised[name], pod.Spec.NodeName, pod.Status.Conditions[0].Message)
		}
	}
	return len(names)
}
