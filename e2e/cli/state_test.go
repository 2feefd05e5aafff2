package cli_test

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/internal/app/report"
	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/internal/status"
)

func TestADocumentIsNeverMisreadOrLost(t *testing.T) {
	t.Parallel()
	ctx, namespace := t.Context(), newNamespace(t)
	configMaps := plane.Client.CoreV1().ConfigMaps(namespace)
	unchanged := func(content json.RawMessage) (json.RawMessage, error) { return content, nil }
	document := state.NewDocument[[]byte](plane.Client, namespace, state.Schema{Name: "doc", Format: 1})
	newer := state.NewDocument[[]byte](plane.Client, namespace, state.Schema{Name: "doc", Format: 2, Migrations: map[int]state.Migration{1: unchanged}})
	loads := func(d *state.Document[[]byte], want string, wantErr error) {
		t.Helper()
		if got, err := d.Load(ctx); string(got) != want || !errors.Is(err, wantErr) {
			t.Fatalf("got %.20q, %v; want %q, %v", got, err, want, wantErr)
		}
	}

	loads(document, "", state.ErrAbsent)
	require.Value(configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "doc", Labels: map[string]string{"team": "infra"}}}, metav1.CreateOptions{}))(t)
	loads(document, "", state.ErrAbsent)
	require.NoError(t, document.Save(ctx, []byte("first")))

	noise := make([]byte, corev1.MaxSecretSize)
	require.Value(rand.Read(noise))(t)
	if err := document.Save(ctx, noise); !errors.Is(err, state.ErrTooLarge) {
		t.Errorf("saving too much: %v", err)
	}
	loads(document, "first", nil)

	stored := require.Value(configMaps.Get(ctx, "doc", metav1.GetOptions{}))(t)
	if stored.Labels["team"] != "infra" {
		t.Error("someone else's label was lost")
	}
	for key, content := range stored.BinaryData {
		stored.BinaryData[key] = content[:len(content)-1]
	}
	require.Value(configMaps.Update(ctx, stored, metav1.UpdateOptions{}))(t)
	loads(document, "", state.ErrDamaged)
	require.NoError(t, document.Save(ctx, []byte("repaired")))
	loads(document, "repaired", nil)

	loads(newer, "repaired", nil)
	require.NoError(t, newer.Save(ctx, []byte("upgraded")))
	loads(document, "", state.ErrNewerFormat)
	if err := document.Save(ctx, []byte("rolled back")); !errors.Is(err, state.ErrNewerFormat) || lacks(err.Error(), "kubectl -n "+namespace+" delete configmap doc") != nil {
		t.Errorf("saving over a newer format: %v", err)
	}
	loads(newer, "upgraded", nil)
}

func TestCommandsWorkAndAPauseSurvivesARollback(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	publishAsNewerRelease := func() {
		require.NoError(t, state.NewDocument[string](plane.Client, s.namespace, state.Schema{Name: state.StatusName, Format: 99, Derived: true}).Save(t.Context(), "unreadable"))
	}
	publishAsNewerRelease()
	require.NoError(t, state.NewPause(plane.Client, s.namespace).Set(t.Context(), true))
	s.fails(1, "written by a newer nodeweir", "pools", "-n", s.namespace)

	s.start()
	require.Eventually(t, func() error { return lacks(s.run("pools", "-n", s.namespace).Stdout, "PAUSED", "workers") })
	// The newer pod may publish once more before it ends.
	publishAsNewerRelease()
	s.succeeds("resume", "-n", s.namespace)
}

func TestTheReplicaThatTheAutoscalerCallsPublishes(t *testing.T) {
	t.Parallel()
	namespace, began := newNamespace(t), time.Now()
	publishers := map[string]*report.Publisher{"a": report.NewPublisher(plane.Client, namespace), "b": report.NewPublisher(plane.Client, namespace)}
	for _, step := range []struct {
		minute    int
		replica   string
		called    bool
		publisher string
	}{
		{0, "b", false, "b"},
		{0, "a", true, "a"},
		{1, "b", false, "a"},
		{2, "b", true, "b"},
		{3, "a", false, "b"},
		{6, "a", false, "a"}, // b has stopped.
	} {
		s := status.Status{Time: began.Add(time.Duration(step.minute) * time.Minute), Server: &status.Server{Replica: step.replica}}
		if step.called {
			s.Server.LastCall = s.Time
		}
		require.NoError(t, publishers[step.replica].Publish(t.Context(), s))
		if got := require.Value(report.Load(t.Context(), plane.Client, namespace))(t).Server.Replica; got != step.publisher {
			t.Errorf("%+v: the status is from %s", step, got)
		}
	}
}

// It is not parallel, because it looks at every namespace.
func TestNodeweirIsFoundWithoutNamingItsNamespace(t *testing.T) {
	ctx, s := t.Context(), newShell(t, "KUBECONFIG="+plane.Kubeconfig)
	for _, found := range require.Value(plane.Client.CoreV1().ConfigMaps("").List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + state.StatusName}))(t).Items {
		require.NoError(t, plane.Client.CoreV1().ConfigMaps(found.Namespace).Delete(ctx, found.Name, metav1.DeleteOptions{}))
	}
	install := func() string {
		namespace := newNamespace(t)
		require.NoError(t, report.NewPublisher(plane.Client, namespace).Publish(ctx, status.Status{Time: time.Now().Add(-time.Hour), Server: &status.Server{Replica: namespace}}))
		return namespace
	}
	s.fails(1, "no nodeweir has run in this cluster", "pause")

	first := install()
	r := s.run("pools")
	require.NoError(t, errors.Join(lacks(r.Stdout, "on "+first), lacks(r.Stderr, "last reported 1h", "may have stopped")))

	second := install()
	s.fails(1, "several namespaces", "pause")

	reader := require.Value(kubernetes.NewForConfig(require.Value(plane.ServiceAccount(ctx, second, "reader"))(t)))(t)
	require.Value(plane.Client.RbacV1().RoleBindings(second).Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "reader"},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects:   []rbacv1.Subject{{Kind: "ServiceAccount", Name: "reader", Namespace: second}},
	}, metav1.CreateOptions{}))(t)
	require.Eventually(t, func() error {
		found, err := state.Locate(ctx, reader, first, second)
		return errors.Join(err, lacks(found, second))
	})
}
