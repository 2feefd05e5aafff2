// Package doctor_test runs doctor and explain against real control planes.
package doctor_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
	"github.com/nodeweir/nodeweir/e2e/testenv/nodeweir"
	"github.com/nodeweir/nodeweir/internal/app/doctor"
	"github.com/nodeweir/nodeweir/internal/status"
)

var (
	planes controlplane.Cache
	create metav1.CreateOptions
	update metav1.UpdateOptions
)

func TestMain(m *testing.M) {
	defer planes.Close()
	m.Run()
}

// A testCluster is an empty cluster for one test.
type testCluster struct {
	*controlplane.ControlPlane
	t   *testing.T
	ctx context.Context
}

func newTestCluster(t *testing.T, components ...controlplane.Component) testCluster {
	t.Helper()
	plane, release, err := planes.Acquire(t.Context(), components...)
	require.NoError(t, err)
	t.Cleanup(release)
	return testCluster{plane, t, t.Context()}
}

func (s testCluster) namespace(name string) string {
	s.t.Helper()
	require.Value(s.Client.CoreV1().Namespaces().Create(s.ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, create))(s.t)
	return name
}

// pod creates a pod and then gives it its status, as a kubelet would.
func (s testCluster) pod(pod *corev1.Pod) {
	s.t.Helper()
	pods := s.Client.CoreV1().Pods(pod.Namespace)
	created := require.Value(pods.Create(s.ctx, pod, create))(s.t)
	if pod.Status.Phase != "" {
		pod.Status.QOSClass = created.Status.QOSClass
		created.Status = pod.Status
		require.Value(pods.UpdateStatus(s.ctx, created, update))(s.t)
	}
}

func runningAndReady() corev1.PodStatus {
	longAgo := metav1.NewTime(time.Now().Add(-time.Hour))
	return corev1.PodStatus{
		Phase: corev1.PodRunning, StartTime: &longAgo,
		Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: longAgo}},
	}
}

// ownedBy makes a pod look as if a controller had made it. A Deployment does so through a ReplicaSet.
func ownedBy(pod *corev1.Pod, kind, name string) *corev1.Pod {
	if kind == "Deployment" {
		kind, name = "ReplicaSet", name+"-6f7d9"
		metav1.SetMetaDataLabel(&pod.ObjectMeta, "pod-template-hash", "6f7d9")
	}
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: name, UID: "owner", Controller: new(true)}}
	return pod
}

// grant gives a ServiceAccount of kube-system permissions, and returns once they have taken effect.
func (s testCluster) grant(account string, rules ...rbacv1.PolicyRule) {
	s.t.Helper()
	rbac, meta := s.Client.RbacV1(), metav1.ObjectMeta{Name: account}
	// The wait below asks about this rule, whatever the others are.
	rules = append(rules, rbacv1.PolicyRule{NonResourceURLs: []string{"/metrics"}, Verbs: []string{"get"}})
	require.Value(rbac.ClusterRoles().Create(s.ctx, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules}, create))(s.t)
	require.Value(rbac.ClusterRoleBindings().Create(s.ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: account},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: metav1.NamespaceSystem, Name: account}},
	}, create))(s.t)
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: "system:serviceaccount:kube-system:" + account, NonResourceAttributes: &authorizationv1.NonResourceAttributes{Path: "/metrics", Verb: "get"},
	}}
	require.Eventually(s.t, func() error {
		if !require.Value(s.Client.AuthorizationV1().SubjectAccessReviews().Create(s.ctx, review, create))(s.t).Status.Allowed {
			return errors.New("the role has not taken effect")
		}
		return nil
	})
}

// kubeconfigWith is that of a new user with only the given permissions.
func (s testCluster) kubeconfigWith(account string, rules ...rbacv1.PolicyRule) string {
	s.t.Helper()
	s.grant(account, rules...)
	return require.Value(s.WriteKubeconfig(require.Value(s.ServiceAccount(s.ctx, metav1.NamespaceSystem, account))(s.t)))(s.t)
}

func allow(verbs, resources string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{"*"}, Verbs: strings.Fields(verbs), Resources: strings.Fields(resources)}
}

var errNoStatus = errors.New("no status")

// examine runs the doctor in this process, on a status that the test supplies.
func examine(t *testing.T, client kubernetes.Interface, current *status.Status) doctor.Report {
	t.Helper()
	config := doctor.Config{Client: client, StatusErr: errNoStatus, Now: time.Now()}
	if current != nil {
		config.Status, config.StatusErr = *current, nil
	}
	return require.Value(doctor.Examine(t.Context(), config))(t)
}

// A want is a finding: its severity and check, and parts of its text.
type want struct {
	severity doctor.Severity
	check    string
	parts    []string
}

func finding(severity doctor.Severity, check string, parts ...string) want {
	return want{severity, check, parts}
}

func only(severity doctor.Severity, check string, parts ...string) []want {
	return []want{finding(severity, check, parts...)}
}

// mismatch is nil if the findings are the wanted ones and no others, in that order.
func mismatch(findings []doctor.Finding, wants ...want) error {
	if len(findings) != len(wants) {
		return fmt.Errorf("want %d findings, got:\n%s", len(wants), textOf(findings...))
	}
	for i, f := range findings {
		if f.Severity != wants[i].severity || f.Check != wants[i].check || f.Object == "" || f.Effect == "" || f.Fix == "" {
			return fmt.Errorf("want finding %d to be a complete %v, got:\n%s", i, wants[i], textOf(findings...))
		}
		if err := require.Lacks(textOf(f), wants[i].parts...); err != nil {
			return err
		}
	}
	return nil
}

func textOf(findings ...doctor.Finding) string {
	var text strings.Builder
	_ = doctor.Report{Findings: findings}.WriteText(&text) // A Builder cannot fail.
	return text.String()
}

func run(t *testing.T, env []string, args ...string) nodeweir.Result {
	t.Helper()
	return require.Value(nodeweir.Run(t.Context(), t.TempDir(), env, args...))(t)
}

func decode[T any](t *testing.T, r nodeweir.Result) T {
	t.Helper()
	var value T
	if err := json.Unmarshal([]byte(r.Stdout), &value); err != nil {
		t.Fatalf("%v: %+v", err, r)
	}
	return value
}
