package chart

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/e2e/sim/gcesim"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
	"github.com/nodeweir/nodeweir/e2e/testenv/nodeweir"
	"github.com/nodeweir/nodeweir/gce"
)

const withPolicy = "config: {pools: [{match: workers, targetUtilization: 1, maxNodeAge: 720h, consolidateAfter: 24h, removals: {minInterval: 5m}}]}"

// scaleUp installs the objects and runs their pod through one guarded scale-up.
func scaleUp(t *testing.T, c *cluster, objects manifest) *sandbox {
	t.Helper()
	s := c.startSidecar(t, c.install(t, objects))
	s.startAutoscaler(t)
	require.Until(t, "nodeweir to be ready", func() bool { return s.passes(t, "/readyz") })
	c.wantScaleUp(t)

	scraped := s.scrape(t)
	if scraped.Sum("nodeweir_guard_verdicts_total") == 0 {
		t.Error("the guard was not asked")
	}
	for _, fault := range []string{"nodeweir_guard_fail_open_total", "nodeweir_guard_bypassed_total", "nodeweir_task_failing"} {
		if scraped.Sum(fault) > 0 {
			t.Errorf("%v", scraped[fault])
		}
	}
	return s
}

// wantWrites requires that nodeweir was the one to grow the pool, or that it was not.
func wantWrites(t *testing.T, s *sandbox, want bool) {
	t.Helper()
	if wrote := s.scrape(t).Sum("nodeweir_cloud_operations_total", "grow") > 0; wrote != want {
		t.Errorf("nodeweir wrote to the cloud: %v, want %v", wrote, want)
	}
}

// wantNoFinding allows for the seconds by which nodeweir's published status lags.
func wantNoFinding(t *testing.T, c *cluster) {
	t.Helper()
	home := t.TempDir()
	require.Eventually(t, func() error {
		time.Sleep(time.Second)
		r := require.Value(nodeweir.Run(t.Context(), home, c.cloud.Env(), "doctor", "--kubeconfig="+c.Kubeconfig, "--namespace="+namespace, "--output=json"))(t)
		return require.Lacks(r.Stdout+r.Stderr, `"findings": []`, `"skipped": []`)
	})
}

func TestAsProviderOnEKS(t *testing.T) {
	t.Parallel()
	objects := render(t, example(t, "eks.yaml"), withPolicy)
	c := newCluster(t, awssim.New())
	c.enforceRestrictedPods(t)
	s := scaleUp(t, c, objects)
	wantWrites(t, s, true)
	wantNoFinding(t, c)
	t.Run("monitoring uses the metrics that exist", func(t *testing.T) { checkMonitoring(t, s) })
}

func TestAsProviderOnKopsWithAnExistingServiceAccount(t *testing.T) {
	t.Parallel()
	c := newCluster(t, gcesim.New())
	endpoint := c.cloud.Config().(*gce.Config).Endpoint
	objects := render(t, example(t, "kops-gce.yaml"), "serviceAccount: {create: false, name: existing}",
		fmt.Sprintf("{poolFlags: ['--nodes=0:10:%s'], config: {clouds: [{gce: {endpoint: '%s'}}]}}", c.workers, endpoint))
	if objects.find("ServiceAccount", "existing") != nil {
		t.Error("the chart makes the account")
	}
	c.enforceRestrictedPods(t)
	wantWrites(t, scaleUp(t, c, objects), true)
	wantNoFinding(t, c)
}

func TestAsExpanderOnly(t *testing.T) {
	t.Parallel()
	objects := render(t, example(t, "eks.yaml"), "expanderOnly: true")
	c := newCluster(t, awssim.New())
	c.enforceRestrictedPods(t)
	wantWrites(t, scaleUp(t, c, objects), false)
	wantNoFinding(t, c)
}

func TestAGuardThatCannotReadTheCloudDoesNotHoldUpTheAutoscaler(t *testing.T) {
	t.Parallel()
	objects := render(t, example(t, "eks.yaml"), "expanderOnly: true")
	c := newCluster(t, awssim.New())
	c.cloud.Faults().Inject(sim.Fault{Effect: sim.Forbid})
	s := c.startSidecar(t, c.install(t, objects))
	if _, err := os.Stat(s.dir + "/run/ca.crt"); err != nil {
		t.Errorf("the autoscaler would exit: %v", err)
	}
	if s.passes(t, s.pod.Spec.InitContainers[0].ReadinessProbe.HTTPGet.Path) {
		t.Error("the pod is ready, so a rollout would go on")
	}
}

func upstreamChart(t *testing.T) string {
	t.Helper()
	upstream := os.Getenv("UPSTREAM_CHART")
	if upstream == "" {
		t.Skip("set UPSTREAM_CHART to the directory or archive of the cluster-autoscaler chart")
	}
	return upstream
}

