package doctor

import (
	"fmt"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/internal/status"
)

// BenchmarkChecks times everything but the API requests, on clusters with 30 pods and an HPA
// for each node, all in one namespace. With a shared selector, every HPA matches
// every pod.
func BenchmarkChecks(b *testing.B) {
	for _, selector := range []string{"own", "shared"} {
		for _, nodes := range []int{500, 5000} {
			b.Run(fmt.Sprintf("selector=%s/nodes=%d", selector, nodes), func(b *testing.B) {
				s := largeSnapshot(nodes, selector == "shared")
				for b.Loop() {
					s.indexNodes()
					s.findComponents()
					s.resolveHPAs(b.Context(), nil)
					if findings := len(s.report().Findings); findings < nodes {
						b.Fatalf("%d findings for %d faulty HPAs", findings, nodes)
					}
				}
			})
		}
	}
}

func largeSnapshot(nodes int, sharedSelector bool) *snapshot {
	const podsPerNode, nodesPerPool = 30, 10
	s := &snapshot{now: time.Now(), serverVersion: "1.37", status: status.Status{Time: time.Now(), Server: &status.Server{}}}
	for i := range nodes {
		name := fmt.Sprint("n", i)
		if i%nodesPerPool == 0 {
			s.status.Pools = append(s.status.Pools, status.Pool{ID: name, Name: name, Template: &corev1.Node{}})
		}
		pool := &s.status.Pools[i/nodesPerPool]
		pool.Instances = append(pool.Instances, status.Instance{ID: name})
		s.nodes.items = append(s.nodes.items, &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{ProviderID: name},
			Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
		})

		meta := metav1.ObjectMeta{Namespace: "shop", Name: name, Labels: map[string]string{"team": "one", "app": name}}
		selector := &metav1.LabelSelector{MatchLabels: meta.Labels}
		if sharedSelector {
			selector.MatchLabels = map[string]string{"team": "one"}
		}
		s.statefulSets.items = append(s.statefulSets.items, &appsv1.StatefulSet{ObjectMeta: meta, Spec: appsv1.StatefulSetSpec{Replicas: new(int32(podsPerNode)), Selector: selector}})
		s.hpas.items = append(s.hpas.items, &hpa{now: s.now, HorizontalPodAutoscaler: idleHPA(meta)})

		meta.OwnerReferences = []metav1.OwnerReference{{Kind: "StatefulSet", Name: name, Controller: new(true)}}
		container := corev1.Container{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}}}
		for range podsPerNode {
			s.pods.items = append(s.pods.items, newPod(&corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{NodeName: name, Containers: []corev1.Container{container}}}))
		}
	}
	return s
}

func idleHPA(meta metav1.ObjectMeta) *autoscalingv2.HorizontalPodAutoscaler {
	return &autoscalingv2.HorizontalPodAutoscaler{
		ObjectMeta: meta,
		Spec: autoscalingv2.HorizontalPodAutoscalerSpec{
			ScaleTargetRef: autoscalingv2.CrossVersionObjectReference{APIVersion: "apps/v1", Kind: "StatefulSet", Name: meta.Name},
			Metrics: []autoscalingv2.MetricSpec{{Resource: &autoscalingv2.ResourceMetricSource{
				Name: corev1.ResourceCPU, Target: autoscalingv2.MetricTarget{AverageUtilization: new(int32(80))},
			}}},
		},
		Status: autoscalingv2.HorizontalPodAutoscalerStatus{CurrentMetrics: []autoscalingv2.MetricStatus{{Resource: &autoscalingv2.ResourceMetricStatus{
			Name: corev1.ResourceCPU, Current: autoscalingv2.MetricValueStatus{AverageUtilization: new(int32(10))},
		}}}},
	}
}
