package doctor_test

import (
	"fmt"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/internal/app/doctor"
)

const (
	cpu    = corev1.ResourceCPU
	memory = corev1.ResourceMemory
)

func maxReplicas(replicas int32) hpaEdit {
	return func(h *autoscalingv2.HorizontalPodAutoscaler) { h.Spec.MaxReplicas = replicas }
}

func scaleDown(rules autoscalingv2.HPAScalingRules) hpaEdit {
	return func(h *autoscalingv2.HorizontalPodAutoscaler) {
		h.Spec.Behavior = &autoscalingv2.HorizontalPodAutoscalerBehavior{ScaleDown: &rules}
	}
}

// The controller holds one percent short of each threshold that the doctor names, and shrinks at it.
func TestTheHPAControllerConfirmsTheRoundingThresholds(t *testing.T) {
	s := newHPACluster(t)
	for _, c := range []struct {
		replicas, use, target    int32
		tolerance                string
		highestUse, lowestTarget int32
	}{
		{replicas: 5, use: 84, target: 100, highestUse: 80, lowestTarget: 105},
		{replicas: 4, use: 84, target: 100, highestUse: 75, lowestTarget: 112},
		{replicas: 3, use: 50, target: 70, highestUse: 46, lowestTarget: 75},
		{replicas: 2, use: 95, target: 100, tolerance: "0.01", highestUse: 50, lowestTarget: 190},
	} {
		try := func(use, target int32) app {
			edits := []hpaEdit{utilization(memory, target)}
			if c.tolerance != "" {
				edits = append(edits, scaleDown(autoscalingv2.HPAScalingRules{Tolerance: new(resource.MustParse(c.tolerance))}))
			}
			return s.app(fmt.Sprintf("r%d-use%d-target%d", c.replicas, use, target), c.replicas).running(int(c.replicas), int64(use)).autoscale(edits...)
		}
		stuck := try(c.use, c.target).wantDesired(c.replicas)
		stuck.wantFindings(finding(doctor.Warning, "hpa-rounding",
			fmt.Sprintf("cannot shrink until memory use is %d%% or less, or the target is %d%% or more", c.highestUse, c.lowestTarget),
			"1 replica, requesting 500m CPU and 100Mi of memory"))
		stuck.deleteHPAs()

		try(c.highestUse+1, c.target).wantDesired(c.replicas).deleteHPAs()
		try(c.highestUse, c.target).wantDesired(c.replicas - 1).deleteHPAs()
		try(c.use, c.lowestTarget-1).wantDesired(c.replicas).deleteHPAs()
		try(c.use, c.lowestTarget).wantDesired(c.replicas - 1).deleteHPAs()
	}
}

func TestRoundingIsReportedOnlyWhenItAloneHoldsAReplica(t *testing.T) {
	s := newHPACluster(t)
	s.app("in-tolerance", 3).running(3, 92).autoscale(utilization(memory, 100)).wantFindings()
	s.app("needed-for-cpu", 3).running(3, 80).autoscale(utilization(memory, 100), utilization(cpu, 80)).wantFindings()
	s.app("at-minimum", 3).running(3, 80).autoscale(utilization(memory, 100), func(h *autoscalingv2.HorizontalPodAutoscaler) {
		h.Spec.MinReplicas = new(int32(3))
	}).wantFindings()
	s.app("never-shrinks", 3).running(3, 80).
		autoscale(utilization(memory, 100), scaleDown(autoscalingv2.HPAScalingRules{SelectPolicy: new(autoscalingv2.DisabledPolicySelect)})).wantFindings()

	s.app("second-metric", 3).running(3, 80).autoscale(utilization(cpu, 400), utilization(memory, 100)).wantDesired(3).
		wantFindings(finding(doctor.Warning, "hpa-rounding", "until memory use is 66% or less, or the target is 120% or more\n"))
	s.app("queue", 5).running(5, 1).autoscale(external("queue", "100")).wantDesired(5).
		wantFindings(finding(doctor.Warning, "hpa-rounding", "until queue is 80 or less, or the target is 105 or more"))
}

