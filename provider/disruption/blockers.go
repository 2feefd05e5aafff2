package disruption

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/cluster-autoscaler/pkg/core/scaledown/pdb"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator/drainability"
)

// Blocker is what keeps a node from being drained.
type Blocker struct{ Problem, Fix string }

// IsBudget reports whether the blocker is a disruption budget.
func (b Blocker) IsBudget() bool { return b.Fix == budgetFix }

// DrainCheck applies the drain rules to a whole cluster, without a request for each node.
// It takes every pod's controller to exist, and disregards that a pod may soon finish.
type DrainCheck struct {
	budgets map[string]pdb.RemainingPdbTracker
	now     time.Time
}

// NewDrainCheck returns a DrainCheck for a cluster with these disruption budgets.
func NewDrainCheck(budgets []policyv1.PodDisruptionBudget, now time.Time) (DrainCheck, error) {
	byNamespace := map[string][]*policyv1.PodDisruptionBudget{}
	for i, budget := range budgets {
		byNamespace[budget.Namespace] = append(byNamespace[budget.Namespace], &budgets[i])
	}
	check := DrainCheck{budgets: map[string]pdb.RemainingPdbTracker{}, now: now}
	for namespace, own := range byNamespace {
		check.budgets[namespace] = pdb.NewBasicRemainingPdbTracker()
		if err := check.budgets[namespace].SetPdbs(own); err != nil {
			return DrainCheck{now: now}, fmt.Errorf("a disruption budget in namespace %s: %w", namespace, err)
		}
	}
	return check, nil
}

// ReadDrainCheck lists a cluster's disruption budgets. With an error, it returns a DrainCheck that knows of none.
func ReadDrainCheck(ctx context.Context, client kubernetes.Interface, now time.Time) (DrainCheck, error) {
	const timeout = 30 * time.Second
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	budgets, err := client.PolicyV1().PodDisruptionBudgets(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return DrainCheck{now: now}, err
	}
	return NewDrainCheck(budgets.Items, now)
}

// Pod says why a pod blocks the drain of its node. It needs the full pod from the API server, not the cache's.
func (d DrainCheck) Pod(ctx context.Context, pod *corev1.Pod) (_ Blocker, blocks bool) {
	if !isNonTerminal(pod) {
		return Blocker{}, false
	}
	var toEvict podsToEvict
	drainContext := &drainability.DrainContext{Timestamp: d.now, RemainingPdbTracker: d.budgets[pod.Namespace]}
	toEvict.add(pod, drainStatus(ctx, drainContext, pod))
	return blockerOf(cmp.Or(toEvict.blocker, toEvict.budgetExhausted))
}

// Node says why a node must not be drained, whatever its pods.
func (DrainCheck) Node(node *corev1.Node) (_ Blocker, blocks bool) {
	return blockerOf(checkScaleDownEnabled(node))
}

func blockerOf(err error) (_ Blocker, blocks bool) {
	if err == nil {
		return Blocker{}, false
	}
	return Blocker{Problem: err.Error(), Fix: fixFor(err)}, true
}
