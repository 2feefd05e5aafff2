package explain

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/phrase"
)

// summarize names the cause that must be fixed first.
func (e *Explanation) summarize(pod *corev1.Pod) string {
	if len(pod.Spec.SchedulingGates) > 0 {
		var gates []string
		for _, gate := range pod.Spec.SchedulingGates {
			gates = append(gates, gate.Name)
		}
		return fmt.Sprintf("Neither the scheduler nor the autoscaler looks at it until its scheduling gates are removed: %s.", phrase.List(gates))
	}
	for _, claim := range e.Claims {
		if claim.Blocks {
			return fmt.Sprintf("Its claim %s %s. A new node would not help.", claim.Name, claim.State)
		}
	}
	switch {
	case pod.Status.NominatedNodeName != "":
		return fmt.Sprintf("The scheduler has picked node %s for it, and waits for preempted pods to leave or for the binding to finish.", pod.Status.NominatedNodeName)
	case e.FitsNow != nil && e.FitsNow.Node != "":
		return fmt.Sprintf("It fits node %s now. If it stays pending, other pods are taking that room, or %s is not running or has rules of its own.",
			e.FitsNow.Node, cmp.Or(pod.Spec.SchedulerName, corev1.DefaultSchedulerName))
	case cluster.DaemonSetOf(pod) != "":
		return "It is a DaemonSet's pod, and its own node does not take it. A new node would not help."
	case e.Guard != nil && e.Guard.Holding:
		return "The guard holds it. " + e.Guard.Message
	case e.FitsNow == nil:
		return "It has no node. Too little of the cluster could be read to say why."
	case cluster.IsExpendable(pod):
		return fmt.Sprintf("It fits no node now, and by default the autoscaler adds none for a priority as low as its %d.", *pod.Spec.Priority)
	}
	return "It fits no node now" + e.poolOutlook()
}

// poolOutlook ends a sentence with what the best-ranked pools can do.
func (e *Explanation) poolOutlook() string {
	if len(e.Pools) == 0 {
		return "."
	}
	best := e.Pools[0]
	var peers []string
	for _, pool := range e.Pools {
		if pool.rank() == best.rank() {
			peers = append(peers, pool.Name)
		}
	}
	switch {
	case !best.Fits:
		return ", and no pool can add one that it would fit."
	case best.Upcoming > 0:
		return fmt.Sprintf(". It would fit pool %s, which has %s on the way.", best.Name, phrase.Count(best.Upcoming, "node"))
	case best.Obstacle == "":
		return fmt.Sprintf(". It would fit a new node of %s, so it waits for the autoscaler to order one.", phrase.Named("pool", peers))
	case len(peers) == 1:
		return fmt.Sprintf(". It would fit only pool %s, but %s.", best.Name, best.Obstacle)
	}
	return fmt.Sprintf(". It would fit only %s, and none of them can grow.", phrase.Named("pool", peers))
}
