package doctor_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/kubelet"
	"github.com/nodeweir/nodeweir/e2e/testenv/volumes"
	"github.com/nodeweir/nodeweir/expander/guard"
	"github.com/nodeweir/nodeweir/internal/app/explain"
)

// awaitExplanation allows for the seconds that nodeweir takes to publish its status.
func (i installation) awaitExplanation(args []string, parts ...string) {
	t := i.testCluster.t
	t.Helper()
	require.Eventually(t, func() error {
		r := i.run(append([]string{"explain"}, args...)...)
		if r.Code != 0 {
			t.Fatalf("explain %q: %+v", args, r)
		}
		err := require.Lacks(r.Stdout, parts...)
		if err != nil {
			time.Sleep(300 * time.Millisecond)
		}
		return err
	})
}

func (i installation) wantExplained(workload string, parts ...string) {
	i.testCluster.t.Helper()
	i.awaitExplanation([]string{i.Pods(workload)[0].Name}, parts...)
}

func TestExplain(t *testing.T) {
	gpu := corev1.Taint{Key: "gpu", Value: "true", Effect: corev1.TaintEffectNoSchedule}
	i := install(t, testenv.Setup{Cloud: aws, Pools: []testenv.Pool{
		{Spec: sim.Spec{Name: "small", Size: 1, Max: 1}},
		{Spec: sim.Spec{Name: "large", CPUs: 4, Zones: []string{"a", "b"}, Labels: map[string]string{"tier": "batch"}}},
		{Spec: sim.Spec{Name: "tainted", CPUs: 8, Labels: map[string]string{"tier": "gpu"}, Taints: []corev1.Taint{gpu}}},
		{Spec: sim.Spec{Name: "zone-b", Zones: []string{"b"}, Taints: []corev1.Taint{gpu}}},
	}})
	i.DeployDaemonSet(testenv.Workload{Name: "agent", Memory: "300Mi"})
	small := i.Nodes("small")[0].Name
	adjusted := func(name string, adjust func(*corev1.PodSpec)) testenv.Workload {
		return testenv.Workload{Name: name, Adjust: adjust}
	}
	i.Deploy(testenv.Workload{Name: "running"})
	i.Create(
		testenv.Workload{Name: "big", Memory: "7000Mi"},
		testenv.Workload{Name: "huge", CPU: "64"},
		testenv.Workload{Name: "unbound", StorageClass: volumes.Immediate},
		testenv.Workload{Name: "zonal", StorageClass: volumes.Immediate},
		adjusted("selector", func(spec *corev1.PodSpec) { spec.NodeSelector = map[string]string{"tier": "web"} }),
		adjusted("intolerant", func(spec *corev1.PodSpec) { spec.NodeSelector = map[string]string{"tier": "gpu"} }),
		adjusted("gated", func(spec *corev1.PodSpec) {
			spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/quota"}}
		}),
		adjusted("orphan", func(spec *corev1.PodSpec) { spec.SchedulerName = "absent-scheduler" }),
		adjusted("no-claim", func(spec *corev1.PodSpec) {
			spec.Volumes = []corev1.Volume{{Name: "v", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "typo"}}}}
		}),
		adjusted("affinity", func(spec *corev1.PodSpec) {
			spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
				TopologyKey: corev1.LabelTopologyZone, LabelSelector: testenv.Workload{Name: "absent"}.Selector(),
			}}}}
		}),
		adjusted("capped", func(spec *corev1.PodSpec) {
			spec.NodeSelector = map[string]string{corev1.LabelInstanceTypeStable: "m5.large"}
			spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
				TopologyKey: corev1.LabelHostname, LabelSelector: testenv.Workload{Name: "running"}.Selector(),
			}}}}
		}))
	i.BindVolume("zonal", "zone-b")

	i.wantExplained("big",
		"It fits no node now. The guard would choose pool large for it, so it waits for the autoscaler",
		"large: 1 new node for ReplicaSet default/big", "The new nodes cost $", "Without pool large, it would get no node.",
		"large: a new node would fit it, by a template that no real node has confirmed.",
		"small: no: it requests 7000Mi of memory, and a new node has 6650Mi after DaemonSets take 300Mi.",
		"tainted and zone-b: no: it does not tolerate taint gpu=true:NoSchedule.",
		"It does not hold this pod: the autoscaler has proposed no scale-up", "Insufficient memory")
	i.wantExplained("running", "It runs on node "+small+".\n")
	i.wantExplained("huge", "no pool can add one that it would fit. Pool large comes nearest, but it requests 64 of cpu")
	i.wantExplained("intolerant", "Pool tainted comes nearest, but it does not tolerate taint gpu=true:NoSchedule.")
	i.wantExplained("selector", "it asks for a node with tier=web, which no pool has.", "rules out a node with tier=batch", "rules out a node with no label tier")
	i.wantExplained("affinity", "large and small: no: node(s) didn't match pod affinity rules.")
	i.wantExplained("capped", "It would fit only pool small, but it is at its maximum of 1.")
	i.wantExplained("unbound", "Its claim data-unbound-0 waits for a volume of StorageClass immediate", "A new node would not help.")
	i.wantExplained("no-claim", "Its claim typo does not exist.")
	i.wantExplained("zonal", "which needs a node with topology.kubernetes.io/zone in us-east-1b", "it would fit in us-east-1b, but the template stands for us-east-1a")
	i.wantExplained("gated", "scheduling gates are removed: example.com/quota")
	i.wantExplained("orphan", "It fits node "+small+" now", "absent-scheduler is not running")

	// A preview answers for another config.
	config := filepath.Join(t.TempDir(), "config.yaml")
	require.NoError(t, os.WriteFile(config, []byte(strings.Replace(i.Nodeweir.Config, "match: large, min: 0, max: 10,", "match: large, template: {labels: {tier: web}},", 1)), 0o600))
	i.awaitExplanation([]string{" Default/" + i.Pods("selector")[0].Name, "--config", config}, "It would fit a new node of pool large")
}

