package doctor_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/e2e/sim/gcesim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/kubelet"
	"github.com/nodeweir/nodeweir/e2e/testenv/nodeweir"
	"github.com/nodeweir/nodeweir/e2e/testenv/volumes"
	"github.com/nodeweir/nodeweir/internal/app/doctor"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
)

const exitBlocked = 3

func aws() sim.Cloud { return awssim.New() }
func gce() sim.Cloud { return gcesim.New() }

// An installation is a test environment, with the pod that an autoscaler and its nodeweir would have.
type installation struct {
	*testenv.Environment
	testCluster testCluster
}

func install(t *testing.T, setup testenv.Setup) installation {
	t.Helper()
	setup.ControlPlanes = &planes
	g := testenv.Start(t, setup)
	s := testCluster{g.ControlPlane, t, t.Context()}
	s.grant("admin", allow("*", "*"))
	pod := s.autoscalerPod("ca", wired)
	pod.Spec.NodeName, pod.Status = g.Nodes("system")[0].Name, corev1.PodStatus{}
	s.pod(pod)
	g.AwaitRunning()
	return installation{g, s}
}

func (i installation) run(args ...string) nodeweir.Result {
	i.testCluster.t.Helper()
	return run(i.testCluster.t, append(i.Cloud.Env(), "KUBECONFIG="+i.ControlPlane.Kubeconfig), args...)
}

// awaitFindings allows for the seconds that nodeweir takes to publish its status.
func (i installation) awaitFindings(code int, wants ...want) {
	i.testCluster.t.Helper()
	require.Eventually(i.testCluster.t, func() error {
		time.Sleep(300 * time.Millisecond)
		r := i.run("doctor", "-o", "json")
		report := decode[doctor.Report](i.testCluster.t, r)
		if err := mismatch(report.Findings, wants...); err != nil || r.Code == code && len(report.Skipped) == 0 {
			return err
		}
		return fmt.Errorf("want code %d and nothing skipped, got %+v", code, r)
	})
}

func TestAHealthyClusterGivesNoFinding(t *testing.T) {
	for _, cloud := range []func() sim.Cloud{aws, gce} {
		i := install(t, testenv.Setup{Cloud: cloud, Pools: []testenv.Pool{
			{Spec: sim.Spec{Name: "workers", Size: 2, Labels: map[string]string{"tier": "web"}}},
			{Spec: sim.Spec{Name: "managed", Size: 1, Managed: true, Zones: []string{"b"}}},
			{Spec: sim.Spec{Name: "empty", CPUs: 4}},
		}})
		i.DeployDaemonSet(testenv.Workload{Name: "agent", CPU: "100m"})
		i.Deploy(
			testenv.Workload{Name: "web", Replicas: 2, CPU: "500m", Adjust: func(spec *corev1.PodSpec) { spec.NodeSelector = map[string]string{"tier": "web"} }},
			testenv.Workload{Name: "db", StorageClass: volumes.FirstConsumer})
		i.AwaitRunning()
		i.awaitFindings(0)
		if r := i.run("doctor"); r.Code != 0 || r.Stdout != "No findings. 24 of 24 checks ran in full.\n" {
			t.Errorf("%s: %+v", i.Cloud.Name(), r)
		}
		if writes := i.Cloud.Faults().Calls(sim.Writes); writes > 0 {
			t.Errorf("%d writes to the cloud", writes)
		}
	}
}

