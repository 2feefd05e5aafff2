package chart

import (
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
	"github.com/nodeweir/nodeweir/e2e/testenv/kubelet"
)

// A cluster has one node, which can take the chart's pods, and an empty pool of workers.
type cluster struct {
	*controlplane.ControlPlane
	cloud sim.Cloud
	// workers is the pool's ID.
	workers string
}

func newCluster(t *testing.T, cloud sim.Cloud) *cluster {
	t.Helper()
	t.Cleanup(cloud.Close)
	cloud.AddGroup(sim.Spec{Name: "system", Cluster: "prod", Min: 1, Max: 1, Size: 1, Managed: true, Labels: map[string]string{"node-role.kubernetes.io/control-plane": ""}})
	workers := cloud.AddGroup(sim.Spec{Name: "workers", Cluster: "prod", Max: 10, Managed: true, Labels: map[string]string{"role": "worker"}})
	plane := controlplane.ForTest(t, controlplane.Scheduler, controlplane.Deployments, controlplane.ReplicaSets, kubelet.New(kubelet.Fleet(cloud)).Component)
	return &cluster{plane, cloud, workers}
}

func (c *cluster) enforceRestrictedPods(t *testing.T) {
	t.Helper()
	label := `{"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}`
	_, err := c.Client.CoreV1().Namespaces().Patch(t.Context(), namespace, types.MergePatchType, []byte(label), metav1.PatchOptions{})
	require.NoError(t, err)
}

// apply creates the objects. The server refuses one with an unknown field.
func apply(t *testing.T, plane *controlplane.ControlPlane, objects manifest) {
	t.Helper()
	client, err := dynamic.NewForConfig(plane.Config)
	require.NoError(t, err)
	for _, object := range objects {
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		_, err := client.Resource(resource).Namespace(object.GetNamespace()).Create(t.Context(), object, metav1.CreateOptions{FieldValidation: metav1.FieldValidationStrict})
		require.NoError(t, err)
	}
}

// install applies the objects, and returns one of their pods once it has a node.
func (c *cluster) install(t *testing.T, objects manifest) *corev1.Pod {
	t.Helper()
	apply(t, c.ControlPlane, objects)
	return &c.awaitRunning(t, namespace, 1)[0]
}

func (c *cluster) awaitRunning(t *testing.T, namespace string, atLeast int) []corev1.Pod {
	t.Helper()
	var pods []corev1.Pod
	require.Until(t, "pods to run in "+namespace, func() bool {
		list, err := c.Client.CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		pods = list.Items
		return len(pods) >= atLeast && !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Status.Phase != corev1.PodRunning })
	})
	return pods
}

// wantScaleUp adds two pods that need a node each, and requires that they get just that.
func (c *cluster) wantScaleUp(t *testing.T) {
	t.Helper()
	web := testenv.Workload{Name: "web", CPU: "1500m", Adjust: func(pod *corev1.PodSpec) { pod.NodeSelector = map[string]string{"role": "worker"} }}
	_, err := c.Client.AppsV1().ReplicaSets(testenv.Namespace).Create(t.Context(), &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Name: web.Name},
		Spec:       appsv1.ReplicaSetSpec{Replicas: new(int32(2)), Selector: web.Selector(), Template: web.Template()},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	c.awaitRunning(t, testenv.Namespace, 2)
	if added := c.cloud.Fleet().Group("workers").Added; added != 2 {
		t.Errorf("added %d nodes, want 2", added)
	}
}