func TestTheUpstreamChartsTemplateCacheFollowsTheProvider(t *testing.T) {
	upstream := upstreamChart(t)
	t.Parallel()
	for values, want := range map[string]string{
		"cloudProvider: aws":                           "87600h",
		"cloudProvider: externalgrpc":                  "1m",
		"extraArgs: {node-info-cache-expire-time: 2h}": "2h",
	} {
		objects := renderChart(t, upstream, kubeVersion, "{fullnameOverride: nodeweir, autoDiscovery: {clusterName: prod}}", values, example(t, "upstream-chart.yaml"))
		container := objects.pod(t).Spec.Containers[0]
		var got string
		for _, arg := range container.Command {
			if value, found := strings.CutPrefix(arg, "--node-info-cache-expire-time="); found {
				got = value
			}
		}
		for _, variable := range container.Env {
			if got == "$("+variable.Name+")" {
				from := variable.ValueFrom.ConfigMapKeyRef
				got = objects.file(t, from.Name, from.Key)
			}
		}
		if got != want {
			t.Errorf("%s: the cache lasts %q, want %s", values, got, want)
		}
	}
}

func TestAsASidecarInTheUpstreamChart(t *testing.T) {
	upstream := upstreamChart(t)
	t.Parallel()
	const own = "{autoDiscovery: {clusterName: prod}, awsRegion: us-east-1, image: {tag: v" + kubeVersion + "}}"
	sidecar := strings.Replace(example(t, "upstream-chart.yaml"), "REGISTRY", "example.com", 1)
	for name, provides := range map[string]bool{"observing": false, "as provider": true} {
		t.Run(name, func(t *testing.T) {
			values := []string{own, sidecar}
			if provides {
				values = []string{own, strings.Replace(sidecar, "/healthz", "/readyz", 1),
					"{cloudProvider: externalgrpc, extraArgs: {cloud-config: /var/run/nodeweir/cloud-config.yaml}, nodeweir: {guard: {mode: enforce}}}"}
			}
			c := newCluster(t, awssim.New())
			wantWrites(t, scaleUp(t, c, renderChart(t, upstream, kubeVersion, values...)), provides)
			// While observing, doctor rightly says so.
			if provides {
				wantNoFinding(t, c)
			}
		})
	}
}

func TestPermissionsAreGrantedOnlyAsNeeded(t *testing.T) {
	t.Parallel()
	plain := render(t, withPools, "{fullnameOverride: plain, config: {pools: [{match: a, targetUtilization: 0.7, maxNodeAge: off}]}}")
	rotating := render(t, withPools, withPolicy, withFederation, "{fullnameOverride: rotating, monitoring: {dashboard: {enabled: true}}}")
	consolidating := render(t, withPools, "{fullnameOverride: consolidating, config: {pools: [{match: a, consolidateAfter: 10m}]}}")
	guarding := render(t, withPools, "{fullnameOverride: guarding, expanderOnly: true}")
	plane := controlplane.ForTest(t)
	apply(t, plane, slices.Concat(plain, consolidating, guarding, rotating))

	allowed := func(account string, action authorizationv1.ResourceAttributes) bool {
		review, err := plane.Client.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{User: "system:serviceaccount:" + namespace + ":" + account, ResourceAttributes: &action},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
		return review.Status.Allowed
	}
	// The authorizer watches the roles of a namespace apart from those of the cluster.
	require.Until(t, "the bindings to take effect", func() bool {
		return allowed("rotating", authorizationv1.ResourceAttributes{Verb: "create", Resource: "configmaps", Namespace: namespace}) &&
			allowed("rotating", authorizationv1.ResourceAttributes{Verb: "list", Resource: "nodes"})
	})
	for _, undoing := range []authorizationv1.ResourceAttributes{
		{Verb: "patch", Resource: "nodes"},
		{Verb: "update", Group: "coordination.k8s.io", Resource: "leases", Namespace: namespace, Name: "nodeweir-rotation"},
	} {
		if !allowed("plain", undoing) {
			t.Errorf("may not %s %s, so taking out maxNodeAge during a drain would leave its node cordoned", undoing.Verb, undoing.Resource)
		}
	}
	for action, forDrains := range map[authorizationv1.ResourceAttributes]bool{
		{Verb: "get", Group: "apps", Resource: "statefulsets"}: true,

		{Verb: "update", Group: "coordination.k8s.io", Resource: "leases", Namespace: namespace, Name: "kube-scheduler"}: false,
		{Verb: "update", Resource: "configmaps", Namespace: namespace, Name: "rotating-config"}:                          false,
		{Verb: "delete", Resource: "configmaps", Namespace: namespace, Name: "nodeweir-pause"}:                           false,
		{Verb: "list", Resource: "configmaps", Namespace: namespace}:                                                     false,
		{Verb: "get", Resource: "secrets", Namespace: namespace}:                                                         false,
		{Verb: "delete", Resource: "pods", Namespace: namespace}:                                                         false,
		{Verb: "delete", Resource: "nodes"}:                                                                              false,
	} {
		for account, want := range map[string]bool{"plain": false, "guarding": false, "rotating": forDrains, "consolidating": forDrains} {
			if got := allowed(account, action); got != want {
				t.Errorf("%s may %s %s %s: %v, want %v", account, action.Verb, action.Resource, action.Name, got, want)
			}
		}
	}
}
