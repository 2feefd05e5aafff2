package doctor_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/internal/app/doctor"
	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

const (
	image   = "registry.k8s.io/autoscaling/cluster-autoscaler"
	guarded = "--expander=grpc,least-waste --grpc-expander-url=unix:///run/expander.sock --grpc-expander-cert=/run/ca.crt"
	wired   = guarded + " --cloud-provider=externalgrpc --cloud-config=/run/cloud-config.yaml --node-info-cache-expire-time=5m" +
		" --enforce-node-group-min-size=true --scale-down-delay-type-local=true --bypassed-scheduler-names=none --kube-client-qps=50 --frequent-loops-enabled=true"
)

func (s testCluster) minor() string {
	s.t.Helper()
	return require.Value(s.Client.Discovery().ServerVersion())(s.t).Minor
}

// autoscalerPod runs as ServiceAccount "admin", with nodeweir as its sidecar.
func (s testCluster) autoscalerPod(deployment, flags string) *corev1.Pod {
	return ownedBy(&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, GenerateName: deployment + "-"},
		Spec: corev1.PodSpec{
			ServiceAccountName: "admin",
			InitContainers:     []corev1.Container{{Name: "nodeweir", Image: "example.com/nodeweir:1", Args: []string{"serve"}}},
			Containers:         []corev1.Container{{Name: "autoscaler", Image: fmt.Sprintf("%s:v1.%s.0", image, s.minor()), Args: strings.Fields(flags)}},
		},
		Status: runningAndReady(),
	}, "Deployment", deployment)
}

func (s testCluster) builtInPod(deployment, flags string) *corev1.Pod {
	pod := s.autoscalerPod(deployment, flags)
	pod.Spec.InitContainers = nil
	return pod
}

func (s testCluster) clearPods() {
	s.t.Helper()
	require.NoError(s.t, s.Client.CoreV1().Pods(metav1.NamespaceSystem).DeleteCollection(s.ctx, *metav1.NewDeleteOptions(0), metav1.ListOptions{}))
}

func healthyStatus() *status.Status {
	now := time.Now()
	pool := func(name string) status.Pool {
		labels := map[string]string{"eks.amazonaws.com/nodegroup": name}
		return status.Pool{ID: name, Name: name, Max: 10, Template: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: labels}}}
	}
	return &status.Status{
		Time: now, Pools: []status.Pool{pool("workers-a"), pool("workers-b")},
		Server: &status.Server{Replica: "pod-1", Started: now.Add(-time.Hour), LastCall: now, Ready: true, Guard: status.Guard{Mode: string(config.Enforce)}},
	}
}

