package verdict_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
	"github.com/nodeweir/nodeweir/internal/cluster"
	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/plan"
	"github.com/nodeweir/nodeweir/internal/scheduling"
)

// planCase is random workloads, and the pools that they may use.
type planCase struct {
	t      *testing.T
	client kubernetes.Interface
	name   string
	random *rand.Rand
	pools  []plan.Pool

	workloads, pods, nodes int
}

// newPlanCases creates the pods of each seed, and returns once the planner can see them all.
func newPlanCases(t *testing.T, seeds int) ([]*planCase, *scheduling.Scheduler) {
	plane := controlplane.ForTest(t, controlplane.Scheduler)
	watched := cluster.New(plane.Client, quiet)
	scheduler := require.Value(scheduling.New(t.Context(), watched))(t)
	go watched.Run(t.Context())
	require.Until(t, "the watches to start", watched.Synced)

	cases := make([]*planCase, seeds)
	for seed := range cases {
		cases[seed] = &planCase{t: t, client: plane.Client, name: fmt.Sprint("seed-", seed), random: rand.New(rand.NewPCG(uint64(seed), 5))}
		cases[seed].build()
	}
	for _, pod := range require.Value(plane.Client.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{}))(t).Items {
		require.Until(t, "the watch to show "+pod.Name, func() bool { return watched.SawPodsUpTo(pod.ResourceVersion) })
	}
	return cases, scheduler
}

// Each node has a taint that only the pods planned for it tolerate. That keeps the scheduler
// to the plan, and leaves it to judge every other rule: a spread counts tainted nodes too.
func TestTheSchedulerPlacesEveryPodAsPlanned(t *testing.T) {
	const plannedFor = "example.com/planned-for"
	cases, scheduler := newPlanCases(t, 40)
	for _, c := range cases {
		nodes, nodeOf := c.plan(scheduler)
		for _, node := range nodes {
			node.Spec.Taints = []corev1.Taint{{Key: plannedFor, Value: node.Name, Effect: corev1.TaintEffectNoSchedule}}
			require.Value(c.client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{}))(t)
		}
		for pod, node := range nodeOf {
			patch := fmt.Appendf(nil, `[{"op": "add", "path": "/spec/tolerations", "value": [{"key": %q, "value": %q}]}]`, plannedFor, node)
			require.Value(c.client.CoreV1().Pods(c.name).Patch(t.Context(), pod, types.JSONPatchType, patch, metav1.PatchOptions{}))(t)
		}
	}
	for _, c := range cases {
		require.Until(t, "the scheduler to bind every pod of "+c.name, func() bool {
			bound := require.Value(c.client.CoreV1().Pods(c.name).List(t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName!="}))(t)
			return len(bound.Items) == c.pods
		})
	}
}

// In a cluster the scheduler is told nothing of the plan: it gets the planned nodes, one at a
// time and in a random order as from a cloud, and places the pods as it likes. With several
// workloads it can strand a pod, which the next plan must then place.
func TestTheSchedulerFillsPlannedNodes(t *testing.T) {
	const seeds = 40
	cases, scheduler := newPlanCases(t, seeds)
	pods := 0
	for _, c := range cases {
		pods += c.pods
	}
	for round := 1; len(cases) > 0; round++ {
		var all sync.WaitGroup
		for _, c := range cases {
			nodes, _ := c.plan(scheduler)
			all.Go(func() { c.register(nodes) })
		}
		all.Wait()
		late := 0
		cases = slices.DeleteFunc(cases, func(c *planCase) bool {
			left := c.awaitScheduler(scheduler)
			if late += left; left > 0 && c.workloads == 1 {
				t.Errorf("%s: %d pods of its one workload are left", c.name, left)
			}
			return left == 0
		})
		t.Logf("after plan %d, %d of %d pods are left, in %d of %d cases", round, late, pods, len(cases), seeds)
		if late*20 > pods || late > 0 && round == 3 {
			t.Fatal("want at most 5% left by the first plan, and none by the third")
		}
	}
}

func (c *planCase) build() {
	r := c.random
	require.Value(c.client.CoreV1().Namespaces().Create(c.t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: c.name}}, metav1.CreateOptions{}))(c.t)
	for i := range 1 + r.IntN(4) {
		cpus, gibPerCPU := 4<<r.IntN(3), 2<<r.IntN(3)
		for _, zone := range []string{"a", "b", "c"} {
			node := ct.Node("")
			node.Labels[corev1.LabelTopologyZone], node.Labels[caseLabel] = zone, c.name
			node.Status.Allocatable = ct.Resources("cpu", fmt.Sprint(1000*cpus-200, "m"), "memory", fmt.Sprint(950*cpus*gibPerCPU-700, "Mi"), "pods", "58")
			node.Status.Capacity = node.Status.Allocatable
			c.pools = append(c.pools, plan.Pool{ID: fmt.Sprint(i, zone), Template: node, Cost: float64(cpus) * (0.036 + 0.0034*float64(gibPerCPU)), Max: 100})
		}
	}
	c.workloads = 1 + r.IntN(4)
	for workload := range c.workloads {
		spec := ct.Pod("", "cpu", fmt.Sprint(100*(1+r.IntN(25)), "m"), "memory", fmt.Sprint(256*(1+r.IntN(24)), "Mi")).Spec
		spec.NodeSelector = map[string]string{caseLabel: c.name}
		labels := map[string]string{"app": fmt.Sprint("app-", workload)}
		selector := &metav1.LabelSelector{MatchLabels: labels}
		switch r.IntN(6) {
		case 0:
			spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
				MaxSkew: 1, MinDomains: new(int32(3)), TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: selector,
			}}
		case 1:
			spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: selector}},
			}}
		}
		for range 1 + r.IntN(10) {
			c.pods++
			pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("pod-", c.pods), Labels: labels}, Spec: spec}
			require.Value(c.client.CoreV1().Pods(c.name).Create(c.t.Context(), pod, metav1.CreateOptions{}))(c.t)
		}
	}
	require.Until(c.t, "the scheduler to try the pods", func() bool {
		pods := require.Value(c.client.CoreV1().Pods(c.name).List(c.t.Context(), metav1.ListOptions{}))(c.t).Items
		return !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return len(pod.Status.Conditions) == 0 })
	})
}

