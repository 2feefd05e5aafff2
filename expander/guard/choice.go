package guard

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/provider/price"
)

// NodePlanned is the reason of the Event on a pod that the guard has chosen a pool for.
const NodePlanned = "NodePlanned"

// choice is the pool that the guard picks, and why.
type choice struct {
	*candidatePool
	// pods are those that the pool's new nodes are planned for.
	pods      []Pod
	workloads []string
	// newNodes describes all of the plan's new nodes that can be ordered now.
	newNodes   []string
	totalPrice price.Price
	// failingPools names the offered pools that were a last resort.
	failingPools []string
	optionCount  int
	// enlargedForGrowth is set if a node is larger than its pods need, since the cluster is growing.
	enlargedForGrowth bool
}

func (e *evaluator) newChoice(chosen *candidatePool, needs []optionNeed, podPlan planWithPods) *choice {
	c := &choice{candidatePool: chosen, optionCount: len(needs), enlargedForGrowth: podPlan.EnlargedForGrowth}
	for _, need := range needs {
		if count := podPlan.Count(need.PoolID); count > 0 {
			c.newNodes = append(c.newNodes, fmt.Sprintf("%s of %s", phrase.Count(count, "node"), need.name))
			c.totalPrice = c.totalPrice.Plus(count, need.price)
		} else if need.pool != nil && e.isFailing(need.pool) {
			c.failingPools = append(c.failingPools, need.name)
		}
	}
	pods := podsPlannedOn(podPlan, chosen.PoolID)
	for _, pod := range pods {
		c.pods = append(c.pods, PodOf(pod))
	}
	c.workloads = cluster.WorkloadsOf(pods)
	return c
}

// podsPlannedOn lists the pods that a pool's new nodes are planned for.
func podsPlannedOn(podPlan planWithPods, poolID string) (pods []*corev1.Pod) {
	for i, p := range podPlan.pods {
		if node := podPlan.Placements[i].New; node != nil && node.Pool == poolID && p.mayTriggerScaleUp {
			pods = append(pods, p.Pod.Pod)
		}
	}
	return pods
}

func (c *choice) String() string {
	plan, why := "the cheapest plan", ""
	if c.enlargedForGrowth {
		plan, why = "the plan", ". It leaves room for more pods, because the pools have been growing"
	}
	text := fmt.Sprintf("Pool %s is chosen for %s. With %s on offer, %s for the pending pods is %s, at %s%s",
		c.name, phrase.List(c.workloads), phrase.Count(c.optionCount, "pool"), plan, phrase.List(c.newNodes), c.totalPrice, why)
	if len(c.failingPools) > 0 {
		text += ". It avoids failing " + phrase.Named("pool", c.failingPools)
	}
	return text
}
