package scheduling

import (
	"cmp"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/controller/daemon"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/nodeweir/nodeweir/internal/cluster"
)

// generationLabel is where the DaemonSet controller notes a pod's template.
const generationLabel = "pod-template-generation"

// DaemonPods are the pods that the DaemonSets would get running on a new node.
func (snap *Snapshot) DaemonPods(node *corev1.Node) []*Pod {
	return snap.daemonPodsFor(NewEmptyNode(node, nil).info)
}

// MissingDaemonPods returns the DaemonSet pods that n lacks, and would get if its Node object
// were replaced by node.
func (snap *Snapshot) MissingDaemonPods(n *Node, node *corev1.Node) []*Pod {
	info := n.info.SnapshotConcrete()
	info.SetNode(node)
	return snap.daemonPodsFor(info)
}

// daemonPodsFor fills the node with the DaemonSet pods that it lacks.
func (snap *Snapshot) daemonPodsFor(info *framework.NodeInfo) []*Pod {
	present := map[types.UID]bool{}
	for _, pod := range info.Pods {
		present[cluster.DaemonSetOf(pod.GetPod())] = true
	}
	var pods []*Pod
	for _, set := range snap.daemonSets {
		failsEverywhere := set.Status.DesiredNumberScheduled > 0 && len(snap.byDaemonSet[set.UID]) == 0
		if present[set.UID] || set.DeletionTimestamp != nil || failsEverywhere {
			continue
		}
		if runs, _ := daemon.NodeShouldRunDaemonPod(klog.Background(), info.Node(), set); runs {
			pods = append(pods, snap.daemonPod(set))
		}
	}
	slices.SortFunc(pods, func(a, b *Pod) int { return cmp.Or(cmp.Compare(b.Priority(), a.Priority()), LargestFirst(b, a)) })
	return slices.DeleteFunc(pods, func(pod *Pod) bool {
		fits := snap.checkNode(pod, info) == nil
		if fits {
			info.AddPodInfo(pod.info)
		}
		return !fits
	})
}

// daemonPod prefers the set's newest real pod to its template, because
// admission may have added containers or raised their requests.
func (snap *Snapshot) daemonPod(set *appsv1.DaemonSet) *Pod {
	if pod, known := snap.daemonPods[set.UID]; known {
		return pod
	}
	var newest *corev1.Pod
	generation := set.Annotations[appsv1.DeprecatedTemplateGeneration]
	for pod := range snap.byDaemonSet[set.UID] {
		if newest != nil && !newest.CreationTimestamp.Before(&pod.CreationTimestamp) {
			continue
		}
		if made, says := pod.Labels[generationLabel]; !says || made == generation {
			newest = pod
		}
	}
	if newest == nil {
		newest = podFromTemplate(set)
	}
	// A real pod's affinity ties it to its own node.
	anywhere := *newest
	anywhere.Spec.Affinity = nil
	snap.daemonPods[set.UID] = NewPod(&anywhere)
	return snap.daemonPods[set.UID]
}

func podFromTemplate(set *appsv1.DaemonSet) *corev1.Pod {
	pod := daemon.NewPod(set.DeepCopy(), "")
	// The API server defaults a missing request to the limit in pods, but not in templates.
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			if resources := &containers[i].Resources; len(resources.Limits) > 0 {
				maps.Copy(resources.Limits, resources.Requests)
				resources.Requests = resources.Limits
			}
		}
	}
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}
	cluster.StripPod(pod)
	return pod
}
