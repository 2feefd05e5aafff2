package doctor_test

import (
	"math"
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/scenario"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/internal/app/savings"
	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
)

func TestSavings(t *testing.T) {
	env := testenv.StartCluster(t, testenv.Setup{Cloud: scenario.AWS, ControlPlanes: &planes, Pools: []testenv.Pool{
		{Spec: sim.Spec{Name: "big", CPUs: 8, Size: 1}}, {Spec: sim.Spec{Name: "small"}},
	}})
	s, web := testCluster{env.ControlPlane, t, t.Context()}, testenv.Workload{Name: "web", CPU: "500m"}
	env.Deploy(web)
	env.AwaitRunning()
	config := filepath.Join(t.TempDir(), "config.yaml")
	require.NoError(t, os.WriteFile(config, []byte("apiVersion: nodeweir/v1\nclouds: ["+env.Cloud.ConfigYAML()+"]\n"+
		"pools: [{match: '*', hourlyPrice: 0.1}, {match: big, hourlyPrice: 0.4}]"), 0o600))
	report := func(kubeconfig string, args ...string) savings.Report {
		t.Helper()
		return decode[savings.Report](t, run(t, env.Cloud.Env(), append([]string{"savings", "-o", "json", "--kubeconfig", kubeconfig}, args...)...))
	}
	says := func(kubeconfig string, parts ...string) {
		t.Helper()
		result := run(t, nil, "savings", "--kubeconfig", kubeconfig)
		for _, part := range parts {
			require.NoError(t, require.Lacks(result.Stdout+result.Stderr, part))
		}
	}

	// The user may only list, so nothing is written or watched.
	reader := s.kubeconfigWith("reader", allow("list", "*"))
	if r := report(reader, "--config", config); r.HourlyCost != 0.5 || r.Saving() != 0.3 || r.Estimated || len(r.Unread) > 0 {
		t.Errorf("want $0.50 and a saving of $0.30 from the config's prices: %+v", r)
	}
	values := filepath.Join(t.TempDir(), "values.yaml")
	require.NoError(t, os.WriteFile(values, []byte("replicas: 2\nconfig:\n  clouds: ["+env.Cloud.ConfigYAML()+"]\n  pools: [{match: '*', hourlyPrice: 1}]"), 0o600))
	if r := report(reader, "--config", values); r.HourlyCost != 2 {
		t.Errorf("want the prices of the Helm values: %+v", r)
	}
	require.NoError(t, require.Lacks(run(t, env.Cloud.Env(), "pools", "--no-cluster", "--config", values).Stdout, "$1.0000"))
	// The labels do not show the empty pool, so only the empty system node is saved.
	if r := report(reader); !r.Inferred || !r.Estimated || math.Abs(r.Saving()-0.096) > 0.005 || len(r.Unread) > 0 {
		t.Errorf("want estimates for inferred pools: %+v", r)
	}

	budget := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: policyv1.PodDisruptionBudgetSpec{Selector: web.Selector()}}
	require.Value(s.Client.PolicyV1().PodDisruptionBudgets(testenv.Namespace).Create(s.ctx, budget, create))(t)
	if r := report(reader, "--config", config); r.Saving() != 0 || len(r.FurtherCauses) == 0 || r.FurtherCauses[0].Reason != savings.PinnedNodes || r.FurtherCauses[0].HourlySaving != 0.3 {
		t.Errorf("want the saving to wait for the budget: %+v", r)
	}

	limited := s.kubeconfigWith("some", allow("get list", "nodes pods"))
	says(limited, "Consolidation would save", "Warning: could not read ", "and configmaps: you lack the right to list them, so the saving may be too high", "first install")
	if r := report(limited); len(r.Unread) != 1 {
		t.Errorf("want one entry for all missing rights: %q", r.Unread)
	}
	require.NoError(t, require.Lacks(run(t, nil, "doctor", "--kubeconfig", limited).Stderr, "no check could run: you lack the right to list deployments, statefulsets"))
	nodesOnly := s.kubeconfigWith("nodes", allow("list", "nodes"))
	says(nodesOnly, "for 2 nodes", "so there is no use and no saving to show")
	if r := report(nodesOnly); r.HourlyCost == 0 || r.HourlySaving != nil {
		t.Errorf("want a cost and no saving: %+v", r)
	}
	says(s.kubeconfigWith("nothing"), "error: cannot list nodes")
}

func TestSavingsCountsTheNodesThatAnHPAKeeps(t *testing.T) {
	s := newHPACluster(t)
	var nodes []string
	for _, name := range []string{"a", "b", "c"} {
		node := ct.Node(name)
		node.Status.Allocatable = ct.Resources("cpu", "500m", "memory", "1Gi", "pods", "10")
		node = require.Value(s.Client.CoreV1().Nodes().Create(s.ctx, node, create))(t)
		node.Spec.Taints = nil
		require.Value(s.Client.CoreV1().Nodes().Update(s.ctx, node, update))(t)
		nodes = append(nodes, name)
	}
	s.app("rounding", 3).running(3, 50, func(pod *corev1.Pod) { pod.Spec.NodeName, nodes = nodes[0], nodes[1:] }).autoscale(utilization(memory, 70)).wantDesired(3)

	r := decode[savings.Report](t, run(t, nil, "savings", "-o", "json", "--kubeconfig", s.Kubeconfig))
	if r.Saving() != 0 || len(r.FurtherCauses) != 1 || r.FurtherCauses[0].Reason != savings.HPAs || math.Abs(r.FurtherHourlySaving-r.HourlyCost/3) > 1e-3 {
		t.Errorf("want one node of three saved by the HPA: %+v", r)
	}
}
