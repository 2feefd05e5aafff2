package doctor_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/kubernetes/pkg/controller/podautoscaler/metrics"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
	"github.com/nodeweir/nodeweir/internal/app/doctor"
)

// requests are those of every pod of an app. One percent of each is a whole number.
var requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("500m"), corev1.ResourceMemory: resource.MustParse("100Mi")}

// fakeMetrics stands in for the metrics APIs.
type fakeMetrics struct {
	metrics.MetricsClient

	mu sync.Mutex
	// percent is each pod's use of its requests, by namespace and name.
	percent map[string]map[string]int64
}

func (m *fakeMetrics) GetResourceMetric(_ context.Context, name corev1.ResourceName, namespace string, _ labels.Selector, _ string) (metrics.PodMetricsInfo, time.Time, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	info, request := metrics.PodMetricsInfo{}, requests[name]
	for pod, percent := range m.percent[namespace] {
		info[pod] = metrics.PodMetric{Timestamp: time.Now(), Value: request.MilliValue() / 100 * percent}
	}
	return info, time.Now(), nil
}

// GetExternalMetric knows one metric, a queue of 420 items.
func (*fakeMetrics) GetExternalMetric(name, _ string, _ labels.Selector) ([]int64, time.Time, error) {
	if name != "queue" {
		return nil, time.Time{}, errors.New("no such metric")
	}
	return []int64{420_000}, time.Now(), nil
}

// An hpaCluster has the real HPA controller and no other, so pods stay as a test makes them.
type hpaCluster struct {
	testCluster
	fakeMetrics *fakeMetrics
	// seen is the controller's own cache of pods.
	seen listers.PodLister
}

func newHPACluster(t *testing.T) hpaCluster {
	t.Helper()
	s := hpaCluster{fakeMetrics: &fakeMetrics{percent: map[string]map[string]int64{}}}
	s.testCluster = newTestCluster(t, func(ctx context.Context, plane *controlplane.ControlPlane, factory informers.SharedInformerFactory) (func(), error) {
		s.seen = factory.Core().V1().Pods().Lister()
		return controlplane.HorizontalPodAutoscalers(s.fakeMetrics)(ctx, plane, factory)
	})
	return s
}

// An app is a namespace with a Deployment "a" that selects app=nginx.
type app struct {
	hpaCluster
	name string
}

func (s hpaCluster) app(name string, replicas int32) app {
	s.t.Helper()
	a := app{s, s.namespace(name)}
	a.deployment("a", replicas)
	return a
}

func podTemplate() corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": "nginx"}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "nginx", Resources: corev1.ResourceRequirements{Requests: maps.Clone(requests)}}}},
	}
}

func deployment(name string, replicas int32) *appsv1.Deployment {
	template := podTemplate()
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       appsv1.DeploymentSpec{Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template},
	}
}

// deployment also fills in the status, which an AverageValue target divides by.
func (a app) deployment(name string, replicas int32) {
	a.t.Helper()
	deployments := a.Client.AppsV1().Deployments(a.name)
	d := require.Value(deployments.Create(a.ctx, deployment(name, replicas), metav1.CreateOptions{FieldManager: "creator"}))(a.t)
	d.Status.Replicas = replicas
	require.Value(deployments.UpdateStatus(a.ctx, d, update))(a.t)
}

// pods adds pods of a workload, named after it. The running ones use a percentage of their requests.
func (a app) pods(kind, workload string, count int, phase corev1.PodPhase, percent int64, edits ...func(*corev1.Pod)) app {
	a.t.Helper()
	for i := range count {
		template := podTemplate()
		pod := ownedBy(&corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}, kind, workload)
		pod.Namespace, pod.Name = a.name, fmt.Sprintf("%s-%s-%d", workload, strings.ToLower(string(phase)), i)
		if phase == corev1.PodRunning {
			pod.Status = runningAndReady()
			a.fakeMetrics.set(a.name, pod.Name, percent)
		} else if phase != corev1.PodPending {
			pod.Status.Phase = phase
		}
		for _, edit := range edits {
			edit(pod)
		}
		a.pod(pod)
	}
	return a
}

func (m *fakeMetrics) set(namespace, pod string, percent int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.percent[namespace] == nil {
		m.percent[namespace] = map[string]int64{}
	}
	m.percent[namespace][pod] = percent
}

func (a app) running(count int, percent int64, edits ...func(*corev1.Pod)) app {
	a.t.Helper()
	return a.pods("Deployment", "a", count, corev1.PodRunning, percent, edits...)
}