func TestExplainGivesTheGuardsView(t *testing.T) {
	i := install(t, testenv.Setup{Cloud: gce, Pools: []testenv.Pool{{Spec: sim.Spec{Name: "workers"}, Nodes: kubelet.Behaviour{Tainted: kubelet.Forever}}}})
	i.Deploy(testenv.Workload{Name: "web", CPU: "1500m"})
	pod := i.Pods("web")[0]
	if !i.Propose("workers", 1, pod) {
		t.Fatal("the first node was refused")
	}
	i.Increase("workers", 1)
	i.Await("the node", func() bool { return len(i.Nodes("workers")) == 1 })
	i.Await("a hold for the warming node", func() bool {
		i.Propose("workers", 1, pod)
		time.Sleep(100 * time.Millisecond)
		return i.Metric("nodeweir_guard_held_pods_total", string(guard.FitsWarmingNode)) > 0
	})
	i.wantExplained("web", "The guard holds it. No node is added, because it will fit node "+i.Nodes("workers")[0].Name, "The hold ends in", "1 node on the way")

	e := decode[explain.Explanation](t, i.run("explain", "-n", "default", "pod/"+pod.Name, "-o", "json"))
	if !e.Guard.Holding || e.Guard.Reason != guard.FitsWarmingNode || e.FitsNow.Node != "" || e.Pools[0].Name != "workers" || !e.Pools[0].Fits || len(e.Unknown) > 0 {
		t.Errorf("%+v", e)
	}

	// Someone who may read only pods and Events still gets the guard's Event.
	developer := i.testCluster.kubeconfigWith("developer", allow("get", "pods"), allow("list", "events"))
	i.awaitExplanation([]string{pod.Name, "--kubeconfig", developer},
		"Its last Event says: No node is added for this pod", "Not known", "its claims, and where it fits", "is forbidden")

	if r := i.run("pause"); r.Code != 0 {
		t.Fatalf("%+v", r)
	}
	i.wantExplained("web", "It would fit pool workers, which has 1 node on the way.", "It is paused, and holds no pod.")
}

