package controlplane_test

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
)

func TestControlPlane(t *testing.T) {
	plane := controlplane.ForTest(t, controlplane.Scheduler, controlplane.Deployments, controlplane.ReplicaSets)

	t.Run("a Deployment's pod is made and scheduled", func(t *testing.T) {
		room := corev1.ResourceList{corev1.ResourcePods: resource.MustParse("1")}
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "only"}, Status: corev1.NodeStatus{Capacity: room}}
		require.Value(plane.Client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{}))(t)
		meta := metav1.ObjectMeta{Name: "web", Labels: map[string]string{"app": "web"}}
		deployment := &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: meta.Labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: meta, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "web", Image: "web"}}}},
		}}
		require.Value(plane.Client.AppsV1().Deployments("default").Create(t.Context(), deployment, metav1.CreateOptions{}))(t)
		require.Until(t, "a pod to reach the node", func() bool {
			pods, err := plane.Client.CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=only"})
			return err == nil && len(pods.Items) == 1
		})
	})

	t.Run("a service account is known, and has only the built-in rights", func(t *testing.T) {
		account := require.Value(plane.ServiceAccount(t.Context(), "default", "guest"))(t)
		path := require.Value(plane.WriteKubeconfig(account))(t)
		config := require.Value(clientcmd.BuildConfigFromFlags("", path))(t)
		client := kubernetes.NewForConfigOrDie(config)
		if _, err := client.Discovery().ServerGroups(); err != nil {
			t.Errorf("discovery, which the built-in roles allow: %v", err)
		}
		_, err := client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
		if !apierrors.IsForbidden(err) {
			t.Fatalf("listing nodes: got %v, want Forbidden", err)
		}
	})
}