// withProblem gives the case's pending pods and nodes.
func (c *planCase) withProblem(scheduler *scheduling.Scheduler, use func(*scheduling.Snapshot, plan.Problem)) {
	require.NoError(c.t, scheduler.WithSnapshot(c.t.Context(), func(snapshot *scheduling.Snapshot) error {
		problem := plan.Problem{Pools: c.pools}
		for _, pod := range slices.SortedFunc(snapshot.Pending(), scheduling.QueueOrder) {
			if pod.Namespace == c.name {
				problem.Pods = append(problem.Pods, plan.Pod{Pod: pod})
			}
		}
		for node := range snapshot.Nodes() {
			if node.Labels[caseLabel] == c.name {
				problem.Ready.Nodes = append(problem.Ready.Nodes, node)
			}
		}
		use(snapshot, problem)
		return nil
	}))
}

// plan returns the new nodes, and the name of each pod's node by the name of the pod.
func (c *planCase) plan(scheduler *scheduling.Scheduler) (nodes []*corev1.Node, nodeOf map[string]string) {
	nodeOf = map[string]string{}
	c.withProblem(scheduler, func(snapshot *scheduling.Snapshot, problem plan.Problem) {
		solved := plan.Solve(snapshot, problem)
		if slices.Contains(solved.Placements, plan.Placement{}) {
			c.t.Errorf("%s: the plan leaves a pod without a place", c.name)
		}
		for _, planned := range solved.NewNodes {
			c.nodes++
			node := c.pools[slices.IndexFunc(c.pools, func(p plan.Pool) bool { return p.ID == planned.Pool })].Template.DeepCopy()
			node.UID, node.Name = "", fmt.Sprint(c.name, "-", c.nodes)
			node.Spec.ProviderID, node.Labels[corev1.LabelHostname] = node.Name, node.Name
			nodes = append(nodes, node)
			for _, pod := range planned.Pods {
				nodeOf[problem.Pods[pod].Name] = node.Name
			}
		}
	})
	return nodes, nodeOf
}

func (c *planCase) register(nodes []*corev1.Node) {
	c.random.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	for _, node := range nodes {
		if _, err := c.client.CoreV1().Nodes().Create(c.t.Context(), node, metav1.CreateOptions{}); err != nil {
			c.t.Error(err)
		}
		time.Sleep(30 * time.Millisecond)
	}
}

// awaitScheduler waits until no pending pod fits a node, and returns how many are left.
func (c *planCase) awaitScheduler(scheduler *scheduling.Scheduler) (left int) {
	require.Until(c.t, "the scheduler to fill the nodes of "+c.name, func() (done bool) {
		c.withProblem(scheduler, func(snapshot *scheduling.Snapshot, problem plan.Problem) {
			nodes := scheduling.NewNodeSet(problem.Ready.Nodes...)
			left = len(problem.Pods)
			done = nodes.Len() == c.nodes && !slices.ContainsFunc(problem.Pods, func(pod plan.Pod) bool { return snapshot.FindNode(pod.Pod, nodes) != nil })
		})
		return done
	})
	return left
}
