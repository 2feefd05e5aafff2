package verdict_test

import (
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
	"github.com/nodeweir/nodeweir/internal/cluster"
	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
)

func TestAForbiddenWatchMakesTheViewStaleUntilItIsAllowed(t *testing.T) {
	ctx, plane := t.Context(), controlplane.ForTest(t)
	role := require.Value(plane.Client.RbacV1().ClusterRoles().Create(ctx, &rbacv1.ClusterRole{
		ObjectMeta: metav1.ObjectMeta{Name: "watcher"},
		Rules:      []rbacv1.PolicyRule{{APIGroups: []string{"", "storage.k8s.io"}, Resources: []string{"*"}, Verbs: []string{"list", "watch"}}},
	}, metav1.CreateOptions{}))(t)
	require.Value(plane.Client.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: role.Name},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: "default", Name: "watcher"}},
	}, metav1.CreateOptions{}))(t)
	view := cluster.New(kubernetes.NewForConfigOrDie(require.Value(plane.ServiceAccount(ctx, "default", "watcher"))(t)), quiet)
	go view.Run(ctx)
	require.Until(t, "DaemonSets alone to be reported", func() bool {
		fault := view.Stale().Error()
		return view.NodesSynced() && strings.Contains(fault, "daemonsets.apps is forbidden") && !strings.Contains(fault, "more kinds")
	})

	role.Rules[0].APIGroups = append(role.Rules[0].APIGroups, "apps")
	require.Value(plane.Client.RbacV1().ClusterRoles().Update(ctx, role, metav1.UpdateOptions{}))(t)
	require.Until(t, "the view to recover", view.Synced)

	pods := plane.Client.CoreV1().Pods("default")
	pod := require.Value(pods.Create(ctx, ct.On("n", ct.Pod("job")), metav1.CreateOptions{}))(t)
	if require.Until(t, "the pod", func() bool { return view.SawPodsUpTo(pod.ResourceVersion) }); len(view.PodsOn("n")) != 1 {
		t.Error("the view has the pod's version, but not the pod")
	}
	pod.Status.Phase = "Succeeded"
	pod = require.Value(pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{}))(t)
	if require.Until(t, "the pod to finish", func() bool { return view.SawPodsUpTo(pod.ResourceVersion) }); len(view.PodsOn("n")) != 0 {
		t.Error("a finished pod still takes room")
	}
}
