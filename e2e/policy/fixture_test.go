package policy

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/e2e/sim/gcesim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/autoscaler"
	"github.com/nodeweir/nodeweir/e2e/testenv/nodeweir"
	"github.com/nodeweir/nodeweir/internal/app/report"
	"github.com/nodeweir/nodeweir/internal/status"
)

const poolName = "workers"

var clouds = map[string]func() sim.Cloud{
	"aws": func() sim.Cloud { return awssim.New() },
	"gce": func() sim.Cloud { return gcesim.New() },
}

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // These tests mostly wait.
	if _, err := nodeweir.Binary(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	m.Run()
}

// fixture is a test environment with a pool whose policy a test sets as it goes.
type fixture struct {
	*testenv.Environment
	t *testing.T
	// baseConfig is nodeweir's config with no policy.
	baseConfig string
}

func onBothClouds(t *testing.T, pool testenv.Pool, test func(*testing.T, fixture), others ...testenv.Pool) {
	t.Parallel()
	pool.Name = poolName
	for name, cloud := range clouds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := testenv.Start(t, testenv.Setup{Cloud: cloud, Pools: append([]testenv.Pool{pool}, others...), Autoscaler: autoscaler.Settings{Flags: []string{
				"--scale-down-delay-type-local",
				"--scale-down-unneeded-time=1s", "--scale-down-delay-after-add=0s", "--unremovable-node-recheck-timeout=1s",
			}}})
			test(t, fixture{env, t, env.Nodeweir.Config})
		})
	}
}

func (f fixture) configWith(policy string) string {
	return fmt.Sprintf("%s- {match: %s, %s}\n", f.baseConfig, poolName, policy)
}

func (f fixture) restartWith(policy string) {
	f.t.Helper()
	f.Must(f.Nodeweir.Stop())
	f.Nodeweir.Config = f.configWith(policy)
	f.Must(f.Nodeweir.Start(f.t.Context()))
}

// pools runs "nodeweir pools".
func (f fixture) pools(args ...string) string {
	f.t.Helper()
	r, err := nodeweir.Run(f.t.Context(), f.t.TempDir(), f.Cloud.Env(), append([]string{"pools", "--kubeconfig=" + f.ControlPlane.Kubeconfig}, args...)...)
	if f.Must(err); r.Code != 0 {
		f.t.Fatalf("nodeweir pools: %+v", r)
	}
	return r.Stdout
}

func (f fixture) policyIn(output string) status.Policy {
	f.t.Helper()
	var shown status.Status
	f.Must(json.Unmarshal([]byte(output), &shown))
	pool, err := shown.Find(poolName)
	if f.Must(err); pool.Policy == nil {
		f.t.Fatalf("no policy in %s", output)
	}
	return *pool.Policy
}

// awaitShown waits until a nodeweir that started after the given time publishes
// the text, and returns what the command then prints.
func (f fixture) awaitShown(text string, after time.Time) string {
	f.t.Helper()
	f.Await("the status to say "+text, func() bool {
		shown, err := report.Load(f.t.Context(), f.Client, metav1.NamespaceSystem)
		var table strings.Builder
		if err == nil && shown.Server.Started.After(after) && report.WriteTable(&table, shown) == nil && strings.Contains(table.String(), text) {
			return true
		}
		time.Sleep(200 * time.Millisecond)
		return false
	})
	return f.pools()
}

func (f fixture) awaitEvent(reason, text string) {
	f.t.Helper()
	f.Await("a "+reason+" Event", func() bool {
		events, err := f.Client.CoreV1().Events("").List(f.t.Context(), metav1.ListOptions{FieldSelector: "source=nodeweir,reason=" + reason})
		time.Sleep(100 * time.Millisecond)
		return err == nil && slices.ContainsFunc(events.Items, func(event corev1.Event) bool { return strings.Contains(event.Message, text) })
	})
}

func rule(group, resources, verbs string, names ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: strings.Fields(resources), Verbs: strings.Fields(verbs), ResourceNames: names}
}

// restrictPermissions gives nodeweir, from its next start, only the permissions that it
// always needs and those that docs/policy.md lists.
func (f fixture) restrictPermissions() {
	f.t.Helper()
	ctx, meta := f.t.Context(), metav1.ObjectMeta{Name: "nodeweir"}
	_, err := f.Client.RbacV1().ClusterRoles().Create(ctx, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{
		rule("", "namespaces nodes pods persistentvolumes persistentvolumeclaims", "get list watch"),
		rule("apps", "daemonsets", "list watch"),
		rule("storage.k8s.io", "*", "list watch"),
		rule("", "events", "create list patch"),
		rule("", "configmaps", "create"),
		rule("", "configmaps", "get update", "nodeweir-status", "nodeweir-templates", "nodeweir-pause", "nodeweir-demand"),
		rule("", "configmaps", "get", "cluster-autoscaler-status"),

		rule("", "configmaps", "get update", "nodeweir-removals"),
		rule("", "nodes", "patch"),
		rule("", "pods/eviction", "create"),
		rule("", "replicationcontrollers", "get"),
		rule("apps", "replicasets statefulsets", "get"),
		rule("batch", "jobs", "get"),
		rule("policy", "poddisruptionbudgets", "list"),
		rule("coordination.k8s.io", "leases", "create"),
		rule("coordination.k8s.io", "leases", "get update", "nodeweir-rotation"),
	}}, metav1.CreateOptions{})
	f.Must(err)
	_, err = f.Client.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: meta.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: metav1.NamespaceSystem, Name: meta.Name}},
	}, metav1.CreateOptions{})
	f.Must(err)
	account, err := f.ControlPlane.ServiceAccount(ctx, metav1.NamespaceSystem, meta.Name)
	f.Must(err)
	f.Nodeweir.Kubeconfig, err = f.ControlPlane.WriteKubeconfig(account)
	f.Must(err)
}
