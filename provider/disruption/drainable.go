package disruption

import (
	"context"
	"errors"
	"fmt"
	"math"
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

	"github.com/nodeweir/nodeweir/internal/cluster"
)

const (
	scaleDownDisabled = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
	// safeToRotate marks a pod whose safe-to-evict annotation does not apply to maxNodeAge.
	safeToRotate = "nodeweir.io/safe-to-rotate"
)

// finishesSoon is how near a pod's deadline must be for consolidation to wait for it.
const finishesSoon = time.Hour

// systemPodTimeout is the age at which a system pod with no disruption budget may be evicted.
const systemPodTimeout = time.Hour

const budgetFix = "make the workload's other pods ready, or relax its PodDisruptionBudget"

// drainRules are the autoscaler's own (cluster-autoscaler, simulator/drainability/rules)
// with its default flags, because a provider is not told the real ones.
var drainRules = rules.Default(options.NodeDeleteOptions{
	SkipNodesWithSystemPods: true, SkipNodesWithLocalStorage: true, SkipNodesWithCustomControllerPods: true,
	BspDisruptionTimeout: systemPodTimeout,
})

// podsToEvict are the pods that must leave a node before it can be removed.
type podsToEvict struct {
	evictable   []*corev1.Pod
	terminating int
	// blocker says why the node must not be drained at all. budgetExhausted names a pod whose
	// disruption budget allows no eviction at the moment.
	blocker, budgetExhausted error
	// finishing names a pod whose deadline will soon end it anyway.
	finishing error
}

// checkDrainable returns the reason why a drain of the node must not start now, or nil.
func (c *Controller) checkDrainable(ctx context.Context, r *reason, node *corev1.Node, now time.Time) error {
	if !cluster.IsUsable(node) {
		return withFix(errors.New("it is unready, or someone else has cordoned it"), "repair, uncordon or remove the node")
	}
	toEvict, err := c.listPodsToEvict(ctx, r, node, now)
	if r == forAge {
		toEvict.finishing = nil
	}
	return errors.Join(err, toEvict.blocker, toEvict.budgetExhausted, toEvict.finishing)
}

// listPodsToEvict reads a node's pods from the API server, because cached pods lack the
// annotations and volumes that the drain rules read.
func (c *Controller) listPodsToEvict(ctx context.Context, r *reason, node *corev1.Node, now time.Time) (podsToEvict, error) {
	if err := checkScaleDownEnabled(node); err != nil {
		return podsToEvict{blocker: err}, nil //nolint:nilerr // A blocker is a finding, and not a failure to read.
	}
	pods, err := c.listPodsOn(ctx, node.Name)
	if err != nil {
		return podsToEvict{}, fmt.Errorf("listing its pods: %w", err)
	}
	var live []*corev1.Pod
	for i := range pods {
		if pod := &pods[i]; isNonTerminal(pod) {
			live = append(live, pod)
		}
	}
	drainContext := &drainability.DrainContext{Timestamp: now}
	if drainContext.RemainingPdbTracker, err = c.pdbTracker(ctx, live); err != nil {
		return podsToEvict{}, fmt.Errorf("listing disruption budgets: %w", err)
	}
	if drainContext.Listers, err = c.ownerListers(ctx, live); err != nil {
		return podsToEvict{}, fmt.Errorf("reading its pods' controllers: %w", err)
	}
	var toEvict podsToEvict
	for _, pod := range live {
		if r == forAge && pod.Annotations[safeToRotate] == "true" {
			delete(pod.Annotations, drain.PodSafeToEvictKey)
		}
		toEvict.add(pod, drainStatus(ctx, drainContext, pod))
		if end := deadlineOf(pod, drainContext.Listers); !end.IsZero() && end.Sub(now) < finishesSoon {
			toEvict.finishing = withFix(fmt.Errorf("pod %s/%s ends by %s", pod.Namespace, pod.Name, end.UTC().Format(time.RFC3339)), "wait for it")
		}
	}
	return toEvict, nil
}

func (c *Controller) listPodsOn(ctx context.Context, node string) ([]corev1.Pod, error) {
	pods, err := c.Client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String(),
	})
	if err != nil {
		return nil, err
	}
	return pods.Items, nil
}

// podBlockers reword the autoscaler's reasons, some of which leave out the pod's namespace.
var podBlockers = map[drain.BlockingPodReason]string{
	drain.NotReplicated:            "has no controller to recreate it",
	drain.LocalStorageRequested:    "has local storage",
	drain.NotSafeToEvictAnnotation: "is annotated as not safe to evict",
	drain.UnmovableKubeSystemPod:   "is a system pod with no PodDisruptionBudget",
}

// drainStatus applies the drain rules, and names the pod or the budget that blocks.
func drainStatus(ctx context.Context, drainContext *drainability.DrainContext, pod *corev1.Pod) drainability.Status {
	status := drainRules.Drainable(ctx, drainContext, pod, nil)
	if why, known := podBlockers[status.BlockingReason]; known {
		status.Error = fmt.Errorf("pod %s/%s %s", pod.Namespace, pod.Name, why)
	}
	if status.BlockingReason == drain.NotEnoughPdb {
		for _, budget := range drainContext.RemainingPdbTracker.MatchingPdbs(pod) {
			if budget.Status.DisruptionsAllowed < 1 {
				status.Error = fmt.Errorf("PodDisruptionBudget %s/%s allows no eviction of pod %s/%s", budget.Namespace, budget.Name, pod.Namespace, pod.Name)
			}
		}
	}
	return status
}

