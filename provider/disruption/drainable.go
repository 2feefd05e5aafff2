package disruption

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/sets"
	appslisters "k8s.io/client-go/listers/apps/v1"
	batchlisters "k8s.io/client-go/listers/batch/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/cluster-autoscaler/pkg/core/scaledown/pdb"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator/drainability"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator/drainability/rules"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator/options"
	"sigs.k8s.io/cluster-autoscaler/pkg/utils/drain"
	kubeutil "sigs.k8s.io/cluster-autoscaler/pkg/utils/kubernetes"
	podutil "sigs.k8s.io/cluster-autoscaler/pkg/utils/pod"
)

const (
	scaleDownDisabled = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
	// safeToRotate marks a pod whose safe-to-evict annotation is meant for the autoscaler alone.
	safeToRotate = "nodeweir.io/safe-to-rotate"
)

// drainRules are the autoscaler's, under its default flags. A provider is not
// told the real ones.
var drainRules = rules.Default(options.NodeDeleteOptions{
	SkipNodesWithSystemPods: true, SkipNodesWithLocalStorage: true, SkipNodesWithCustomControllerPods: true,
	BspDisruptionTimeout: time.Hour,
})

// tenants are the pods that must leave a node before it can go.
type tenants struct {
	evictable   []*corev1.Pod
	terminating int
	// veto says why the node must not be drained at all, and spent which pod has
	// no disruption budget left for now.
	veto, spent error
}

// inspect reads a node's pods live and whole, since the watch keeps neither the
// annotations nor the volumes that the rules turn on.
func (r *Controller) inspect(ctx context.Context, node *corev1.Node, now time.Time) (tenants, error) {
	if node.Annotations[scaleDownDisabled] == "true" {
		return tenants{veto: errors.New("it is annotated " + scaleDownDisabled)}, nil
	}
	pods, err := r.Client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node.Name).String(),
	})
	if err != nil {
		return tenants{}, fmt.Errorf("listing its pods: %w", err)
	}
	var live []*corev1.Pod
	for i := range pods.Items {
		if pod := &pods.Items[i]; !drain.IsPodTerminal(pod) && pod.Status.Phase != corev1.PodSucceeded {
			live = append(live, pod)
		}
	}
	facts := &drainability.DrainContext{Timestamp: now}
	if facts.RemainingPdbTracker, err = r.budgets(ctx, live); err != nil {
		return tenants{}, fmt.Errorf("listing disruption budgets: %w", err)
	}
	if facts.Listers, err = r.controllers(ctx, live); err != nil {
		return tenants{}, fmt.Errorf("reading its pods' controllers: %w", err)
	}
	var t tenants
	for _, pod := range live {
		if pod.Annotations[safeToRotate] == "true" {
			delete(pod.Annotations, drain.PodSafeToEvictKey)
		}
		t.add(pod, drainRules.Drainable(ctx, facts, pod, nil))
	}
	return t, nil
}

func (t *tenants) add(pod *corev1.Pod, status drainability.Status) {
	blocked := status.Outcome == drainability.BlockDrain
	switch {
	case status.Outcome == drainability.SkipDrain, !blocked && podutil.IsDaemonSetPod(pod):
	case pod.DeletionTimestamp != nil:
		t.terminating++
	case blocked && status.BlockingReason != drain.NotEnoughPdb:
		t.veto = status.Error
	case status.Outcome == drainability.WaitForCompletion:
		t.veto = fmt.Errorf("pod %s/%s is to be left until it completes", pod.Namespace, pod.Name)
	case len(pod.Spec.ResourceClaims) > 0 || pod.Spec.SchedulingGroup != nil:
		t.veto = fmt.Errorf("pod %s/%s has a resource claim or a scheduling group, so its next place cannot be checked", pod.Namespace, pod.Name)
	default:
		t.evictable = append(t.evictable, pod)
		if blocked {
			t.spent = status.Error
		}
	}
}

func (r *Controller) budgets(ctx context.Context, pods []*corev1.Pod) (pdb.RemainingPdbTracker, error) {
	namespaces := sets.New[string]()
	for _, pod := range pods {
		namespaces.Insert(pod.Namespace)
	}
	var budgets []*policyv1.PodDisruptionBudget
	for namespace := range namespaces {
		list, err := r.Client.PolicyV1().PodDisruptionBudgets(namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		for i := range list.Items {
			budgets = append(budgets, &list.Items[i])
		}
	}
	tracker := pdb.NewBasicRemainingPdbTracker()
	return tracker, tracker.SetPdbs(budgets)
}

// controllers holds those of the pods' controllers that exist. Nothing would
// replace a pod whose controller has gone, and the rules refuse to evict it.
func (r *Controller) controllers(ctx context.Context, pods []*corev1.Pod) (kubeutil.ListerRegistry, error) {
	stores := map[string]cache.Indexer{}
	store := func(kind string) cache.Indexer {
		if stores[kind] == nil {
			stores[kind] = cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
		}
		return stores[kind]
	}
	asked := sets.New[[3]string]()
	for _, pod := range pods {
		owner := metav1.GetControllerOfNoCopy(pod)
		if owner == nil {
			continue
		}
		key := [3]string{owner.Kind, pod.Namespace, owner.Name}
		if asked.Has(key) {
			continue
		}
		asked.Insert(key)
		controller, err := r.controller(ctx, owner.Kind, pod.Namespace, owner.Name)
		if err == nil && controller != nil {
			err = store(owner.Kind).Add(controller)
		}
		if err != nil && !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	return kubeutil.NewListerRegistry(nil, nil, nil, nil,
		appslisters.NewDaemonSetLister(store("DaemonSet")), corelisters.NewReplicationControllerLister(store("ReplicationController")),
		batchlisters.NewJobLister(store("Job")), appslisters.NewReplicaSetLister(store("ReplicaSet")),
		appslisters.NewStatefulSetLister(store("StatefulSet"))), nil
}

// controller is nil for a DaemonSet that has gone, and for a kind that the rules
// do not look up.
func (r *Controller) controller(ctx context.Context, kind, namespace, name string) (metav1.Object, error) {
	switch apps, get := r.Client.AppsV1(), (metav1.GetOptions{}); kind {
	case "DaemonSet":
		for _, set := range r.Cluster.DaemonSets() {
			if set.Namespace == namespace && set.Name == name {
				return set, nil
			}
		}
	case "ReplicaSet":
		return apps.ReplicaSets(namespace).Get(ctx, name, get)
	case "StatefulSet":
		return apps.StatefulSets(namespace).Get(ctx, name, get)
	case "Job":
		return r.Client.BatchV1().Jobs(namespace).Get(ctx, name, get)
	case "ReplicationController":
		return r.Client.CoreV1().ReplicationControllers(namespace).Get(ctx, name, get)
	}
	return nil, nil
}
