package guard

import (
	"fmt"
	"slices"

	"github.com/nodeweir/nodeweir/internal/phrase"
)

// NodePlanned is the reason of the Event on a pod that the guard has chosen a pool for.
const NodePlanned = "NodePlanned"

// choice is the pool that the guard picks, and why.
type choice struct {
	*candidate
	// pods are those that the pool's new nodes are planned for.
	pods      []Pod
	workloads []string
	// fleet describes all of the plan's new nodes that can be ordered now.
	fleet     []string
	hourly    float64
	estimated bool
	// failing names the offered pools that were a last resort.
	failing []string
	options int
}

func (e *evaluator) newChoice(chosen *candidate, needs []optionNeed, s solution) *choice {
	c := &choice{candidate: chosen, options: len(needs)}
	for _, d := range needs {
		if count := s.Count(d.Pool); count > 0 {
			c.fleet = append(c.fleet, fmt.Sprintf("%s of %s", phrase.Count(count, "node"), d.name))
			c.hourly, c.estimated = c.hourly+float64(count)*d.price.Hourly, c.estimated || d.price.Estimated
		} else if d.pool != nil && e.isFailing(d.pool) {
			c.failing = append(c.failing, d.name)
		}
	}
	for i, p := range s.pods {
		if node := s.Placements[i].New; node != nil && node.Pool == chosen.Pool && p.triggersScaleUp {
			c.pods, c.workloads = append(c.pods, PodOf(p.Pod.Pod)), append(c.workloads, workloadOf(p.Pod))
		}
	}
	slices.Sort(c.workloads)
	c.workloads = slices.Compact(c.workloads)
	return c
}

func (c *choice) String() string {
	cost := fmt.Sprintf("$%.3f an hour", c.hourly)
	if c.estimated {
		cost = "an estimated " + cost
	}
	text := fmt.Sprintf("Pool %s is chosen for %s. With %s on offer, the cheapest plan for the pending pods is %s, at %s",
		c.name, phrase.List(c.workloads), phrase.Count(c.options, "pool"), phrase.List(c.fleet), cost)
	if len(c.failing) > 0 {
		text += ". It avoids failing " + phrase.Named("pool", c.failing)
	}
	return text
}
