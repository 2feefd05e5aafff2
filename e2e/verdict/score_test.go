package verdict_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
	"github.com/nodeweir/nodeweir/internal/cluster"
	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/plan"
	"github.com/nodeweir/nodeweir/internal/scheduling"
)

func TestTheSchedulerChoosesTheNodeThatADrainExpects(t *testing.T) {
	const nodes, pods = 9, 100
	plane := controlplane.ForTest(t, controlplane.Scheduler)
	watched := cluster.New(plane.Client, quiet)
	scheduler := require.Value(scheduling.New(t.Context(), watched))(t)
	go watched.Run(t.Context())

	r := rand.New(rand.NewPCG(1, 7))
	for i := range nodes {
		node := ct.Node(fmt.Sprint("node-", i))
		node.Labels[corev1.LabelTopologyZone] = fmt.Sprint("zone-", i%3)
		node.Status.Allocatable = ct.Resources("cpu", fmt.Sprint(8+r.IntN(24)), "memory", fmt.Sprint(32+r.IntN(96), "Gi"), "pods", "110")
		node.Status.Capacity = node.Status.Allocatable
		require.Value(plane.Client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{}))(t)
	}
	var sets []*appsv1.ReplicaSet
	for i := range 8 {
		sets = append(sets, require.Value(plane.Client.AppsV1().ReplicaSets(metav1.NamespaceDefault).Create(t.Context(), randomReplicaSet(r, i), metav1.CreateOptions{}))(t))
	}
	require.Until(t, "the watch to show the nodes", func() bool { return watched.Synced() && len(watched.Nodes()) == nodes })

	tied, client := 0, plane.Client.CoreV1().Pods(metav1.NamespaceDefault)
	for i := range pods {
		set := sets[r.IntN(len(sets))]
		pod := &corev1.Pod{ObjectMeta: set.Spec.Template.ObjectMeta, Spec: set.Spec.Template.Spec}
		pod.Namespace, pod.Name = set.Namespace, fmt.Sprint("pod-", i)
		pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}
		// A drain knows only the evicted pod, which was given its zone as a label when it was bound.
		evicted := pod.DeepCopy()
		evicted.Labels[corev1.LabelTopologyZone] = fmt.Sprint("zone-", i%3)
		expected := bestNodes(t, scheduler, evicted)

		require.Value(client.Create(t.Context(), pod, metav1.CreateOptions{}))(t)
		require.Until(t, "the watch to show the node of "+pod.Name, func() bool {
			pod = require.Value(client.Get(t.Context(), pod.Name, metav1.GetOptions{}))(t)
			return pod.Spec.NodeName != "" && watched.SawPodsUpTo(pod.ResourceVersion)
		})
		if !slices.Contains(expected, pod.Spec.NodeName) {
			t.Errorf("%s of %s is on %s, want one of %v", pod.Name, set.Name, pod.Spec.NodeName, expected)
		}
		if len(expected) > 1 {
			tied++
		}
	}
	if t.Logf("%d of %d pods had a tie", tied, pods); tied > pods/2 {
		t.Error("too many nodes tie to show anything")
	}
}

// bestNodes names the nodes that tie for the best score.
func bestNodes(t *testing.T, scheduler *scheduling.Scheduler, pod *corev1.Pod) (names []string) {
	for i, tied := 0, 1; i < tied; i++ {
		require.NoError(t, scheduler.WithSnapshot(t.Context(), func(snapshot *scheduling.Snapshot) error {
			snapshot.BreakTiesWith(func(nodes int) int { tied = nodes; return i })
			names = append(names, plan.PlaceEvicted(snapshot, []*scheduling.Pod{scheduling.NewPod(pod)}, slices.Collect(snapshot.Nodes()))[0].Name)
			return nil
		}))
	}
	return names
}

// randomReplicaSet has the scheduler's default spread, a spread of its own, or a preferred anti-affinity.
func randomReplicaSet(r *rand.Rand, i int) *appsv1.ReplicaSet {
	name := fmt.Sprint("app-", i)
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}
	spec := ct.Pod("", "cpu", fmt.Sprint(100*(1+r.IntN(15)), "m"), "memory", fmt.Sprint(256*(1+r.IntN(24)), "Mi")).Spec
	switch i % 4 {
	case 0:
		spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			MaxSkew: 1, TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.ScheduleAnyway, LabelSelector: selector,
		}}
	case 1:
		spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{
			Weight: 50, PodAffinityTerm: corev1.PodAffinityTerm{TopologyKey: corev1.LabelTopologyZone, LabelSelector: selector},
		}}}}
	}
	return &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       appsv1.ReplicaSetSpec{Selector: selector, Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: selector.MatchLabels}, Spec: spec}},
	}
}
