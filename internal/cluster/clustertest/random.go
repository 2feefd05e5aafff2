package clustertest

import (
	"fmt"
	"math/rand/v2"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var zones = []string{"a", "b", "c", "d"}

// RandomNode has one of a few sizes and zones, and sometimes a taint or a label.
func RandomNode(r *rand.Rand, name string) *corev1.Node {
	node := Node(name)
	node.Labels[corev1.LabelTopologyZone] = zones[r.IntN(len(zones))]
	node.Status.Allocatable = Resources("cpu", fmt.Sprint(1+r.IntN(4)), "memory", fmt.Sprint(2+r.IntN(8), "Gi"), "pods", fmt.Sprint(3+r.IntN(12)))
	node.Status.Capacity = node.Status.Allocatable
	if r.IntN(5) == 0 {
		node.Spec.Taints = []corev1.Taint{{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}}
	}
	if r.IntN(3) == 0 {
		node.Labels["disk"] = "ssd"
	}
	return node
}

// RandomPods are the replicas of a workload with a random mix of requests and
// rules. Those about other pods may name any of the first few workloads.
func RandomPods(r *rand.Rand, workload, replicas int) []*corev1.Pod {
	app := fmt.Sprint("app-", workload)
	spec := Pod("", "cpu", fmt.Sprint(100*r.IntN(12), "m"), "memory", fmt.Sprint(256*r.IntN(8), "Mi")).Spec
	if r.IntN(4) == 0 {
		spec.Tolerations = []corev1.Toleration{{Key: "dedicated", Operator: corev1.TolerationOpExists}}
	}
	if r.IntN(6) == 0 {
		spec.NodeSelector = map[string]string{"disk": "ssd"}
	}
	if r.IntN(8) == 0 {
		spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 80, Protocol: corev1.ProtocolTCP}}
	}
	addRandomRules(r, &spec, app)

	pods := make([]*corev1.Pod, replicas)
	for i := range pods {
		pods[i] = Pod(fmt.Sprint(app, "-", i))
		pods[i].Labels, pods[i].Spec = map[string]string{"app": app}, *spec.DeepCopy()
	}
	return pods
}

func addRandomRules(r *rand.Rand, spec *corev1.PodSpec, app string) {
	selector := func() *metav1.LabelSelector {
		other := fmt.Sprint("app-", r.IntN(3))
		switch r.IntN(6) {
		case 0:
			return &metav1.LabelSelector{MatchLabels: map[string]string{"app": other}}
		case 1:
			return &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "app", Operator: metav1.LabelSelectorOpIn, Values: []string{app, other}}}}
		case 2:
			return &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "app", Operator: metav1.LabelSelectorOpNotIn, Values: []string{other}}}}
		}
		return &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
	}
	keys := []string{corev1.LabelTopologyZone, corev1.LabelHostname}
	for _, key := range keys {
		if r.IntN(4) == 0 {
			spec.TopologySpreadConstraints = append(spec.TopologySpreadConstraints, corev1.TopologySpreadConstraint{
				MaxSkew: 1 + r.Int32N(2), TopologyKey: key, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: selector(),
				NodeTaintsPolicy: new([]corev1.NodeInclusionPolicy{corev1.NodeInclusionPolicyHonor, corev1.NodeInclusionPolicyIgnore}[r.IntN(2)]),
				MinDomains:       []*int32{nil, nil, new(int32(3)), new(int32(6))}[r.IntN(4)],
			})
		}
	}
	terms := []corev1.PodAffinityTerm{{TopologyKey: keys[r.IntN(2)], LabelSelector: selector()}}
	switch r.IntN(8) {
	case 0, 1:
		spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms}}
	case 2:
		spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms}}
	}
}