func checkScaleDownEnabled(node *corev1.Node) error {
	if node.Annotations[scaleDownDisabled] == "true" {
		return withFix(errors.New("it is annotated "+scaleDownDisabled), "remove the annotation to let the node be replaced")
	}
	return nil
}

func isNonTerminal(pod *corev1.Pod) bool {
	return !drain.IsPodTerminal(pod) && pod.Status.Phase != corev1.PodSucceeded
}

// progressDeadlineOf is when activeDeadlineSeconds ends a pod or its Job, whichever is first, or zero.
func deadlineOf(pod *corev1.Pod, listers kubeutil.ListerRegistry) (end time.Time) {
	consider := func(start *metav1.Time, seconds *int64) {
		if start == nil || seconds == nil {
			return
		}
		if at := time.Unix(start.Unix()+min(*seconds, math.MaxInt32), 0); end.IsZero() || at.Before(end) {
			end = at
		}
	}
	consider(pod.Status.StartTime, pod.Spec.ActiveDeadlineSeconds)
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "Job" {
		if job, err := listers.JobLister().Jobs(pod.Namespace).Get(owner.Name); err == nil {
			consider(job.Status.StartTime, job.Spec.ActiveDeadlineSeconds)
		}
	}
	return end
}

func (toEvict *podsToEvict) add(pod *corev1.Pod, status drainability.Status) {
	blocked := status.Outcome == drainability.BlockDrain
	switch {
	case status.Outcome == drainability.SkipDrain, !blocked && podutil.IsDaemonSetPod(pod):
	case pod.DeletionTimestamp != nil:
		toEvict.terminating++
	case blocked && status.BlockingReason == drain.UnmovableKubeSystemPod:
		end := pod.CreationTimestamp.Add(systemPodTimeout).UTC().Format(time.RFC3339)
		toEvict.blocker = withFix(fmt.Errorf("%w, and is not evicted until it is an hour old, at %s", status.Error, end), "wait, or give it a PodDisruptionBudget")
	case blocked && status.BlockingReason != drain.NotEnoughPdb:
		toEvict.blocker = withFix(status.Error, "move the pod, or annotate it "+drain.PodSafeToEvictKey+"=true")
	case status.Outcome == drainability.WaitForCompletion:
		toEvict.blocker = withFix(fmt.Errorf("pod %s/%s must not be evicted until it completes", pod.Namespace, pod.Name),
			"wait for the pod, or change its annotation "+drain.PodSafeToEvictKey)
	case len(pod.Spec.ResourceClaims) > 0 || pod.Spec.SchedulingGroup != nil:
		toEvict.blocker = withFix(fmt.Errorf("pod %s/%s has a resource claim or a scheduling group, so whether it fits elsewhere cannot be checked", pod.Namespace, pod.Name),
			"move the pod yourself")
	default:
		toEvict.evictable = append(toEvict.evictable, pod)
		if blocked {
			toEvict.budgetExhausted = withFix(status.Error, budgetFix)
		}
	}
}

func (c *Controller) pdbTracker(ctx context.Context, pods []*corev1.Pod) (pdb.RemainingPdbTracker, error) {
	namespaces := sets.New[string]()
	for _, pod := range pods {
		namespaces.Insert(pod.Namespace)
	}
	var budgets []*policyv1.PodDisruptionBudget
	for namespace := range namespaces {
		list, err := c.Client.PolicyV1().PodDisruptionBudgets(namespace).List(ctx, metav1.ListOptions{})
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

// ownerListers returns listers for the pods' controllers that exist. The drain rules
// forbid evicting a pod whose controller is gone, because nothing would recreate it.
func (c *Controller) ownerListers(ctx context.Context, pods []*corev1.Pod) (kubeutil.ListerRegistry, error) {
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
		controller, err := c.getOwner(ctx, owner.Kind, pod.Namespace, owner.Name)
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

// getOwner reads a pod's controller. It returns nil for a DaemonSet that is gone, and
// for a kind that the drain rules do not look up.
func (c *Controller) getOwner(ctx context.Context, kind, namespace, name string) (metav1.Object, error) {
	switch apps, get := c.Client.AppsV1(), (metav1.GetOptions{}); kind {
	case "DaemonSet":
		for _, set := range c.Cluster.DaemonSets() {
			if set.Namespace == namespace && set.Name == name {
				return set, nil
			}
		}
	case "ReplicaSet":
		return apps.ReplicaSets(namespace).Get(ctx, name, get)
	case "StatefulSet":
		return apps.StatefulSets(namespace).Get(ctx, name, get)
	case "Job":
		return c.Client.BatchV1().Jobs(namespace).Get(ctx, name, get)
	case "ReplicationController":
		return c.Client.CoreV1().ReplicationControllers(namespace).Get(ctx, name, get)
	}
	return nil, nil
}
