package doctor_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/internal/app/doctor"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// Each case is a pool with one node, which is what the template says unless edited.
func TestANodeAgainstItsTemplate(t *testing.T) {
	s := newTestCluster(t)
	s.grant("admin", allow("*", "*"))
	s.pod(s.autoscalerPod("ca", wired+" --startup-taint=declared --enable-csi-node-aware-scheduling=false"))

	type setting struct {
		*corev1.Node
		pool *status.Pool
		age  time.Duration
	}
	taint := func(node *corev1.Node, key string) {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
	}
	occupy := func(n *setting, annotations map[string]string) {
		spec := podTemplate().Spec
		spec.NodeName = n.Name
		s.pod(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: n.Name, Annotations: annotations}, Spec: spec})
	}
	shrink := func(n *setting) { n.Status.Allocatable[cpu] = resource.MustParse("1") }

	for _, c := range []struct {
		name string
		edit func(*setting)
		want []want
	}{
		{"smaller", shrink, only(doctor.Wastes, "template-drift", "cpu is 2 in the template and 1 on the nodes")},
		{"nearly-alike", func(n *setting) { n.Status.Allocatable[cpu] = resource.MustParse("1980m") }, nil},
		{"outdated", func(n *setting) { shrink(n); n.pool.Instances[0].Outdated = true }, nil},
		{"another-type", func(n *setting) { shrink(n); n.Labels = map[string]string{corev1.LabelInstanceTypeStable: "t3.micro"} }, nil},
		{"static-pod-deducted", func(n *setting) {
			occupy(n, map[string]string{corev1.MirrorPodAnnotationKey: "x"})
			n.pool.Template.Status.Allocatable[cpu] = resource.MustParse("1500m")
		}, nil},
		{"no-device", func(n *setting) { n.pool.Template.Status.Allocatable["example.com/fpga"] = resource.MustParse("1") },
			only(doctor.Wastes, "template-drift", "example.com/fpga is 1 in the template and 0 on the nodes")},
		{"tainted-and-working", func(n *setting) { taint(n.Node, "team"); occupy(n, nil) },
			only(doctor.Wastes, "template-drift", "taint team:NoSchedule is on the nodes and not in the template")},

		{"template-taint", func(n *setting) { taint(n.Node, "team"); taint(n.pool.Template, "team") }, nil},
		{"learned-taint", func(n *setting) {
			taint(n.Node, "team")
			taint(n.pool.Template, "team")
			n.pool.Instances[0].StuckTaints = n.Spec.Taints
		}, only(doctor.Wastes, "stuck-taints", "team:NoSchedule")},
		{"template-startup-taint", func(n *setting) { taint(n.Node, "declared"); taint(n.pool.Template, "declared") }, only(doctor.Wastes, "stuck-taints", "declared:NoSchedule")},
		{"cordoned", func(n *setting) { taint(n.Node, "repair"); n.Spec.Unschedulable = true }, nil},
		{"just-started", func(n *setting) { taint(n.Node, "agent"); n.age = 0 }, nil},
		{"slow", func(n *setting) { taint(n.Node, "agent"); n.age = 2 * time.Minute }, only(doctor.Warning, "stuck-taints", "--startup-taint=agent")},
		{"slow-and-declared", func(n *setting) { taint(n.Node, "declared"); n.age = 2 * time.Minute }, nil},
		{"no-provider-id", func(n *setting) { n.Spec.ProviderID = "" }, only(doctor.Blocks, "unmatched-nodes", `no-provider-id has "" for`)},
	} {
		node := &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: c.name}, Spec: corev1.NodeSpec{ProviderID: "gce://p/z/" + c.name},
			Status: corev1.NodeStatus{
				Allocatable: corev1.ResourceList{cpu: resource.MustParse("2")},
				Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			},
		}
		current := healthyStatus()
		pool := &current.Pools[0]
		pool.Type, pool.Template, pool.WarmUp.Duration = "m5.large", node.DeepCopy(), 10*time.Minute
		pool.Instances = []status.Instance{{ID: node.Spec.ProviderID, State: string(cloud.Running)}}
		n := &setting{node, pool, time.Hour}
		c.edit(n)
		require.NoError(t, s.CreateNodeAt(s.ctx, node, time.Now().Add(-n.age)))
		if err := mismatch(examine(t, s.Client, current).Findings, c.want...); err != nil {
			t.Errorf("%s: %v", c.name, err)
		}
		require.NoError(t, s.Client.CoreV1().Nodes().Delete(s.ctx, c.name, metav1.DeleteOptions{}))
	}
}