func TestExplainGivesThePlan(t *testing.T) {
	i := install(t, testenv.Setup{Cloud: aws, Pools: []testenv.Pool{
		{Spec: sim.Spec{Name: "small", Max: 12}, Rule: "hourlyPrice: 0.1"},
		{Spec: sim.Spec{Name: "large", CPUs: 8, Max: 2}, Nodes: kubelet.Behaviour{Boot: kubelet.Forever}, Rule: "hourlyPrice: 0.3"},
	}})
	// A large node holds five of these pods, and a small node one.
	i.Deploy(testenv.Workload{Name: "web", Replicas: 10, CPU: "1500m"})
	i.Deploy(testenv.Workload{Name: "report", CPU: "1500m", Adjust: func(spec *corev1.PodSpec) {
		spec.NodeSelector = map[string]string{corev1.LabelInstanceTypeStable: "m5.large"}
	}})
	i.wantExplained("web", "The guard would choose pool large for it", "It goes on a new node of pool large.",
		"large: 2 new nodes for ReplicaSet default/web.", "small: 1 new node for ReplicaSet default/report.", "The new nodes cost $0.700 an hour.",
		"Without pool large, the plan would be 11 nodes of small, at $1.100 an hour.\n")
	e := decode[explain.Explanation](t, i.run("explain", i.Pods("report")[0].Name, "-o", "json"))
	if p := e.Plan; p == nil || p.Pool != "small" || !p.GuardChooses || len(p.Increases) != 2 || p.Price.Estimated {
		t.Errorf("%+v", p)
	}

	if !i.Propose("large", 2, i.Pods("web")...) {
		t.Fatal("the large nodes were refused")
	}
	i.Increase("large", 2)
	i.wantExplained("web", "It goes on a node that pool large has on the way.", "Last choice\n  Pool large is chosen for ReplicaSet default/web.")

	// The upcoming nodes would fit this pod, were they not spoken for.
	i.Deploy(testenv.Workload{Name: "wide", CPU: "3"})
	i.wantExplained("wide", "It would fit only pool large, but it is at its maximum of 2.", "It gets no node.")

	i.Nodeweir.Config = strings.Replace(i.Nodeweir.Config, `prefer: "cheapest"`, "prefer: none", 1)
	i.RestartNodeweir()
	i.wantExplained("report", "It would fit a new node of pool small", "The autoscaler may choose another pool, because guard.prefer is not cheapest.")
}

func TestExplainCountsTheOtherPendingPods(t *testing.T) {
	i := install(t, testenv.Setup{Cloud: aws, Pools: []testenv.Pool{{Spec: sim.Spec{Name: "workers", Size: 1, Max: 2}}}})
	// No scheduler takes the first pod, so its room stays free. The second pod's binding is stalled.
	i.Create(testenv.Workload{Name: "first", CPU: "1500m", Adjust: func(spec *corev1.PodSpec) { spec.SchedulerName = "absent-scheduler" }})
	defer i.SchedulerAPI.Stall(testenv.Bindings)()
	i.Create(testenv.Workload{Name: "second", CPU: "1400m"})
	i.wantExplained("second", "Other pending pods need the room that it fits. The guard would choose pool workers for it",
		"It fits "+i.Nodes("workers")[0].Name+", but other pending pods need that room.")
}

func TestExplainNeedsNoNodeweir(t *testing.T) {
	s := newTestCluster(t)
	pod := func(name string, edit func(*corev1.Pod)) {
		p := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Spec: podTemplate().Spec}
		edit(p)
		s.pod(p)
	}
	pod("waiting", func(p *corev1.Pod) {
		p.Spec.Containers[0].Resources.Requests[cpu] = resource.MustParse("1")
		p.Status = corev1.PodStatus{Phase: corev1.PodPending, Conditions: []corev1.PodCondition{
			{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: "no nodes\x1b[2J\nforged line"},
		}}
	})
	pod("done", func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded })
	pod("daemon", func(p *corev1.Pod) { ownedBy(p, "DaemonSet", "agent") })
	pod("pulling", func(p *corev1.Pod) {
		p.Spec.NodeName = "n1"
		waiting := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff"}}
		p.Status = corev1.PodStatus{Phase: corev1.PodPending, ContainerStatuses: []corev1.ContainerStatus{{Name: "main", State: waiting}}}
	})

	for _, c := range []struct {
		args, says string
		code       int
	}{
		{"waiting", "  no nodes\\u001b[2J forged line\n\nNot known\n  the pools: no nodeweir has run in this cluster", 0},
		{"done", "It has finished (Succeeded)", 0},
		{"daemon", "It is a DaemonSet's pod", 0},
		{"pulling", "It has node n1, and waits for container main (ImagePullBackOff).", 0},
		{"absent", `in namespace "default": pods "absent" not found`, 1},
		{"shop/web -n default", "write NAME, KIND/NAME or NAMESPACE/NAME", 1},
		{"", "expected one OBJECT", 2},
	} {
		r := run(t, []string{"KUBECONFIG=" + s.Kubeconfig}, strings.Fields(fmt.Sprint("explain ", c.args))...)
		if r.Code != c.code || !strings.Contains(r.Stdout+r.Stderr, c.says) {
			t.Errorf("explain %s: want code %d and %q, got %+v", c.args, c.code, c.says, r)
		}
	}
}
