package doctor

import (
	corev1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/disruption"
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
	// blocker is zero if the pod may be evicted.
	blocker disruption.Blocker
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

func workloadOf(pod *corev1.Pod) ref {
	kind, name := cluster.WorkloadOf(pod)
	return ref{kind, pod.Namespace, name}
}
