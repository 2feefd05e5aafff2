package replay

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	jobcontroller "k8s.io/kubernetes/pkg/controller/job"

	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
)

// runTimeAnnotation says how long a job's pod runs before it succeeds.
const runTimeAnnotation = "example.com/run-time"

func workload(name string, requests resources) testenv.Workload {
	return testenv.Workload{Name: name, CPU: requests.cpu(), Memory: requests.memory(), Adjust: func(pod *corev1.PodSpec) {
		pod.NodeSelector = workerLabels
	}}
}

// daemonSet has a high priority, as node agents do, so that it is never crowded out.
func daemonSet() testenv.Workload {
	return testenv.Workload{Name: "agent", CPU: daemonSetRequests.cpu(), Memory: daemonSetRequests.memory(), Adjust: func(pod *corev1.PodSpec) {
		pod.PriorityClassName = "system-node-critical"
	}}
}

// create makes the Deployment at its midnight size, and its PodDisruptionBudget.
func (s service) create(ctx context.Context, client kubernetes.Interface) error {
	w, meta := workload(s.name, s.requests), metav1.ObjectMeta{Name: s.name}
	spec := appsv1.DeploymentSpec{Replicas: new(int32(s.replicasAt(0))), Selector: w.Selector(), Template: w.Template()}
	spec.Template.Spec.TopologySpreadConstraints = s.spread.constraints(w.Selector())
	_, err := client.AppsV1().Deployments(testenv.Namespace).Create(ctx, &appsv1.Deployment{ObjectMeta: meta, Spec: spec}, metav1.CreateOptions{})
	if err != nil || s.maxUnavailable == "" {
		return err
	}
	budget := policyv1.PodDisruptionBudgetSpec{Selector: w.Selector(), MaxUnavailable: new(intstr.Parse(s.maxUnavailable))}
	_, err = client.PolicyV1().PodDisruptionBudgets(testenv.Namespace).Create(ctx, &policyv1.PodDisruptionBudget{ObjectMeta: meta, Spec: budget}, metav1.CreateOptions{})
	return err
}

func (s spread) constraints(selector *metav1.LabelSelector) []corev1.TopologySpreadConstraint {
	over := func(key string, action corev1.UnsatisfiableConstraintAction) corev1.TopologySpreadConstraint {
		return corev1.TopologySpreadConstraint{MaxSkew: 1, TopologyKey: key, WhenUnsatisfiable: action, LabelSelector: selector}
	}
	// The scheduler knows only the zones that have nodes. Without minDomains, a subject
	// could meet the constraint, and save money, by using a single zone.
	zonal := over(corev1.LabelTopologyZone, corev1.DoNotSchedule)
	zonal.MinDomains = new(int32(len(zones)))
	switch s {
	case overZones:
		return []corev1.TopologySpreadConstraint{zonal}
	case preferHosts:
		return []corev1.TopologySpreadConstraint{zonal, over(corev1.LabelHostname, corev1.ScheduleAnyway)}
	case overZonesHosts:
		return []corev1.TopologySpreadConstraint{zonal, over(corev1.LabelHostname, corev1.DoNotSchedule)}
	default:
		return nil
	}
}

func (s service) scale(ctx context.Context, client kubernetes.Interface, replicas int) error {
	patch := fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, replicas)
	_, err := client.AppsV1().Deployments(testenv.Namespace).Patch(ctx, s.name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

func (j job) create(ctx context.Context, client kubernetes.Interface) error {
	template := workload(j.name, j.requests).Template()
	template.Spec.RestartPolicy = corev1.RestartPolicyNever
	template.Annotations = map[string]string{runTimeAnnotation: j.runTime.String()}
	if j.protected {
		template.Annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] = "false"
		template.Annotations["karpenter.sh/do-not-disrupt"] = "true"
	}
	// An evicted pod counts as failed, and must not fail the Job.
	spec := batchv1.JobSpec{Parallelism: new(int32(j.pods)), Completions: new(int32(j.pods)), BackoffLimit: new(int32(math.MaxInt32)), Template: template}
	_, err := client.BatchV1().Jobs(testenv.Namespace).Create(ctx, &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: j.name}, Spec: spec}, metav1.CreateOptions{})
	return err
}

// jobController is the Job controller, as a controlplane.Component.
func jobController(ctx context.Context, plane *controlplane.ControlPlane, factory informers.SharedInformerFactory) (func(), error) {
	// The controller doubles its delay after each failed pod, from ten seconds. In a compressed
	// day, a few evictions would then keep a Job's pods away, and off the bill, until midnight.
	disableJobBackoff()
	controller, err := jobcontroller.NewController(ctx, plane.Client, factory.Core().V1().Pods(), factory.Batch().V1().Jobs(), nil, nil)
	return func() { controller.Run(ctx, 1) }, err
}

var disableJobBackoff = sync.OnceFunc(func() { jobcontroller.DefaultJobPodFailureBackOff, jobcontroller.MaxJobPodFailureBackOff = 0, 0 })

// jobContainers is a controlplane.Component that makes a job's pod succeed once it has run for its time.
func jobContainers(ctx context.Context, plane *controlplane.ControlPlane, factory informers.SharedInformerFactory) (func(), error) {
	lister := factory.Core().V1().Pods().Lister()
	finish := func(ctx context.Context) {
		pods, _ := lister.List(labels.Everything()) // A lister's List cannot fail.
		for _, pod := range pods {
			runTime, err := time.ParseDuration(pod.Annotations[runTimeAnnotation])
			// The API rounds the start time down to a whole second, and no pod may finish early.
			if err == nil && pod.Status.Phase == corev1.PodRunning && time.Since(pod.Status.StartTime.Time) >= runTime+time.Second {
				pod = pod.DeepCopy()
				pod.Status.Phase = corev1.PodSucceeded
				_, _ = plane.Client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{}) // The next round retries.
			}
		}
	}
	return func() { wait.UntilWithContext(ctx, finish, tick) }, nil
}