func TestWasteAmongNodesAndVolumes(t *testing.T) {
	pinned := func(pool string) func(*corev1.PodSpec) {
		return func(spec *corev1.PodSpec) { spec.NodeSelector = map[string]string{"pool": pool} }
	}
	labelled := func(name string, size int, zones ...string) sim.Spec {
		return sim.Spec{Name: name, Size: size, Zones: zones, Labels: map[string]string{"pool": name}}
	}
	i := install(t, testenv.Setup{Cloud: aws, Pools: []testenv.Pool{
		{Spec: labelled("wide", 2, "a", "b")},
		{Spec: labelled("stuck", 2), Nodes: kubelet.Behaviour{Tainted: kubelet.Forever}},
		{Spec: labelled("overstated", 1), Rule: "template: {allocatable: {memory: 16Gi}, labels: {disk: ssd, unused: x}, taints: ['gone=yes:NoSchedule']}"},
		{Spec: labelled("half-joined", 1), Rule: "warmUp: 1s"},
		{Spec: labelled("unjoined", 0), Rule: "warmUp: 1s", Nodes: kubelet.Behaviour{Boot: kubelet.Forever}},
	}})
	i.Deploy(
		testenv.Workload{Name: "db", StorageClass: volumes.FirstConsumer, Adjust: pinned("wide")},
		testenv.Workload{Name: "queue", StorageClass: volumes.Immediate},
		testenv.Workload{Name: "fast", Adjust: func(spec *corev1.PodSpec) { spec.NodeSelector = map[string]string{"disk": "ssd"} }})
	i.AwaitRunning("db")
	i.SetNodeBehaviour("half-joined", kubelet.Behaviour{Boot: kubelet.Forever})
	// No verdict comes before this increase, which is how a miswired expander shows.
	i.Increase("half-joined", 1)
	i.Increase("unjoined", 1)

	addUnmatchedNode := func(name, providerID string, labels map[string]string) {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}, Spec: corev1.NodeSpec{ProviderID: providerID}}
		require.NoError(t, i.ControlPlane.CreateNodeAt(t.Context(), node, time.Now().Add(-time.Hour)))
		require.Value(i.Client.StorageV1().CSINodes().Create(t.Context(), &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: name}}, create))(t)
	}
	addUnmatchedNode("abandoned", "aws:///us-east-1a/i-abandoned", nil)
	addUnmatchedNode("fargate", "aws:///us-east-1a/x/fargate", map[string]string{"eks.amazonaws.com/compute-type": "fargate"})
	addUnmatchedNode("hybrid", "eks-hybrid:///us-east-1/c/hybrid", nil)

	wants := []want{
		finding(doctor.Blocks, "pools", "pool stuck", "never became usable", kubelet.StartupTaint),
		finding(doctor.Blocks, "unmatched-nodes", "pool unjoined", "no Node has the provider ID of instance i-"),
		finding(doctor.Wastes, "guard", "without asking the guard", "Fix:    put grpc first"),
		finding(doctor.Wastes, "unmatched-nodes", "pool half-joined"),
		finding(doctor.Wastes, "stuck-taints", kubelet.StartupTaint, "2 idle nodes of pool stuck"),
		finding(doctor.Wastes, "template-drift", "pool overstated",
			`memory is 16384Mi in the template and 6950Mi on the nodes; label disk, which pods select by, is "ssd" in the template and absent on the nodes; taint gone=yes:NoSchedule is in the template`),
		finding(doctor.Wastes, "immediate-binding", "StorageClass immediate", "StatefulSet default/queue", "WaitForFirstConsumer"),
		finding(doctor.Wastes, "zonal-volumes", "pool wide", "us-east-1a and us-east-1b", "pod default/db-0"),
		finding(doctor.Wastes, "az-rebalance", "pool wide", "aws autoscaling suspend-processes --scaling-processes AZRebalance --auto-scaling-group-name=wide"),
		finding(doctor.Warning, "unmatched-nodes", "node abandoned ("),
	}
	i.awaitFindings(exitBlocked, wants...)

	// The instance turns up under a provider ID that the autoscaler will not match.
	late := i.Cloud.Fleet().Group("unjoined").Instances[0].Name
	addUnmatchedNode("late", "aws:///"+late, nil)
	require.Value(i.Client.CoreV1().Nodes().Patch(t.Context(), "abandoned", types.MergePatchType,
		[]byte(`{"metadata":{"annotations":{"cluster-autoscaler.kubernetes.io/scale-down-disabled":"true"}}}`), metav1.PatchOptions{}))(t)
	wants[1] = finding(doctor.Blocks, "unmatched-nodes", "node late", fmt.Sprintf(`late has "aws:///%s" for "aws:///us-east-1a/%s"`, late, late))
	i.awaitFindings(exitBlocked, wants[:len(wants)-1]...)

	r := i.run("doctor")
	require.NoError(t, require.Lacks(r.Stdout+r.Stderr, "BLOCKS   node late", "9 findings: 2 blocking, 7 wasteful, 0 warnings.", "error: scaling is blocked by 2 findings\n"))
}

func TestACloudThatDeniesAnIncrease(t *testing.T) {
	i := install(t, testenv.Setup{Cloud: aws, Pools: []testenv.Pool{{Spec: sim.Spec{Name: "workers"}}}})
	i.Cloud.Faults().Inject(sim.Fault{Match: sim.Writes, Effect: sim.Forbid})
	_, err := i.Provider().NodeGroupIncreaseSize(t.Context(), &externalgrpc.NodeGroupIncreaseSizeRequest{Id: i.ID("workers"), Delta: 1})
	if err == nil {
		t.Fatal("the pool grew")
	}
	i.awaitFindings(exitBlocked, finding(doctor.Blocks, "cloud-rights", "pool workers", "autoscaling:SetDesiredCapacity"), finding(doctor.Wastes, "guard"))
}

