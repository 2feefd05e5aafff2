package cluster

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestSharingChangesNoPod(t *testing.T) {
	var r podInterner
	// Each trait varies on its own, so that pods agree in every mix of them.
	variant := func(i int) *corev1.Pod {
		bit := func(n int) string { return fmt.Sprint(i >> n & 1) }
		requests := func(n int) []corev1.Container {
			return []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{"cpu": resource.MustParse(bit(n))}}}}
		}
		pod := &corev1.Pod{Spec: corev1.PodSpec{
			NodeName: bit(0), Containers: requests(1), InitContainers: requests(2),
			NodeSelector: map[string]string{"disk": bit(3)}, Tolerations: []corev1.Toleration{{Key: bit(4)}},
			TopologySpreadConstraints: []corev1.TopologySpreadConstraint{{TopologyKey: bit(5)}},
		}}
		pod.Namespace, pod.Labels = bit(6), map[string]string{"index": bit(7)}
		return pod
	}
	var shared []*corev1.Pod
	for i := range 1 << 8 {
		shared = append(shared, variant(i))
		r.strip(shared[i])
	}
	for i, got := range shared {
		want := variant(i)
		StripPod(want)
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatalf("pod %d: %s", i, diff)
		}
	}
	if &shared[0].Spec.Containers[0] != &shared[1].Spec.Containers[0] {
		t.Error("replicas on two nodes do not share their containers")
	}
}