func TestWiring(t *testing.T) {
	s := newTestCluster(t)
	s.grant("admin", allow("*", "*"))
	s.namespace("old")
	require.Value(s.Client.CoreV1().ConfigMaps("old").Create(s.ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "cluster-autoscaler-status"},
		Data:       map[string]string{"status": "autoscalerStatus: Running\nnodeGroups:\n- name: workers-b\n  health: {status: Healthy}\n"},
	}, create))(t)

	type pods = []*corev1.Pod
	one := func(flags string) pods { return pods{s.autoscalerPod("ca", flags)} }
	edited := func(edit func(*corev1.Pod)) pods {
		pod := s.autoscalerPod("ca", wired)
		edit(pod)
		return pods{pod}
	}
	tagged := func(tag string) pods { return edited(func(p *corev1.Pod) { p.Spec.Containers[0].Image = image + tag }) }
	without := func(flag string) pods {
		return one(strings.Join(slices.DeleteFunc(strings.Fields(wired), func(f string) bool { return strings.HasPrefix(f, flag+"=") }), " "))
	}
	beside := func(flags string) pods { return append(one(wired), s.builtInPod("a-second", flags)) }
	expanderOnly := func(s *status.Status) { s.Server.ExpanderOnly, s.Server.LastCall = true, time.Time{} }
	denied := func(s *status.Status) {
		s.Faults = condition.List{condition.New(condition.ListForbidden, "listing groups: autoscaling:DescribeAutoScalingGroups: "+cloud.ErrForbidden.Error(), cloud.GrantPermissionFix)}
		s.Pools[0].Faults, s.Pools[1].Faults = s.Faults, s.Faults
	}
	flags := func(severity doctor.Severity, parts ...string) []want {
		return []want{finding(severity, "autoscaler-flags", append(parts, "Deployment kube-system/ca")...)}
	}

	for _, c := range []struct {
		name   string
		pods   pods
		status func(*status.Status)
		want   []want
	}{
		{name: "healthy", pods: one(wired)},
		{name: "healthy with two replicas", pods: append(one(wired), one(wired)...)},
		{name: "healthy as expander only", pods: one(guarded + " --cloud-provider=aws --nodes=0:9:workers-a"), status: expanderOnly},
		{name: "healthy through a shell", pods: edited(func(p *corev1.Pod) {
			script := "exec ./cluster-autoscaler \\\n" + strings.ReplaceAll(strings.ReplaceAll(wired, "=", " "), "grpc,least-waste", `"$(CHAIN)"`)
			p.Spec.Containers[0].Command, p.Spec.Containers[0].Args = []string{"sh", "-c"}, []string{script}
			p.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "CHAIN", Value: "grpc,priority"}}
		})},

		{"ignores vetoes", tagged(":v1.31.2"), nil, only(doctor.Wastes, "autoscaler-version", "1.31.2 ignores an expander's veto")},
		{"another minor", tagged(":v1.33.0-eks@sha256:" + strings.Repeat("0", 64)), nil, only(doctor.Warning, "autoscaler-version", "1.33.0 runs on Kubernetes")},

		{"no cloud config", without("--cloud-config"), nil, flags(doctor.Blocks, "no --cloud-config")},
		{"no expander certificate", without("--grpc-expander-cert"), nil, flags(doctor.Blocks, "no --grpc-expander-cert")},
		{"no expander address", without("--grpc-expander-url"), nil, flags(doctor.Wastes, "no --grpc-expander-url")},
		{"no guard", without("--expander"), nil, flags(doctor.Wastes, "--expander=grpc,least-waste")},
		{"guard second", one(wired + " --expander=priority,grpc,least-waste"), nil, flags(doctor.Wastes, "--expander=grpc,priority,least-waste")},
		{"guard alone", one(wired + " --expander=grpc"), nil, flags(doctor.Warning, "at random")},
		{"built-in provider", one(wired + " --cloud-provider=aws"), nil, flags(doctor.Wastes, "built-in aws provider")},
		{"no provider", one(wired), expanderOnly, flags(doctor.Blocks, "--expander-only")},
		{"templates hidden", without("--node-info-cache-expire-time"), nil, flags(doctor.Warning, "is 10y")},
		{"nodes forgotten", one(wired + " --cloud-provider=aws"), expanderOnly, flags(doctor.Warning, "is 5m", "remove the flag")},
		{"no scale-down", one(wired + " --scale_down_enabled=false"), nil, flags(doctor.Wastes, "no node is ever removed")},
		{"idle pool flags", one(wired + " --nodes=0:3:workers-a"), nil, flags(doctor.Warning, "move them to nodeweir serve")},
		{"minimums unenforced", without("--enforce-node-group-min-size"), nil, flags(doctor.Warning, "add --enforce-node-group-min-size")},
		{"young pods wait", without("--bypassed-scheduler-names"), nil, flags(doctor.Warning, "add --bypassed-scheduler-names=default-scheduler\n")},
		{"loops wait", one(wired + " --frequent-loops-enabled=false"), nil, flags(doctor.Warning, "add --frequent-loops-enabled=true\n")},
		{"calls wait", without("--kube-client-qps"), nil, flags(doctor.Warning, "add --kube-client-qps=50")},
		{"policy unenforced", without("--enforce-node-group-min-size"), func(s *status.Status) { s.Pools[1].RaisesMin = true }, flags(doctor.Blocks, "pool workers-b", "add --enforce-node-group-min-size")},
		{"policy delays every pool", without("--scale-down-delay-type-local"), func(s *status.Status) { s.Pools[1].RaisesMin = true }, flags(doctor.Warning, "pool workers-b", "add --scale-down-delay-type-local")},
		{"policy enforced", one(wired), func(s *status.Status) { s.Pools[1].RaisesMin = true }, nil},
		{"unbalanced", one(wired + " --balance-similar-node-groups"), nil, flags(doctor.Warning, "add --balancing-ignore-label=eks.amazonaws.com/nodegroup\n")},
		{"balanced", one(wired + " --balance-similar-node-groups --balancing-ignore-label=eks.amazonaws.com/nodegroup"), nil, nil},

		{"replicas with no election", append(one(wired+" --leader-elect=false"), one(wired+" --leader-elect=false")...), nil,
			only(doctor.Blocks, "second-autoscaler", "2 of its pods")},
		{"second on one lease", beside("--cloud-provider=aws"), nil,
			only(doctor.Blocks, "second-autoscaler", "Deployment kube-system/a-second", "Lease kube-system/cluster-autoscaler")},
		{"second by name", beside("--namespace=x --nodes=0:5:https://www.googleapis.com/compute/v1/projects/p/zones/z/instanceGroups/workers-a"), nil,
			only(doctor.Blocks, "second-autoscaler", "also manages pool workers-a\n")},
		{"second by prefix", beside("--namespace=x --node-group-auto-discovery=mig:namePrefix=workers-,min=0,max=5"), nil,
			only(doctor.Blocks, "second-autoscaler", "pools workers-a and workers-b")},
		{"second by tag", beside("--namespace=old --cloud-provider=aws --node-group-auto-discovery=asg:tag=k"), nil,
			only(doctor.Blocks, "second-autoscaler", "also manages pool workers-b\n")},
		{"second by unknown tags", beside("--namespace=x --cloud-provider=aws --node-group-auto-discovery=asg:tag=k"), nil,
			only(doctor.Warning, "second-autoscaler", "not known whether")},
		{"second on other pools", beside("--namespace=x --cloud-provider=aws --nodes=0:5:gpu"), nil, nil},
		{"second for another cloud", beside("--cloud-provider=clusterapi"), nil, nil},

		{"crashing", edited(func(p *corev1.Pod) {
			p.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "autoscaler", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}}}
		}), nil, only(doctor.Blocks, "running", "CrashLoopBackOff")},
		{"no autoscaler", nil, func(s *status.Status) { s.Server.LastCall = time.Time{} }, only(doctor.Blocks, "running", "no Cluster Autoscaler runs")},
		{"an autoscaler elsewhere", nil, nil, nil},
		{"silent", one(wired), func(s *status.Status) { s.Server.LastCall = s.Time.Add(-20 * time.Minute) }, only(doctor.Blocks, "running", "has called it for 20m")},
		{"stopped", one(wired), func(s *status.Status) { s.Time = s.Time.Add(-20 * time.Minute) }, only(doctor.Blocks, "running", "last reported 20m ago")},
		{"not ready", one(wired), func(s *status.Status) { s.Server.Ready = false }, only(doctor.Blocks, "running", "nodeweir on pod-1", "not ready")},
		{"paused", one(wired), func(s *status.Status) { s.Server.Guard.Paused = true }, only(doctor.Wastes, "guard", "nodeweir resume")},
		{"observing", one(wired), func(s *status.Status) { s.Server.Guard.Mode = string(config.Observe) }, only(doctor.Warning, "guard", "observe")},
		{"stale view", one(wired), func(s *status.Status) { s.Server.Guard.Stale = "watching pods: refused" }, only(doctor.Wastes, "guard", "watching pods")},
		{"cloud denied", one(wired), denied, only(doctor.Blocks, "cloud-rights", "pools workers-a and workers-b", "DescribeAutoScalingGroups")},
		{"cloud denied to the guard alone", one(guarded + " --cloud-provider=aws"), func(s *status.Status) { denied(s); expanderOnly(s) },
			only(doctor.Wastes, "cloud-rights", "bought twice")},
		{"a refused edit", one(wired), func(s *status.Status) {
			s.Faults = condition.List{condition.New(condition.ConfigRejected, "c.yaml: listing groups: "+cloud.ErrForbidden.Error(), "undo the edit")}
		}, only(doctor.Warning, "pools", "undo the edit")},
		{"a name that reads like another problem", one(wired), func(s *status.Status) {
			s.Warnings = condition.List{condition.New(condition.RuleUnmatched, `the pools entry "AZRebalance" matches no pool`, "correct its match")}
		}, only(doctor.Warning, "pools", "Fix:    correct its match\n")},
		{"not yet installed", pods{s.builtInPod("ca", "--cloud-provider=aws")}, func(s *status.Status) { s.Server = nil }, nil},
	} {
		for _, pod := range c.pods {
			s.pod(pod)
		}
		current := healthyStatus()
		if c.status != nil {
			c.status(current)
		}
		if err := mismatch(examine(t, s.Client, current).Findings, c.want...); err != nil {
			t.Errorf("%s: %v", c.name, err)
		}
		s.clearPods()
	}
}