// preview runs the doctor with a config of its own, on a cluster that has no nodeweir.
func (s testCluster) preview(cloud sim.Cloud, args ...string) nodeweir.Result {
	s.t.Helper()
	config := filepath.Join(s.t.TempDir(), "config.yaml")
	require.NoError(s.t, os.WriteFile(config, []byte("apiVersion: nodeweir/v1\nclouds: ["+cloud.ConfigYAML()+"]\n"), 0o600))
	return run(s.t, cloud.Env(), append([]string{"doctor", "--kubeconfig", s.Kubeconfig, "--config", config}, args...)...)
}

func TestFaultsOfPoolsInAPreview(t *testing.T) {
	s := newTestCluster(t)
	cloud := awssim.New()
	t.Cleanup(cloud.Close)
	add := func(spec sim.Spec, edit func(*astypes.AutoScalingGroup)) {
		spec.Max = 5
		cloud.SetUp(cloud.AddGroup(spec), awssim.Setup{Group: edit})
	}
	suspend := func(process string) func(*astypes.AutoScalingGroup) {
		return func(g *astypes.AutoScalingGroup) {
			g.SuspendedProcesses = []astypes.SuspendedProcess{{ProcessName: &process}}
		}
	}
	add(sim.Spec{Name: "by-cpu"}, func(g *astypes.AutoScalingGroup) { g.DesiredCapacityType = new("vcpu") })
	add(sim.Spec{Name: "Bob's $(pool)"}, suspend("Launch"))
	add(sim.Spec{Name: "no-terminate"}, suspend("Terminate"))
	add(sim.Spec{Name: "no-rebalance", Zones: []string{"a", "b"}}, suspend("AZRebalance"))
	add(sim.Spec{Name: "managed-1", Zones: []string{"a", "b"}, Managed: true}, nil)
	add(sim.Spec{Name: "managed-2", Managed: true}, nil)
	add(sim.Spec{Name: "sold-out"}, nil)
	cloud.Fleet().Update("sold-out", func(g *sim.Group) { g.Failure = &sim.Failure{}; g.Order("") })
	cloud.Faults().Inject(sim.Fault{Match: sim.Operation("DescribeNodegroup"), Effect: sim.Forbid})

	r := s.preview(cloud, "-o", "JSON")
	require.NoError(t, mismatch(decode[doctor.Report](t, r).Findings,
		finding(doctor.Blocks, "pools", `aws autoscaling resume-processes --scaling-processes Launch --auto-scaling-group-name='Bob'\''s $(pool)'`),
		finding(doctor.Blocks, "pools", "pool by-cpu", "it is refused: its size is counted in vcpu"),
		finding(doctor.Blocks, "pools", "pool sold-out", "launches fail"),
		finding(doctor.Wastes, "pools", "pool no-terminate", "resume-processes --scaling-processes Terminate"),
		finding(doctor.Warning, "cloud-rights", "pools managed-1 and managed-2", "eks:DescribeNodegroup is not permitted")))
	if r.Code != exitBlocked || cloud.Faults().Calls(sim.Writes) > 0 {
		t.Errorf("%+v, after %d writes", r, cloud.Faults().Calls(sim.Writes))
	}

	cloud.Faults().Inject(sim.Fault{Match: sim.Operation("DescribeLaunchTemplateVersions"), Effect: sim.Forbid})
	require.NoError(t, require.Lacks(s.preview(cloud).Stdout, "(cloud-rights)", "ec2:DescribeLaunchTemplateVersions", "neither a node nor a template"))

	// With no pool to look at, a report with no findings would mislead.
	cloud.Faults().Inject(sim.Fault{Effect: sim.Forbid})
	if r := s.preview(cloud); r.Code != 1 || r.Stdout != "" || !strings.Contains(r.Stderr, "autoscaling:DescribeAutoScalingGroups: not permitted") {
		t.Errorf("%+v", r)
	}
}

func TestAnEmptySelectionIsOneFinding(t *testing.T) {
	cloud := aws()
	t.Cleanup(cloud.Close)
	report := decode[doctor.Report](t, newTestCluster(t).preview(cloud, "-o", "json"))
	require.NoError(t, mismatch(report.Findings, finding(doctor.Blocks, "pools", "no group is selected", "in us-east-1 has the tag", "no group there at all")))
}

