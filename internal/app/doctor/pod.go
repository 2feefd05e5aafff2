package doctor

import (
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/nodeweir/nodeweir/internal/cluster"
)

// A ref names a namespaced object.
type ref struct{ kind, namespace, name string }

func (r ref) String() string { return r.kind + " " + r.namespace + "/" + r.name }

// A pod is a stripped Pod, with the facts that stripping it would lose.
type pod struct {
	*corev1.Pod
	ready bool
	// workload is the pod's controller, or else the pod itself.
	workload ref
	// components are the autoscalers and nodeweirs among its containers.
	components []*component
}

func newPod(full *corev1.Pod) *pod {
	p := &pod{Pod: full, ready: full.Status.Phase == corev1.PodRunning && podutil.IsPodReady(full), workload: workloadOf(full)}
	if !p.finished() && p.DeletionTimestamp == nil {
		p.components = componentsIn(p.workload, full)
	}
	cluster.StripPod(full)
	return p
}

func (p *pod) finished() bool { return podutil.IsPodPhaseTerminal(p.Status.Phase) }

// workloadOf derives a pod's Deployment from the name of its ReplicaSet. That
// avoids listing ReplicaSets, which are often a cluster's most numerous kind.
func workloadOf(pod *corev1.Pod) ref {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || cluster.IsMirrorPod(pod) {
		return ref{"Pod", pod.Namespace, pod.Name}
	}
	name, hashed := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
	if owner.Kind == "ReplicaSet" && hashed {
		return ref{"Deployment", pod.Namespace, name}
	}
	return ref{owner.Kind, pod.Namespace, owner.Name}
}
