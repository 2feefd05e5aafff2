package fit

import (
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/controller/daemon"

	"github.com/nodeweir/nodeweir/internal/cluster"
)

// generationLabel is where the DaemonSet controller notes a pod's template.
const generationLabel = "pod-template-generation"

// DaemonPods are the pods that the DaemonSets would start on a node.
func (v *View) DaemonPods(node *corev1.Node) []*Pod { return v.daemonPodsBut(node, nil) }

// MissingDaemonPods are those that n would gain by becoming the given node.
func (v *View) MissingDaemonPods(n *Node, node *corev1.Node) []*Pod {
	present := map[types.UID]bool{}
	for pod := range n.Pods() {
		present[cluster.DaemonSetOf(pod)] = true
	}
	return v.daemonPodsBut(node, present)
}

func (v *View) daemonPodsBut(node *corev1.Node, present map[types.UID]bool) []*Pod {
	var pods []*Pod
	for _, set := range v.daemonSets {
		if present[set.UID] || set.DeletionTimestamp != nil {
			continue
		}
		if runs, _ := daemon.NodeShouldRunDaemonPod(klog.Background(), node, set); runs {
			pods = append(pods, v.daemonPod(set))
		}
	}
	return pods
}

// daemonPod prefers the set's newest real pod to its template, because
// admission may have added containers or raised their requests.
func (v *View) daemonPod(set *appsv1.DaemonSet) *Pod {
	if pod, known := v.daemonPods[set.UID]; known {
		return pod
	}
	var newest *corev1.Pod
	generation := set.Annotations[appsv1.DeprecatedTemplateGeneration]
	for pod := range v.daemons[set.UID] {
		if newest != nil && !newest.CreationTimestamp.Before(&pod.CreationTimestamp) {
			continue
		}
		if made, says := pod.Labels[generationLabel]; !says || made == generation {
			newest = pod
		}
	}
	if newest == nil {
		newest = declaredPod(set)
	}
	if v.daemonPods == nil {
		v.daemonPods = map[types.UID]*Pod{}
	}
	v.daemonPods[set.UID] = NewPod(newest)
	return v.daemonPods[set.UID]
}

func declaredPod(set *appsv1.DaemonSet) *corev1.Pod {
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
	cluster.SlimPod(pod)
	return pod
}
