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

// caseLabel keeps each case's pods on its own nodes, since all cases share one control plane.
const caseLabel = "case"

var quiet = slog.New(slog.DiscardHandler)

// testCase is a random cluster with a pool whose nodes are upcoming.
type testCase struct {
	t       *testing.T
	client  kubernetes.Interface
	name    string
	pool    *pool.Pool
	warming []*corev1.Node
	coming  []*corev1.Node
	pending []*corev1.Pod
	// heldFor maps a pod's name to the node that the guard held the pod for.
	heldFor map[string]string
}

func (c *testCase) Snapshot() *pool.Snapshot { return pool.NewSnapshot(c.pool) }
func (c *testCase) PollSoon(string)          {}

// The guard is asked while no scheduler runs. Then every upcoming node comes up,
// and a scheduler starts. It must find room for all held pods at once, each on the
// node that it was held for, and after that for none of the others.
func TestTheSchedulerBearsVerdictsOut(t *testing.T) {
	plane := controlplane.ForTest(t)
	view := cluster.New(plane.Client, quiet)
	scheduler := require.Value(scheduling.New(t.Context(), view))(t)

	var cases []*testCase
	for seed := range uint64(20) {
		c := &testCase{t: t, client: plane.Client, name: fmt.Sprint("seed-", seed)}
		c.build(rand.New(rand.NewPCG(seed, 3)))
		cases = append(cases, c)
	}
	go view.Run(t.Context())
	require.Until(t, "the watches to start", view.Synced)

	reasons := map[guard.Reason]int{}
	for _, c := range cases {
		for _, hold := range c.ask(view, scheduler) {
			reasons[hold.Reason]++
		}
	}
	for _, c := range cases {
		c.startNodes()
	}
	if err := plane.Run(t.Context(), controlplane.Scheduler); err != nil {
		t.Fatal(err)
	}
	notHeld := 0
	for _, c := range cases {
		c.schedule(true)
	}
	for _, c := range cases {
		notHeld += c.schedule(false)
	}
	t.Logf("held %v; %d pods needed a node", reasons, notHeld)
	if min(reasons[guard.FitsExistingNode], reasons[guard.FitsWarmingNode], reasons[guard.FitsComingNode], notHeld) < 20 {
		t.Error("the random cases cover some outcome fewer than 20 times")
	}
}

func (c *testCase) build(r *rand.Rand) {
	require.Value(c.client.CoreV1().Namespaces().Create(c.t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: c.name}}, metav1.CreateOptions{}))(c.t)
	for i := range 1 + r.IntN(3) {
		node := ct.RandomNode(r, fmt.Sprint(c.name, "-old-", i))
		c.register(node)
		c.create(ct.On(node.Name, ct.Pod(node.Name, "cpu", fmt.Sprint(r.IntN(900), "m"))))
	}
	set := ct.DaemonSet("agent", "cpu", "300m")
	set.Namespace, set.UID, set.Spec.Selector = c.name, "", &metav1.LabelSelector{MatchLabels: map[string]string{"agent": "yes"}}
	set.Spec.Template.Labels, set.Spec.Template.Spec.NodeSelector = set.Spec.Selector.MatchLabels, map[string]string{"pool": c.name}
	require.Value(c.client.AppsV1().DaemonSets(c.name).Create(c.t.Context(), set, metav1.CreateOptions{}))(c.t)

	c.pool = &pool.Pool{ID: c.name, Name: c.name, Settings: config.Pool{WarmUp: time.Hour}, MachineSpec: &cloud.MachineSpec{
		LaunchConfig: "v1", Zones: []string{"a"}, Labels: map[string]string{caseLabel: c.name, "pool": c.name}, Allocatable: ct.Node("").Status.Allocatable,
	}}
	for i := range r.IntN(5) {
		node := ct.Node(fmt.Sprint(c.name, "-new-", i))
		node.Labels["pool"] = c.name
		c.pool.Instances = append(c.pool.Instances, cloud.Instance{ID: node.Name, State: cloud.Running, LaunchConfig: "v1", Created: time.Now()})
		if r.IntN(2) == 0 {
			c.coming = append(c.coming, node)
			continue
		}
		node.Spec.Taints = []corev1.Taint{{Key: "starting", Effect: corev1.TaintEffectNoSchedule}}
		c.warming = append(c.warming, c.register(node))
	}
	for workload := range 2 + r.IntN(3) {
		for _, pod := range ct.RandomPods(r, workload, 1+r.IntN(9)) {
			// These two depend on the order of placement, which a scheduler does not promise.
			if pod.Spec.TopologySpreadConstraints = nil; pod.Spec.Affinity != nil {
				pod.Spec.Affinity.PodAffinity = nil
			}
			c.pending = append(c.pending, c.create(pod))
		}
	}
}