func TestMissingCredentialsAreNamed(t *testing.T) {
	cloud := aws()
	t.Cleanup(cloud.Close)
	env := append(cloud.Env(), "AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=", "AWS_EC2_METADATA_DISABLED=true")
	if r := run(t, env, "pools", "--no-cluster", "--nodes=0:1:a"); r.Code != 1 || !strings.Contains(r.Stderr, "no AWS credentials were found") || strings.Contains(r.Stderr, "operation error") {
		t.Errorf("%+v", r)
	}
}

func TestAMissingPermissionSkipsOnlyTheChecksThatNeedIt(t *testing.T) {
	i := install(t, testenv.Setup{Cloud: gce})
	i.Create(testenv.Workload{Name: "queue", StorageClass: volumes.Immediate})
	immediate := finding(doctor.Wastes, "immediate-binding")
	i.awaitFindings(0, immediate)

	all := strings.Fields("pods nodes csinodes csidrivers persistentvolumes storageclasses deployments statefulsets horizontalpodautoscalers poddisruptionbudgets configmaps subjectaccessreviews")
	for lacking, skipped := range map[string]string{
		"nothing":              "",
		"persistentvolumes":    "zonal-volumes",
		"subjectaccessreviews": "kubernetes-rights",
		"nodes":                "autoscaler-csi unmatched-nodes stuck-taints template-drift zonal-volumes pinned-nodes oversized-nodes",
		"csinodes":             "autoscaler-csi",
		"poddisruptionbudgets": "pinned-nodes oversized-nodes",
		"configmaps":           "cloud-rights running guard pools unmatched-nodes stuck-taints template-drift zonal-volumes pinned-nodes oversized-nodes az-rebalance",
	} {
		var rules []rbacv1.PolicyRule
		for _, resource := range all {
			if resource == "subjectaccessreviews" && lacking != resource {
				rules = append(rules, allow("create", resource))
			} else if lacking != resource {
				rules = append(rules, allow("get list", resource))
			}
		}
		r := i.run("doctor", "-o=json", "--kubeconfig="+i.testCluster.kubeconfigWith("lacks-"+lacking, rules...))
		report := decode[doctor.Report](t, r)
		var names []string
		for _, s := range report.Skipped {
			names = append(names, s.Check)
			require.NoError(t, require.Lacks(s.Reason, lacking, "forbidden"))
		}
		if err := mismatch(report.Findings, immediate); err != nil || r.Code != 0 || !slices.Equal(names, strings.Fields(skipped)) {
			t.Errorf("without %s: %v: %+v", lacking, err, r)
		}
	}

	if r := i.run("doctor", "--kubeconfig="+i.testCluster.kubeconfigWith("nobody")); r.Code != 1 || !strings.Contains(r.Stderr, "no check could run") {
		t.Errorf("with no permission: %+v", r)
	}
}

func TestWithoutNodeweirTheRestIsChecked(t *testing.T) {
	s := newTestCluster(t)
	require.Value(s.Client.StorageV1().StorageClasses().Create(s.ctx, &storagev1.StorageClass{
		ObjectMeta:  metav1.ObjectMeta{Name: "gp2", Annotations: map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}},
		Provisioner: volumes.Driver,
	}, create))(t)
	for name, class := range map[string]*string{"by-default": nil, "no-class": new("")} {
		d := deployment(name, 1)
		require.Value(s.Client.AppsV1().StatefulSets("default").Create(s.ctx, &appsv1.StatefulSet{ObjectMeta: d.ObjectMeta, Spec: appsv1.StatefulSetSpec{
			Selector: d.Spec.Selector, Template: d.Spec.Template,
			VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "data"}, Spec: corev1.PersistentVolumeClaimSpec{
				StorageClassName: class, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: requests[memory]}},
			}}},
		}}, create))(t)
	}
	r := run(t, nil, "doctor", "--kubeconfig", s.Kubeconfig)
	require.NoError(t, require.Lacks(r.Stdout, "WASTES   StorageClass gp2", "used by StatefulSet default/by-default\n", "SKIPPED  cloud-rights, running, guard", "no nodeweir has run in this cluster", "run nodeweir savings"))
	require.Value(s.Client.CoreV1().Nodes().Create(s.ctx, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "idle"},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}, create))(t)
	require.NoError(t, require.Lacks(run(t, nil, "explain", "node/idle", "--kubeconfig", s.Kubeconfig).Stdout, "It is empty, and nothing was found that blocks its removal."))
	if r.Code != 0 {
		t.Errorf("%+v", r)
	}
}