func TestAnAutoscalerWithNoPod(t *testing.T) {
	s := newTestCluster(t)
	s.grant("admin", allow("*", "*"))
	for name, replicas := range map[string]int32{"ca": 1, "retired": 0} {
		d := deployment(name, replicas)
		d.Spec.Template.Spec = s.builtInPod(name, wired).Spec
		require.Value(s.Client.AppsV1().Deployments(metav1.NamespaceSystem).Create(s.ctx, d, create))(t)
	}
	require.NoError(t, mismatch(examine(t, s.Client, healthyStatus()).Findings, finding(doctor.Blocks, "running", "Deployment kube-system/ca", "it has no pod")))
}

func TestMissingKubernetesPermissions(t *testing.T) {
	s := newTestCluster(t)
	s.grant("limited",
		allow("list watch", "pods nodes namespaces persistentvolumeclaims persistentvolumes daemonsets storageclasses csinodes csidrivers volumeattachments"),
		allow("list watch", "services replicationcontrollers replicasets statefulsets jobs poddisruptionbudgets resourceslices resourceclaims"),
		allow("list", "csistoragecapacities"), allow("update", "nodes"), allow("create", "pods/eviction configmaps"),
		allow("create patch", "events"), allow("get", "configmaps pods"), allow("get update", "leases"))
	pod := s.autoscalerPod("ca", wired)
	pod.Spec.ServiceAccountName = "limited"
	s.pod(pod)

	const account = "ServiceAccount kube-system/limited"
	always := []want{
		finding(doctor.Blocks, "kubernetes-rights", account, "may not watch csistoragecapacities.storage.k8s.io\n", "the autoscaler"),
		finding(doctor.Blocks, "kubernetes-rights", account, "may not list or watch deviceclasses.resource.k8s.io\n"),
		finding(doctor.Wastes, "kubernetes-rights", account, "may not watch csistoragecapacities.storage.k8s.io\n", "the guard"),
		finding(doctor.Warning, "kubernetes-rights", account, "may not update configmaps named nodeweir-templates in namespace kube-system"),
		finding(doctor.Warning, "kubernetes-rights", account, "may not update configmaps named nodeweir-status"),
		finding(doctor.Warning, "kubernetes-rights", account, "may not list events\n"),
		finding(doctor.Warning, "kubernetes-rights", account, "may not update configmaps named nodeweir-demand"),
	}
	require.NoError(t, mismatch(examine(t, s.Client, healthyStatus()).Findings, always...))

	draining := healthyStatus()
	draining.Pools[0].DrainsNodes = true
	require.NoError(t, mismatch(examine(t, s.Client, draining).Findings, slices.Insert(always, 3,
		finding(doctor.Wastes, "kubernetes-rights", account, "may not create leases.coordination.k8s.io in namespace kube-system\n", "consolidateAfter"),
		finding(doctor.Wastes, "kubernetes-rights", account, "may not patch nodes\n"),
		finding(doctor.Wastes, "kubernetes-rights", account, "may not get replicasets.apps, statefulsets.apps, jobs.batch, replicationcontrollers\n"))...))
}