func (c *testCase) register(node *corev1.Node) *corev1.Node {
	node.UID, node.Labels[caseLabel] = "", c.name
	return require.Value(c.client.CoreV1().Nodes().Create(c.t.Context(), node, metav1.CreateOptions{}))(c.t)
}

func (c *testCase) create(pod *corev1.Pod) *corev1.Pod {
	pod = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: pod.Name, Labels: pod.Labels}, Spec: pod.Spec}
	if pod.Spec.NodeSelector == nil {
		pod.Spec.NodeSelector = map[string]string{}
	}
	pod.Spec.NodeSelector[caseLabel] = c.name
	return require.Value(c.client.CoreV1().Pods(c.name).Create(c.t.Context(), pod, metav1.CreateOptions{}))(c.t)
}

func (c *testCase) ask(view *cluster.Cluster, scheduler *scheduling.Scheduler) []guard.PodHold {
	g := guard.New(guard.Config{
		Settings: config.Guard{Mode: config.Enforce, MaxHold: time.Hour},
		Cluster:  view, Scheduler: scheduler, Claims: c.client.CoreV1(), Pools: c, Templates: template.New(template.Config{Pools: c, Cluster: view}),
		Paused: func() bool { return false }, Events: &record.FakeRecorder{}, Log: quiet,
	})
	request := guard.Request{Options: []guard.Option{{PoolID: c.name, RequestedNodes: len(c.pending)}}}
	for i, pod := range c.pending {
		request.Pods, request.Options[0].Pods = append(request.Pods, guard.PodOf(pod)), append(request.Options[0].Pods, i)
	}
	g.Review(c.t.Context(), request)

	c.heldFor = map[string]string{}
	holds := slices.DeleteFunc(g.Report().Holds, func(hold guard.PodHold) bool { return hold.Reason == guard.NeverFits })
	for _, hold := range holds {
		c.heldFor[hold.Name] = hold.Instance
	}
	return holds
}

func (c *testCase) startNodes() {
	if err := c.client.CoreV1().Pods(c.name).DeleteCollection(c.t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "app"}); err != nil {
		c.t.Fatal(err)
	}
	for _, node := range c.warming {
		node.Spec.Taints = nil
		require.Value(c.client.CoreV1().Nodes().Update(c.t.Context(), node, metav1.UpdateOptions{}))(c.t)
	}
	for _, node := range c.coming {
		c.register(node)
	}
	for _, instance := range c.pool.Instances {
		c.create(ct.On(instance.ID, ct.Pod("agent-"+instance.ID, "cpu", "300m")))
	}
}

// schedule puts either the held pods or the others to the scheduler, and counts them.
func (c *testCase) schedule(held bool) int {
	var names []string
	for _, pod := range c.pending {
		node, isHeld := c.heldFor[pod.Name]
		if isHeld != held {
			continue
		}
		if held {
			pod.Spec.Affinity = daemonutil.ReplaceDaemonSetPodNodeNameNodeAffinity(pod.Spec.Affinity, node)
		}
		names = append(names, c.create(pod).Name)
	}
	for _, name := range names {
		var pod *corev1.Pod
		require.Until(c.t, "the scheduler to try "+name, func() bool {
			pod = require.Value(c.client.CoreV1().Pods(c.name).Get(c.t.Context(), name, metav1.GetOptions{}))(c.t)
			return len(pod.Status.Conditions) > 0
		})
		if placed := pod.Spec.NodeName != ""; placed != held {
			c.t.Errorf("%s: %s was held for %q, but the scheduler says %q %s", c.name, name, c.heldFor[name], pod.Spec.NodeName, pod.Status.Conditions[0].Message)
		}
	}
	return len(names)
}