type hpaEdit func(*autoscalingv2.HorizontalPodAutoscaler)

func utilization(name corev1.ResourceName, percent int32) hpaEdit {
	return func(h *autoscalingv2.HorizontalPodAutoscaler) {
		h.Spec.Metrics = append(h.Spec.Metrics, autoscalingv2.MetricSpec{Type: autoscalingv2.ResourceMetricSourceType, Resource: &autoscalingv2.ResourceMetricSource{
			Name: name, Target: autoscalingv2.MetricTarget{Type: autoscalingv2.UtilizationMetricType, AverageUtilization: &percent},
		}})
	}
}

func external(metric, perPod string) hpaEdit {
	return func(h *autoscalingv2.HorizontalPodAutoscaler) {
		h.Spec.Metrics = append(h.Spec.Metrics, autoscalingv2.MetricSpec{Type: autoscalingv2.ExternalMetricSourceType, External: &autoscalingv2.ExternalMetricSource{
			Metric: autoscalingv2.MetricIdentifier{Name: metric},
			Target: autoscalingv2.MetricTarget{Type: autoscalingv2.AverageValueMetricType, AverageValue: new(resource.MustParse(perPod))},
		}})
	}
}

func targeting(kind, name string) hpaEdit {
	return func(h *autoscalingv2.HorizontalPodAutoscaler) {
		h.Name, h.Spec.ScaleTargetRef = name, autoscalingv2.CrossVersionObjectReference{APIVersion: "apps/v1", Kind: kind, Name: name}
	}
}

// autoscale adds an HPA, once the controller's cache has had every pod: one that
// acted on some of them would scale on a partial state.
func (a app) autoscale(edits ...hpaEdit) app {
	a.t.Helper()
	a.awaitPodsSeen()
	h := &autoscalingv2.HorizontalPodAutoscaler{Spec: autoscalingv2.HorizontalPodAutoscalerSpec{MaxReplicas: 100}}
	for _, edit := range append([]hpaEdit{targeting("Deployment", "a")}, edits...) {
		edit(h)
	}
	require.Value(a.Client.AutoscalingV2().HorizontalPodAutoscalers(a.name).Create(a.ctx, h, create))(a.t)
	return a
}

func (a app) awaitPodsSeen() {
	a.t.Helper()
	pods := require.Value(a.Client.CoreV1().Pods(a.name).List(a.ctx, metav1.ListOptions{}))(a.t).Items
	require.Eventually(a.t, func() error {
		for _, pod := range pods {
			if seen, err := a.seen.Pods(a.name).Get(pod.Name); err != nil || seen.ResourceVersion != pod.ResourceVersion {
				return fmt.Errorf("the controller has not seen pod %s", pod.Name)
			}
		}
		return nil
	})
}

// desired is the controller's first decision on HPA "a".
func (a app) desired() int32 {
	a.t.Helper()
	var status autoscalingv2.HorizontalPodAutoscalerStatus
	require.Eventually(a.t, func() error {
		status = require.Value(a.Client.AutoscalingV2().HorizontalPodAutoscalers(a.name).Get(a.ctx, "a", metav1.GetOptions{}))(a.t).Status
		if len(status.Conditions) == 0 {
			return errors.New("the controller has not looked at the HPA")
		}
		return nil
	})
	return status.DesiredReplicas
}

func (a app) wantDesired(replicas int32) app {
	a.t.Helper()
	if desired := a.desired(); desired != replicas {
		a.t.Errorf("%s: the controller wants %d replicas, not %d", a.name, desired, replicas)
	}
	return a
}

func (a app) findings() []doctor.Finding {
	a.t.Helper()
	return slices.DeleteFunc(examine(a.t, a.Client, nil).Findings, func(f doctor.Finding) bool { return !strings.Contains(f.Object, " "+a.name+"/") })
}

func (a app) wantFindings(wants ...want) {
	a.t.Helper()
	a.desired()
	if err := mismatch(a.findings(), wants...); err != nil {
		a.t.Errorf("%s: %v", a.name, err)
	}
}

// deleteHPAs deletes the app's HPAs, which the controller would otherwise go on syncing.
func (a app) deleteHPAs() {
	a.t.Helper()
	require.NoError(a.t, a.Client.AutoscalingV2().HorizontalPodAutoscalers(a.name).DeleteCollection(a.ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
}