func TestOptionsThatTheAutoscalerCannotReceive(t *testing.T) {
	s := newTestCluster(t)
	s.grant("admin", allow("*", "*"))
	const flag = " --ignore-daemonsets-utilization"
	for _, c := range []struct {
		tag, flags, option, value string
		want                      []want
	}{
		{"v1.32.7", "", "zeroOrMaxNodeScaling", "true", only(doctor.Warning, "autoscaler-version", "zeroOrMaxNodeScaling off for pool workers-b\n")},
		{"v1.32.7", "", "ignoreDaemonSetsUtilization", "true", only(doctor.Wastes, "autoscaler-version", "ignoreDaemonSetsUtilization off for pool workers-b\n")},
		{"v1.32.7", flag, "scaleDownUnneededTime", "5m0s", only(doctor.Wastes, "autoscaler-version", "ignoreDaemonSetsUtilization off for pool workers-b\n")},
		{"v1.32.7", flag, "ignoreDaemonSetsUtilization", "false", nil},
		{"v1.32.7", "", "scaleDownUnneededTime", "5m0s", nil},
		{"v1.33.0", flag, "zeroOrMaxNodeScaling", "true", nil},
	} {
		pod := s.autoscalerPod("ca", wired+c.flags)
		pod.Spec.Containers[0].Image = image + ":" + c.tag
		s.pod(pod)
		current := healthyStatus()
		current.Pools[1].Options = map[string]string{c.option: c.value}
		wanted := slices.Concat(c.want, only(doctor.Warning, "autoscaler-version", "runs on Kubernetes"))
		if err := mismatch(examine(t, s.Client, current).Findings, wanted...); err != nil {
			t.Errorf("%s%s with %s=%s: %v", c.tag, c.flags, c.option, c.value, err)
		}
		s.clearPods()
	}
}
