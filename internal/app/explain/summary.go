package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/scheduling"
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
	case e.FitsNow != nil && e.FitsNow.Node != "" && !e.FitsNow.Taken:
		return fmt.Sprintf("It fits node %s now. If it stays pending, %s is not running or has rules of its own.",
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
	if e.FitsNow.Taken {
		return "Other pending pods need the room that it fits" + e.describeNodeSource(pod)
	}
	return "It fits no node now" + e.describeNodeSource(pod)
}

// describeNodeSource ends a sentence with where the pod's node will come from.
func (e *Explanation) describeNodeSource(pod *corev1.Pod) string {
	if len(e.Pools) == 0 {
		return "."
	}
	var fitting, growable []string
	for _, pool := range e.Pools {
		if pool.Fits {
			fitting = append(fitting, pool.Name)
		}
		if pool.Fits && pool.Obstacle == "" {
			growable = append(growable, pool.Name)
		}
	}
	// Without a plan, assume that the pod gets an upcoming node of the best pool, since no other pod is known to need it.
	upcomingPool := e.Pools[0]
	if e.Plan != nil {
		upcomingPool = e.Plan.upcomingPool
	}
	raised := slices.IndexFunc(e.Pools, func(p Pool) bool { return p.Fits && p.Obstacle == "" && len(p.Demand) > 0 })
	switch p := e.Plan; {
	case p != nil && p.Node != "":
		return fmt.Sprintf(". It will fit node %s once other pending pods are placed.", p.Node)
	case upcomingPool.Fits && upcomingPool.Upcoming > 0:
		return fmt.Sprintf(". It would fit pool %s, which has %s on the way.", upcomingPool.Name, phrase.Count(upcomingPool.Upcoming, "node"))
	case raised >= 0:
		return fmt.Sprintf(". It would fit pool %s, whose minimum nodeweir has raised for pending pods.", e.Pools[raised].Name)
	case p != nil && p.Pool != "" && p.GuardChooses:
		return fmt.Sprintf(". The guard would choose pool %s for it, so it waits for the autoscaler to order a node.", p.Pool)
	case len(fitting) == 0:
		return ", and no pool can add one that it would fit" + e.describeNearestPool(pod) + "."
	case p != nil && p.Pool == "" && len(growable) > 0:
		return fmt.Sprintf(". It would fit a new node of %s, but the plan for all pending pods has no room left for it there.", phrase.Named("pool", growable))
	case len(growable) > 0:
		return fmt.Sprintf(". It would fit a new node of %s, so it waits for the autoscaler to order one.", phrase.Named("pool", growable))
	case len(fitting) == 1:
		return fmt.Sprintf(". It would fit only pool %s, but %s.", e.Pools[0].Name, e.Pools[0].Obstacle)
	}
	return fmt.Sprintf(". It would fit only %s, and none of them can grow.", phrase.Named("pool", fitting))
}

// describeNearestPool says why the pool that comes nearest does not fit. It narrows the pools by their
// labels, then by their taints. Of those left, it takes the one with the fewest rejections, and then the largest.
func (e *Explanation) describeNearestPool(full *corev1.Pod) string {
	pod := &scheduling.Pod{Pod: full}
	without := func(pools []Pool, rejections func(*scheduling.Pod, *corev1.Node) []string) []Pool {
		return slices.DeleteFunc(slices.Clone(pools), func(p Pool) bool { return len(rejections(pod, p.template)) > 0 })
	}
	known := slices.DeleteFunc(slices.Clone(e.Pools), func(p Pool) bool { return p.template == nil })
	selected := without(known, labelRejections)
	switch {
	case len(known) == 0:
		return ""
	case len(selected) == 0:
		return ": it asks for a node with " + describeNodeSelector(full) + ", which no pool has"
	}
	if tolerated := without(selected, taintRejections); len(tolerated) > 0 {
		selected = tolerated
	}
	nearest := slices.MaxFunc(selected, func(a, b Pool) int {
		x, y := a.template.Status.Allocatable, b.template.Status.Allocatable
		return cmp.Or(cmp.Compare(len(b.Rejections), len(a.Rejections)), x.Cpu().Cmp(*y.Cpu()), x.Memory().Cmp(*y.Memory()))
	})
	return fmt.Sprintf(". Pool %s comes nearest, but %s", nearest.Name, strings.Join(nearest.Rejections, "; "))
}
