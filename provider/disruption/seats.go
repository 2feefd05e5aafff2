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

const (
	// seatBudget bounds how long the guard, which shares the scheduler, may have to wait.
	seatBudget = time.Second
)

var errNoSeat = errors.New("fits no node that is staying")

// seatAll returns errNoSeat unless each of a node's pods has a place elsewhere.
// withTwin supposes one more node like it, to learn whether buying one could help.
func (r *Controller) seatAll(ctx context.Context, p *pool.Pool, name string, withTwin bool) error {
	ctx, cancel := context.WithTimeout(ctx, seatBudget)
	defer cancel()
	err := r.Scheduler.WithSnapshot(ctx, func(view *scheduling.Snapshot) error {
		node, found := view.Node(name)
		if !found {
			return fmt.Errorf("node %s has gone", name)
		}
		shelf := staying(view, r.Pools.Snapshot(), p, node)
		if withTwin {
			twin := twinOf(node.Node)
			shelf.Add(view.AddNode(twin, view.DaemonPods(twin), name))
		}
		own, rivals := replacements(view.RemoveWorkload(node)), rivalsFor(view)
		for _, pod := range rivals {
			if nominee, nominated := view.Node(pod.Status.NominatedNodeName); nominated {
				view.AssumePod(pod, nominee)
			} else {
				view.Schedule(pod, shelf)
			}
		}
		for _, pod := range own {
			if view.Schedule(pod, shelf) == nil {
				// A view that ran out of time finds no room either.
				return cmp.Or(context.Cause(ctx), fmt.Errorf("pod %s/%s %w", pod.Namespace, pod.Name, errNoSeat))
			}
		}
		return nil
	})
	if err != nil && !errors.Is(err, errNoSeat) {
		return hitch{fmt.Errorf("looking for room: %w", err)}
	}
	return err
}

func staying(view *scheduling.Snapshot, snapshot *pool.Snapshot, claimed *pool.Pool, old *scheduling.Node) *scheduling.NodeSet {
	ending := snapshot.Deleting()
	shelf := scheduling.NewNodeSet()
	for node := range view.Nodes() {
		// The claim keeps the autoscaler off the nodes of this pool only.
		owner, managed := snapshot.ForInstance(node.Spec.ProviderID)
		doomed := (!managed || owner.ID != claimed.ID) &&
			slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == cluster.CandidateTaint })
		if node != old && node.Usable() && !doomed && !ending[node.Spec.ProviderID] {
			shelf.Add(node)
		}
	}
	return shelf
}

// rivalsFor are the pods with a prior claim to free room: those that are pending,
// and those of other nodes that are being drained.
func rivalsFor(view *scheduling.Snapshot) []*scheduling.Pod {
	var rivals []*scheduling.Pod
	for node := range view.Nodes() {
		if cluster.IsLeaving(node.Node) {
			rivals = append(rivals, replacements(view.RemoveWorkload(node))...)
		}
	}
	for pod := range view.Pending() {
		if pod.InSchedulingQueue() && !cluster.IsExpendable(pod.Pod) {
			rivals = append(rivals, pod)
		}
	}
	slices.SortFunc(rivals, scheduling.LargestFirst)
	return rivals
}

// replacements stand for the pods that controllers will make in place of these.
func replacements(evicted []*corev1.Pod) []*scheduling.Pod {
	var pods []*scheduling.Pod
	for _, pod := range evicted {
		// Only a StatefulSet waits for a pod to end before it makes the next.
		owner := metav1.GetControllerOfNoCopy(pod)
		if pod.DeletionTimestamp == nil || owner != nil && owner.Kind == "StatefulSet" {
			pods = append(pods, scheduling.NewPod(pod))
		}
	}
	slices.SortFunc(pods, scheduling.LargestFirst)
	return pods
}

func twinOf(node *corev1.Node) *corev1.Node {
	twin := scheduling.NodeFromTemplate(node, "replacement")
	twin.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), cluster.IsTransientTaint)
	return twin
}
