package testenv

import (
	"cmp"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeweir/nodeweir/e2e/testenv/volumes"
)

const (
	// Namespace holds every workload but the DaemonSets, which are in kube-system.
	Namespace = metav1.NamespaceDefault

	workloadLabel = "app"
	claimName     = "data"
)

// Workload is a set of identical pods.
type Workload struct {
	Name string
	// Replicas defaults to one.
	Replicas int
	// CPU and Memory are requests, if not empty.
	CPU, Memory string
	// StorageClass makes it a StatefulSet whose pods each claim a volume of that class.
	// With none, it is a ReplicaSet.
	StorageClass string
	// Adjust changes the pod further.
	Adjust func(*corev1.PodSpec)
}

// Selector selects the workload's pods.
func (w Workload) Selector() *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{workloadLabel: w.Name}}
}

// Template is the workload's pod.
func (w Workload) Template() corev1.PodTemplateSpec {
	requests := corev1.ResourceList{}
	for name, quantity := range map[corev1.ResourceName]string{corev1.ResourceCPU: w.CPU, corev1.ResourceMemory: w.Memory} {
		if quantity != "" {
			requests[name] = resource.MustParse(quantity)
		}
	}
	spec := corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "none", Resources: corev1.ResourceRequirements{Requests: requests}}}}
	if w.Adjust != nil {
		w.Adjust(&spec)
	}
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: w.Selector().MatchLabels}, Spec: spec}
}

// Deploy creates workloads, and waits until the scheduler has tried their pods.
func (e *Environment) Deploy(workloads ...Workload) {
	e.t.Helper()
	e.Create(workloads...)
	e.AwaitSchedulingAttempts()
}

// Create creates workloads, and waits until their pods exist.
func (e *Environment) Create(workloads ...Workload) {
	e.t.Helper()
	var names []string
	pods := 0
	for _, w := range workloads {
		replicas := int32(cmp.Or(w.Replicas, 1))
		names, pods = append(names, w.Name), pods+int(replicas)
		e.Must(e.create(w, replicas))
	}
	e.Await("pods to be created", func() bool { return len(e.Pods(names...)) >= pods })
}

func (e *Environment) create(w Workload, replicas int32) error {
	ctx, apps, meta := e.t.Context(), e.Client.AppsV1(), metav1.ObjectMeta{Name: w.Name}
	if w.StorageClass == "" {
		spec := appsv1.ReplicaSetSpec{Replicas: &replicas, Selector: w.Selector(), Template: w.Template()}
		_, err := apps.ReplicaSets(Namespace).Create(ctx, &appsv1.ReplicaSet{ObjectMeta: meta, Spec: spec}, metav1.CreateOptions{})
		return err
	}
	spec := appsv1.StatefulSetSpec{
		Replicas: &replicas, Selector: w.Selector(), Template: w.Template(),
		PodManagementPolicy: appsv1.ParallelPodManagement,
		VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{
			ObjectMeta: metav1.ObjectMeta{Name: claimName},
			Spec: corev1.PersistentVolumeClaimSpec{
				StorageClassName: &w.StorageClass,
				AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				Resources:        corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
			},
		}},
	}
	_, err := apps.StatefulSets(Namespace).Create(ctx, &appsv1.StatefulSet{ObjectMeta: meta, Spec: spec}, metav1.CreateOptions{})
	return err
}

// Scale sets the replicas of a workload, and does not wait.
func (e *Environment) Scale(workload string, replicas int) {
	e.t.Helper()
	ctx, apps, patch := e.t.Context(), e.Client.AppsV1(), fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, replicas)
	_, err := apps.ReplicaSets(Namespace).Patch(ctx, workload, types.MergePatchType, patch, metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		_, err = apps.StatefulSets(Namespace).Patch(ctx, workload, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	e.Must(err)
}

// DeployDaemonSet makes a workload a DaemonSet, and waits until it runs on every node.
func (e *Environment) DeployDaemonSet(w Workload) {
	e.t.Helper()
	e.CreateDaemonSet(w)
	e.Await("a pod for each node", func() bool { return len(e.Pods(w.Name)) == len(e.Nodes()) })
	e.AwaitRunning(w.Name)
}

// CreateDaemonSet makes a workload a DaemonSet that tolerates any taint, and does not wait.
func (e *Environment) CreateDaemonSet(w Workload) {
	e.t.Helper()
	template := w.Template()
	template.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	daemonSet := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: w.Name}, Spec: appsv1.DaemonSetSpec{Selector: w.Selector(), Template: template}}
	_, err := e.Client.AppsV1().DaemonSets(metav1.NamespaceSystem).Create(e.t.Context(), daemonSet, metav1.CreateOptions{})
	e.Must(err)
}

// DeletePods deletes a workload's pods at once. Its controller makes new ones.
func (e *Environment) DeletePods(workload string) {
	e.t.Helper()
	selector := metav1.ListOptions{LabelSelector: workloadLabel + "=" + workload}
	e.Must(e.Client.CoreV1().Pods(Namespace).DeleteCollection(e.t.Context(), *metav1.NewDeleteOptions(0), selector))
}

// Undeploy scales a workload to zero, and waits until its pods are gone. If the workload were
// deleted instead, its controller might replace a pod before it learned of that.
func (e *Environment) Undeploy(workload string) {
	e.t.Helper()
	e.Scale(workload, 0)
	e.Await("the pods to go", func() bool { return len(e.Pods(workload)) == 0 })
}

// BindVolume provisions the volume of a one-replica StatefulSet in a pool's zone, and
// waits until its claim is bound.
func (e *Environment) BindVolume(workload, pool string) {
	e.t.Helper()
	claims, name := e.listers.claims.PersistentVolumeClaims(Namespace), claimName+"-"+workload+"-0"
	var claim *corev1.PersistentVolumeClaim
	found := func() bool {
		claim, _ = claims.Get(name)
		return claim != nil
	}
	e.Await("claim "+name, found)
	e.Must(volumes.Provision(e.t.Context(), e.Client, claim, e.Zone(pool)))
	e.Await("claim "+name+" to bind", func() bool { return found() && claim.Status.Phase == corev1.ClaimBound })
}
