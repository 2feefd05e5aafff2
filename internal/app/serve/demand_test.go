package serve

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestTheAutoscalersNodeLimitIsReadFromThePod(t *testing.T) {
	for _, c := range []struct {
		autoscaler corev1.Container
		want       int
		fails      bool
	}{
		{autoscaler: corev1.Container{Args: []string{"--v=4"}}},
		{autoscaler: corev1.Container{Args: []string{"--max-nodes-total=9", "--max_nodes_total=40"}}, want: 40},
		{autoscaler: corev1.Container{Command: []string{"./cluster-autoscaler", "--max-nodes-total", "40"}}, want: 40},
		{autoscaler: corev1.Container{Command: []string{"sh", "-c", `exec ./cluster-autoscaler --max-nodes-total="40" --v=4`}}, want: 40},
		{autoscaler: corev1.Container{Args: []string{"--max-nodes-total=$(LIMIT)"}}, fails: true},
	} {
		got, err := maxNodesTotalOf(&corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "other"}, c.autoscaler}}})
		if got != c.want || (err != nil) != c.fails {
			t.Errorf("%q %q: got %d and %v", c.autoscaler.Command, c.autoscaler.Args, got, err)
		}
	}
}
