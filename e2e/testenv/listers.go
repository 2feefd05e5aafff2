package testenv

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
)

// listers let a test poll the cluster without calling the API server.
type listers struct {
	nodes  corelisters.NodeLister
	pods   corelisters.PodLister
	claims corelisters.PersistentVolumeClaimLister
}

func (l *listers) component(_ context.Context, _ *controlplane.ControlPlane, factory informers.SharedInformerFactory) (func(), error) {
	core := factory.Core().V1()
	*l = listers{core.Nodes().Lister(), core.Pods().Lister(), core.PersistentVolumeClaims().Lister()}
	return func() {}, nil
}

// Nodes are the Nodes of the pools, or of all pools, oldest first within each.
func (e *Environment) Nodes(pools ...string) []*corev1.Node {
	var nodes []*corev1.Node
	for _, group := range e.groups(pools) {
		for _, instance := range group.Instances {
			if node, err := e.listers.nodes.Get(e.Cloud.Node(instance).Name); err == nil {
				nodes = append(nodes, node.DeepCopy())
			}
		}
	}
	return nodes
}

// Zone is the cloud's name for a pool's first zone.
func (e *Environment) Zone(pool string) string {
	instance := sim.Instance{Group: pool, Zone: e.Cloud.Fleet().Group(pool).Spec.Zones[0]}
	return e.Cloud.Node(instance).Labels[corev1.LabelTopologyZone]
}

// Pods are the pods of the workloads, or of all workloads. They must not be changed.
func (e *Environment) Pods(workloads ...string) []*corev1.Pod {
	pods, _ := e.listers.pods.List(labels.Everything()) // A lister's List cannot fail.
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		return len(workloads) > 0 && !slices.Contains(workloads, pod.Labels[workloadLabel])
	})
}

// OnPodChange reports the pods that exist, and then every change to a pod, in order.
func (e *Environment) OnPodChange(report func(pod *corev1.Pod, deleted bool)) {
	e.t.Helper()
	pass := func(object any, deleted bool) {
		if last, missed := object.(cache.DeletedFinalStateUnknown); missed {
			object = last.Obj
		}
		report(object.(*corev1.Pod), deleted)
	}
	e.Must(e.ControlPlane.Run(e.t.Context(), func(_ context.Context, _ *controlplane.ControlPlane, factory informers.SharedInformerFactory) (func(), error) {
		_, err := factory.Core().V1().Pods().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
			AddFunc:    func(pod any) { pass(pod, false) },
			UpdateFunc: func(_, pod any) { pass(pod, false) },
			DeleteFunc: func(pod any) { pass(pod, true) },
		})
		return func() {}, err
	}))
}

// AwaitRunning waits until every pod of the workloads, or of all workloads, runs.
func (e *Environment) AwaitRunning(workloads ...string) {
	e.t.Helper()
	e.Await("pods to run", func() bool {
		return !slices.ContainsFunc(e.Pods(workloads...), func(pod *corev1.Pod) bool { return pod.Status.Phase != corev1.PodRunning })
	})
}

// AwaitSchedulingAttempts waits until the scheduler has bound each pod or marked it unschedulable,
// which is what the autoscaler looks for.
func (e *Environment) AwaitSchedulingAttempts() {
	e.t.Helper()
	e.Await("the scheduler to try every pod", func() bool {
		return !slices.ContainsFunc(e.Pods(), func(pod *corev1.Pod) bool { return len(pod.Status.Conditions) == 0 })
	})
}

// Events are those that nodeweir has recorded on pods.
func (e *Environment) Events() []corev1.Event {
	e.t.Helper()
	events, err := e.Client.CoreV1().Events(Namespace).List(e.t.Context(), metav1.ListOptions{FieldSelector: "source=nodeweir,involvedObject.kind=Pod"})
	e.Must(err)
	return events.Items
}
