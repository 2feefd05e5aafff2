package guard

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/scheduling"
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
	newNodes []string
	total    price.Price
	// failing names the offered pools that were a last resort.
	failing []string
	options int
	// enlarged is Plan.Enlarged.
	enlarged bool
}

func (e *evaluator) newChoice(chosen *candidatePool, needs []optionNeed, s solution) *choice {
	c := &choice{candidatePool: chosen, options: len(needs), enlarged: s.Enlarged}
	for _, d := range needs {
		if count := s.Count(d.Pool); count > 0 {
			c.newNodes = append(c.newNodes, fmt.Sprintf("%s of %s", phrase.Count(count, "node"), d.name))
			c.total = c.total.Plus(count, d.price)
		} else if d.pool != nil && e.isFailing(d.pool) {
			c.failing = append(c.failing, d.name)
		}
	}
	pods := s.podsOn(chosen.Pool)
	for _, pod := range pods {
		c.pods = append(c.pods, PodOf(pod.Pod))
	}
	c.workloads = workloadsOf(pods)
	return c
}

// podsOn lists the pods that a pool's new nodes are planned for.
func (s solution) podsOn(poolID string) (pods []*scheduling.Pod) {
	for i, p := range s.pods {
		if node := s.Placements[i].New; node != nil && node.Pool == poolID && p.triggersScaleUp {
			pods = append(pods, p.Pod)
		}
	}
	return pods
}

func workloadsOf(pods []*scheduling.Pod) []string {
	workloads := sets.New[string]()
	for _, pod := range pods {
		kind, name := cluster.WorkloadOf(pod.Pod)
		workloads.Insert(kind + " " + pod.Namespace + "/" + name)
	}
	return sets.List(workloads)
}

func (c *choice) String() string {
	plan, why := "the cheapest plan", ""
	if c.enlarged {
		plan, why = "the plan", ". It leaves room for more pods, because the pools have been growing"
	}
	text := fmt.Sprintf("Pool %s is chosen for %s. With %s on offer, %s for the pending pods is %s, at %s%s",
		c.name, phrase.List(c.workloads), phrase.Count(c.options, "pool"), plan, phrase.List(c.newNodes), c.total, why)
	if len(c.failing) > 0 {
		text += ". It avoids failing " + phrase.Named("pool", c.failing)
	}
	return text
}
