package doctor_test

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/internal/app/doctor"
	"github.com/nodeweir/nodeweir/internal/app/explain"
	"github.com/nodeweir/nodeweir/internal/app/report"
	"github.com/nodeweir/nodeweir/internal/cluster"
)

func TestWhatKeepsANode(t *testing.T) {
	pool := func(name, team string, cpus, size int, rule string) testenv.Pool {
		return testenv.Pool{Spec: sim.Spec{Name: name, CPUs: cpus, Size: size, Labels: map[string]string{"team": team}}, Rule: rule}
	}
	i := install(t, testenv.Setup{Cloud: aws, Pools: []testenv.Pool{
		pool("pinned", "a", 2, 1, "hourlyPrice: 0.1"), pool("budgeted", "b", 2, 1, "hourlyPrice: 0.1"),
		pool("large", "c", 8, 1, "hourlyPrice: 0.4"), pool("small", "c", 2, 0, "hourlyPrice: 0.1"),
		pool("busy", "d", 2, 1, "hourlyPrice: 0.1"), pool("empty", "e", 2, 3, "autoscaler: {scaleDownUnneededTime: 1h}"),
		pool("scheduled", "f", 2, 1, `schedules: [{start: "0 * * * *", duration: 2h, min: 1}]`),
	}})
	of := func(name, team, cpu string) testenv.Workload {
		return testenv.Workload{Name: name, CPU: cpu, Adjust: func(spec *corev1.PodSpec) { spec.NodeSelector = map[string]string{"team": team} }}
	}
	nodeOf := func(pool string) string { return i.Nodes(pool)[0].Name }
	i.Deploy(of("db", "b", "100m"), of("lone", "c", "500m"), of("hot", "d", "1500m"))
	i.AwaitRunning()
	bare := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "leftover"}, Spec: podTemplate().Spec}
	bare.Spec.NodeName = nodeOf("pinned")
	i.testCluster.pod(bare)
	require.Value(i.Client.PolicyV1().PodDisruptionBudgets("default").Create(t.Context(), &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: "quorum"},
		Spec:       policyv1.PodDisruptionBudgetSpec{MaxUnavailable: new(intstr.FromInt32(0)), Selector: testenv.Workload{Name: "db"}.Selector()},
	}, create))(t)
	empty, since := i.Nodes("empty"), time.Now().Add(-time.Minute)
	for node, patch := range map[string]string{
		empty[0].Name: `{"metadata": {"annotations": {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}}}`,
		empty[1].Name: fmt.Sprintf(`{"spec": {"taints": [{"key": "DeletionCandidateOfClusterAutoscaler", "value": "%d", "effect": "PreferNoSchedule"}]}}`, since.Unix()),
	} {
		require.Value(i.Client.CoreV1().Nodes().Patch(t.Context(), node, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))(t)
	}

	for args, parts := range map[string][]string{
		"node/" + nodeOf("pinned"):    {"It stays because pod default/leftover has no controller", "Fix: move the pod", "It costs $0.100 an hour (m5.large, pool pinned)."},
		"nodes " + nodeOf("budgeted"): {"It stays because PodDisruptionBudget default/quorum allows no eviction of pod default/db"},
		"no/" + nodeOf("large"):       {"It stays because no other node would take pod default/lone", "One node of pool small would hold its pods, for $0.100 an hour. Set consolidateAfter"},
		"node/" + nodeOf("busy"):      {"of its cpu, and the autoscaler removes a node only under 50%"},
		"node/" + nodeOf("scheduled"): {`is at the minimum of 1 that schedule "0 * * * *" sets, until 20`},
		"node/" + empty[0].Name:       {"It stays because it is annotated cluster-autoscaler.kubernetes.io/scale-down-disabled"},
		"node/" + empty[1].Name:       {"finds it unneeded, and waits until " + since.Add(time.Hour).UTC().Format(time.RFC3339)},
		"node/" + empty[2].Name:       {"Nothing keeps it.", "unneeded for 60m"},
		"rs/db":                       {"ReplicaSet default/db: It has 1 pod, and none waits for a node.", nodeOf("budgeted"), "default/quorum"},
	} {
		i.awaitExplanation(strings.Fields(args), parts...)
	}
	if e := decode[explain.NodeExplanation](t, i.run("explain", "node/"+nodeOf("budgeted"), "-o", "json")); e.KeptBy[0].Reason != explain.Budget || e.Use.WorkloadPods != 1 {
		t.Errorf("%+v", e)
	}

	// The nodes are too young to be reported, until twice the unneeded time has passed.
	idleAfter := func(age time.Duration) []doctor.Finding {
		current := require.Value(report.Load(t.Context(), i.Client, metav1.NamespaceSystem))(t)
		current.Time = i.Nodes("pinned")[0].CreationTimestamp.Add(age)
		found := require.Value(doctor.Examine(t.Context(), doctor.Config{Client: i.Client, Status: current, Now: current.Time}))(t).Findings
		return slices.DeleteFunc(found, func(f doctor.Finding) bool { return f.Check != "pinned-nodes" && f.Check != "oversized-nodes" })
	}
	require.NoError(t, mismatch(idleAfter(15*time.Minute)))
	require.NoError(t, mismatch(idleAfter(25*time.Minute),
		finding(doctor.Wastes, "pinned-nodes", "Pod default/leftover", nodeOf("pinned"), "$0.100 an hour"),
		finding(doctor.Wastes, "pinned-nodes", "ReplicaSet default/db", "default/quorum"),
		finding(doctor.Wastes, "oversized-nodes", nodeOf("large"), "pool small", "$0.400 an hour in place of $0.100")))
}

