package disruption

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// simulationTimeout limits how long the guard, which shares the scheduler, may have to wait.
const simulationTimeout = time.Second

var errNoFit = withFix(errors.New("fits no node that is staying"), "add a node that the pod fits, or relax its scheduling constraints")

// checkPodsFit returns errNoFit unless each of a node's pods fits on another node.
// withReplacement adds a copy of the node first, to learn whether ordering one would
// help.
func (c *Controller) checkPodsFit(ctx context.Context, p *pool.Pool, name string, withReplacement bool) error {
	ctx, cancel := context.WithTimeout(ctx, simulationTimeout)
	defer cancel()
	err := c.Scheduler.WithSnapshot(ctx, func(snapshot *scheduling.Snapshot) error {
		node, found := snapshot.Node(name)
		if !found {
			return fmt.Errorf("node %s has gone", name)
		}
		destinations := stayingNodes(snapshot, c.Pools.Snapshot(), p, node)
		if withReplacement {
			replacement := replacementFor(node.Node)
			destinations.Add(snapshot.AddNode(replacement, snapshot.DaemonPods(replacement), name))
		}
		own, competing := recreatedPods(snapshot.RemoveWorkload(node)), competingPods(snapshot)
		for _, pod := range competing {
			if nominee, nominated := snapshot.Node(pod.Status.NominatedNodeName); nominated {
				snapshot.AssumePod(pod, nominee)
			} else {
				snapshot.Schedule(pod, destinations)
			}
		}
		for _, pod := range own {
			if snapshot.Schedule(pod, destinations) == nil {
				// Schedule also finds no node once the context has ended.
				return cmp.Or(context.Cause(ctx), fmt.Errorf("pod %s/%s %w", pod.Namespace, pod.Name, errNoFit))
			}
		}
		return nil
	})
	if err != nil && !errors.Is(err, errNoFit) {
		return retryableError{fmt.Errorf("looking for room: %w", err)}
	}
	return err
}

// stayingNodes returns the usable nodes, other than old, that nothing is about to remove.
func stayingNodes(snapshot *scheduling.Snapshot, pools *pool.Snapshot, rotating *pool.Pool, old *scheduling.Node) *scheduling.NodeSet {
	terminating := pools.Deleting()
	destinations := scheduling.NewNodeSet()
	for node := range snapshot.Nodes() {
		// The rotation keeps the autoscaler from removing unneeded nodes only in its own pool.
		owner, managed := pools.ForInstance(node.Spec.ProviderID)
		unneeded := (!managed || owner.ID != rotating.ID) &&
			slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == cluster.DeletionCandidateTaint })
		if node != old && node.Usable() && !unneeded && !terminating[node.Spec.ProviderID] {
			destinations.Add(node)
		}
	}
	return destinations
}

// competingPods returns the pods that get free capacity first: those that are pending,
// and those of other nodes that are being drained.
func competingPods(snapshot *scheduling.Snapshot) []*scheduling.Pod {
	var competing []*scheduling.Pod
	for node := range snapshot.Nodes() {
		if cluster.IsLeaving(node.Node) {
			competing = append(competing, recreatedPods(snapshot.RemoveWorkload(node))...)
		}
	}
	for pod := range snapshot.Pending() {
		if pod.InSchedulingQueue() && !cluster.IsExpendable(pod.Pod) {
			competing = append(competing, pod)
		}
	}
	slices.SortFunc(competing, scheduling.LargestFirst)
	return competing
}

// recreatedPods returns the pods that controllers will create in place of the evicted ones.
func recreatedPods(evicted []*corev1.Pod) []*scheduling.Pod {
	var pods []*scheduling.Pod
	for _, pod := range evicted {
		// A terminating pod has already been replaced, except by a StatefulSet, which waits for it to be gone.
		owner := metav1.GetControllerOfNoCopy(pod)
		if pod.DeletionTimestamp == nil || owner != nil && owner.Kind == "StatefulSet" {
			pods = append(pods, scheduling.NewPod(pod))
		}
	}
	slices.SortFunc(pods, scheduling.LargestFirst)
	return pods
}

func replacementFor(node *corev1.Node) *corev1.Node {
	replacement := scheduling.NodeFromTemplate(node, "replacement")
	replacement.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), cluster.IsTransientTaint)
	return replacement
}