func TestHPAOverlap(t *testing.T) {
	s := newHPACluster(t)
	// Two pods at half their target would need one replica. Six more make it four.
	a := s.app("overlap", 2).running(2, 50).pods("Deployment", "b", 6, corev1.PodRunning, 50).autoscale(utilization(cpu, 100)).wantDesired(4)
	a.wantFindings(finding(doctor.Wastes, "hpa-overlap",
		"HorizontalPodAutoscaler overlap/a", "selector app=nginx", "6 pods of Deployment b: b-running-0, b-running-1", "and 1 more",
		"3 replicas, requesting 1500m CPU and 300Mi of memory"))

	both := s.app("ambiguous", 2).running(2, 100).pods("Deployment", "b", 2, corev1.PodRunning, 100)
	both.deployment("b", 2)
	both.autoscale(utilization(cpu, 100), maxReplicas(2)).autoscale(utilization(cpu, 100), maxReplicas(2), targeting("Deployment", "b"))
	require.Eventually(t, func() error {
		return mismatch(both.findings(),
			finding(doctor.Wastes, "hpa-overlap", "ambiguous/a", "of Deployment b", "both have stopped"),
			finding(doctor.Wastes, "hpa-overlap", "ambiguous/b", "of Deployment a", "both have stopped"))
	})

	s.app("by-queue-alone", 2).running(2, 50).pods("Deployment", "b", 2, corev1.PodRunning, 50).autoscale(external("queue", "210")).wantDesired(2).wantFindings()
}

func TestHPAAndFinishedPods(t *testing.T) {
	s := newHPACluster(t)
	s.app("succeeded", 4).running(4, 25).pods("Job", "migrate", 3, corev1.PodSucceeded, 0).autoscale(utilization(cpu, 100)).wantDesired(4).
		wantFindings(finding(doctor.Wastes, "hpa-finished-pods",
			"3 finished pods: migrate-succeeded-0, migrate-succeeded-1 and migrate-succeeded-2", "3 replicas, requesting 1500m CPU",
			"kubectl -n succeeded delete pods -l app=nginx --field-selector status.phase=Succeeded"))
	// The controller disregards failed pods, and so does the doctor.
	s.app("failed", 4).running(4, 25).pods("Job", "migrate", 3, corev1.PodFailed, 0).autoscale(utilization(cpu, 100)).wantDesired(1).wantFindings()
}

func TestHPAAgainstAnotherManager(t *testing.T) {
	s := newHPACluster(t)
	patch := func(a app, manager string, kind types.PatchType, body string, subresource ...string) {
		options := metav1.PatchOptions{FieldManager: manager}
		if kind == types.ApplyPatchType {
			options.Force = new(true)
		}
		require.Value(a.Client.AppsV1().Deployments(a.name).Patch(a.ctx, "a", kind, []byte(body), options, subresource...))(t)
	}
	// The HPA has scaled each app once, and from then on will not, so what a manager sets stays.
	scaled := func(name string) app {
		a := s.app(name, 3).running(2, 100).autoscale(utilization(cpu, 100), maxReplicas(2)).wantDesired(2)
		require.Value(a.Client.AutoscalingV2().HorizontalPodAutoscalers(name).Patch(a.ctx, "a", types.MergePatchType, []byte(`{"spec":{"maxReplicas":9}}`), metav1.PatchOptions{}))(t)
		a.awaitLimitLifted()
		return a
	}
	named := func(manager string) want {
		return finding(doctor.Wastes, "hpa-replicas-owner", "also set by field manager "+manager+"\n", "4 replicas, requesting 2 CPU and 400Mi")
	}

	s.app("creator-alone", 2).running(2, 100).autoscale(utilization(cpu, 100)).wantFindings()
	scaled("controller-alone").wantFindings()

	a := scaled("server-side")
	patch(a, "kustomize-controller", types.ApplyPatchType, `{"apiVersion":"apps/v1","kind":"Deployment","metadata":{"name":"a"},"spec":{"replicas":6}}`)
	a.wantFindings(named("kustomize-controller"))

	a = scaled("patch")
	patch(a, "helm", types.MergePatchType, `{"spec":{"replicas":6}}`)
	a.wantFindings(named("helm"))

	a = scaled("scale")
	patch(a, "kubectl", types.MergePatchType, `{"spec":{"replicas":6}}`, "scale")
	a.wantFindings(named("kubectl"))

	// The HPA owns the field, but the next client-side apply will take it back.
	a = scaled("client-side")
	patch(a, "argocd-controller", types.MergePatchType, fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, corev1.LastAppliedConfigAnnotation, `{"spec":{"replicas":6}}`))
	a.wantFindings(finding(doctor.Wastes, "hpa-replicas-owner", "field manager argocd-controller", "no extra replica at present"))
}