func TestExplainTakesWorkloads(t *testing.T) {
	s := newTestCluster(t)
	web := require.Value(s.Client.AppsV1().Deployments("default").Create(s.ctx, deployment("web", 2), create))(t)
	pod := func(namespace, name, owner, node string) {
		p := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: web.Spec.Template.DeepCopy().Labels}, Spec: podTemplate().Spec}
		p.Spec.NodeName = node
		s.pod(ownedBy(p, "Deployment", owner))
	}
	pod("default", "web-1", "web", "n1")
	pod("default", "web-2", "web", "")
	pod("default", "same-labels", "other", "")
	pod(s.namespace("jobs"), "report", "other", "n2")

	const ofWeb = "Deployment default/web: It has 2 pods, 1 of them without a node.\n\nNodes\n  n1\n\nPod default/web-2: "
	for args, says := range map[string]string{
		"deploy/web": ofWeb, "Deployment web -n default": ofWeb, "deployments.v1.apps/web": ofWeb,
		"jobs/report":            "Pod jobs/report: It has node n2",
		"jobs/report -n default": `jobs.batch "report" not found`,
		"sts/web":                `statefulsets.apps "web" not found`,
		"cj/web":                 `cronjobs.batch "web" not found`,
		"node/absent":            `nodes "absent" not found`,
		"service web":            "is not a kind that can be explained",
	} {
		if r := run(t, []string{"KUBECONFIG=" + s.Kubeconfig}, strings.Fields("explain "+args)...); !strings.Contains(r.Stdout+r.Stderr, says) {
			t.Errorf("explain %s: want %q, got %+v", args, says, r)
		}
	}
}

func TestExplainSaysThatAMinimumIsRaised(t *testing.T) {
	i := install(t, testenv.Setup{Cloud: aws, Pools: []testenv.Pool{{Spec: sim.Spec{Name: "large", CPUs: 4}}}})
	i.Create(testenv.Workload{Name: "big", CPU: "3"})
	i.wantExplained("big", "The guard would choose pool large for it")
	current := require.Value(report.Load(t.Context(), i.Client, metav1.NamespaceSystem))(t)
	for p := range current.Pools {
		current.Pools[p].Demand = []string{"the minimum is raised for big"}
	}
	watched := cluster.New(i.Client, slog.New(slog.DiscardHandler))
	go watched.Run(t.Context())
	i.Await("the watches", watched.Synced)
	e := require.Value(explain.Pending(t.Context(), i.Pods("big")[0], explain.Config{Client: i.Client, Cluster: watched, Status: current, Now: time.Now()}))(t)
	var text strings.Builder
	require.NoError(t, e.WriteText(&text))
	require.NoError(t, require.Lacks(text.String(), "It would fit pool large, whose minimum nodeweir has raised", "; the minimum is raised for big."))
}