func (a app) awaitLimitLifted() {
	a.t.Helper()
	require.Eventually(a.t, func() error {
		h := require.Value(a.Client.AutoscalingV2().HorizontalPodAutoscalers(a.name).Get(a.ctx, "a", metav1.GetOptions{}))(a.t)
		if h.Status.ObservedGeneration == nil || *h.Status.ObservedGeneration < h.Generation || len(h.Status.CurrentMetrics) == 0 {
			return fmt.Errorf("the controller has not seen the edit: %+v", h.Status)
		}
		return nil
	})
}

func TestHPARunaway(t *testing.T) {
	s := newHPACluster(t)
	s.app("runaway", 30).running(1, 300).pods("Deployment", "a", 29, corev1.PodPending, 0).autoscale(utilization(cpu, 100)).wantDesired(30).
		wantFindings(finding(doctor.Wastes, "hpa-unready-pods",
			"30 replicas, 29 of them pending or unready, but the ready pods justify 3:", "27 replicas, requesting 13500m CPU and 2700Mi of memory"))

	s.app("scaling-up", 4).running(1, 400).pods("Deployment", "a", 3, corev1.PodPending, 0).autoscale(utilization(cpu, 100)).wantDesired(4).wantFindings()

	// One pod short is a rollout, until it has lasted.
	rollout := s.app("rollout", 4).running(3, 100).pods("Deployment", "a", 1, corev1.PodPending, 0).autoscale(utilization(cpu, 100)).wantDesired(4)
	rollout.wantFindings()
	later := require.Value(doctor.Examine(s.ctx, doctor.Config{Client: s.Client, StatusErr: errNoStatus, Now: time.Now().Add(10 * time.Minute)}))(t)
	require.NoError(t, mismatch(later.Findings,
		finding(doctor.Wastes, "hpa-unready-pods", "runaway/a"), finding(doctor.Wastes, "hpa-unready-pods", "rollout/a", "justify 3")))
}

func TestHPAsThatCannotScale(t *testing.T) {
	s := newHPACluster(t)
	withSidecar := func(pod *corev1.Pod) {
		pod.Spec.InitContainers = []corev1.Container{{Name: "proxy", Image: "proxy", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}}
	}
	s.app("sidecar", 3).running(3, 1, withSidecar).autoscale(utilization(cpu, 100)).wantDesired(0).
		wantFindings(finding(doctor.Wastes, "hpa-requests", "pod a-running-0 requests no cpu for container proxy", "2 replicas, requesting 1 CPU"))

	s.app("main-only", 3).running(3, 100, withSidecar).autoscale(func(h *autoscalingv2.HorizontalPodAutoscaler) {
		h.Spec.Metrics = []autoscalingv2.MetricSpec{{Type: autoscalingv2.ContainerResourceMetricSourceType, ContainerResource: &autoscalingv2.ContainerResourceMetricSource{
			Name: cpu, Container: "main", Target: autoscalingv2.MetricTarget{Type: autoscalingv2.UtilizationMetricType, AverageUtilization: new(int32(100))},
		}}}
	}).wantDesired(3).wantFindings()

	s.app("init", 3).running(3, 100, func(pod *corev1.Pod) { pod.Spec.InitContainers = []corev1.Container{{Name: "setup", Image: "setup"}} }).
		autoscale(utilization(cpu, 100)).wantDesired(3).wantFindings()

	s.app("no-metric", 3).running(3, 1).autoscale(external("missing", "1")).
		wantFindings(finding(doctor.Wastes, "hpa-inactive", "FailedGetExternalMetric", "it stays at 3 replicas"))
}

func TestAnHPAOnAnotherKindIsReadThroughItsScale(t *testing.T) {
	s := newHPACluster(t)
	a := app{s, s.namespace("other-kind")}
	spec := deployment("a", 2).Spec
	require.Value(s.Client.AppsV1().ReplicaSets(a.name).Create(s.ctx, &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Name: "a"}, Spec: appsv1.ReplicaSetSpec{Replicas: spec.Replicas, Selector: spec.Selector, Template: spec.Template},
	}, create))(t)
	a.pods("ReplicaSet", "a", 2, corev1.PodRunning, 100).pods("Job", "report", 1, corev1.PodRunning, 100).
		autoscale(utilization(cpu, 100), targeting("ReplicaSet", "a")).
		autoscale(utilization(cpu, 100), targeting("Rollout", "unknown-kind")).
		autoscale(utilization(cpu, 100), targeting("ReplicaSet", "absent")).
		wantFindings(finding(doctor.Wastes, "hpa-overlap", "of ReplicaSet other-kind/a also matches 1 pod of Job report: report-running-0"))
}
