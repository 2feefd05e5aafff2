package explain

import (
	"fmt"
	"slices"

	"github.com/nodeweir/nodeweir/expander/guard"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/price"
)

// Plan is the cheapest way to give all pending pods a node, and the pod's place in it.
type Plan struct {
	// Node is a ready node that will take the pod once other pods are placed.
	Node string `json:"node,omitempty"`
	// Pool is the pool whose node the pod goes on: one on its way if Upcoming is set, or else a new one.
	Pool     string `json:"pool,omitempty"`
	Upcoming bool   `json:"upcoming,omitempty"`
	// Increases are the new nodes for all pending pods, and Price is their sum.
	Increases []guard.PlannedIncrease `json:"orders,omitempty"`
	Price     price.Price             `json:"price,omitzero"`
	// GuardChooses is set if the guard would choose Pool for the pod's new node.
	GuardChooses bool `json:"guardChooses,omitempty"`
	// Why says why Pool is the one, and who has the choice.
	Why []string `json:"why,omitempty"`

	// upcomingPool is the explanation of the pool that Pool names. It is set only if Upcoming is.
	upcomingPool Pool
}

// addPlan plans the pod together with the other pending pods. e.Pools must be in the same order as pools.
func (e *Explanation) addPlan(snapshot *scheduling.Snapshot, pod *scheduling.Pod, pools []guard.PreviewPool, c Config) {
	preview, planned := guard.PreviewPlan(snapshot, pod, pools, c.Now)
	if !planned {
		return
	}
	if preview.Node != "" && !preview.AfterOthers {
		e.FitsNow.Node = preview.Node
		return
	}
	e.FitsNow.Taken = e.FitsNow.Node != ""
	if preview.Node == "" && preview.Pool < 0 && !slices.ContainsFunc(e.Pools, func(p Pool) bool { return p.Fits }) {
		return
	}
	e.Plan = &Plan{Node: preview.Node, Upcoming: preview.Upcoming, Increases: preview.Increases, Price: preview.Price}
	if preview.Pool < 0 {
		return
	}

	// A topology rule may reject the pod alone, and accept it once others are placed. If the template
	// rejects a pod that has no such rule, the autoscaler never offers that pool for it, so the plan is dropped.
	plannedPool := &e.Pools[preview.Pool]
	if !plannedPool.Fits && !preview.Upcoming && !pod.HasTopologyRules() {
		e.Plan = nil
		return
	}
	plannedPool.Fits, plannedPool.Rejections, e.Plan.Pool = true, nil, plannedPool.Name
	if preview.Upcoming {
		e.Plan.upcomingPool = *plannedPool
		return
	}
	others := slices.Clone(pools)
	others[preview.Pool].CanGrow = false
	without, _ := guard.PreviewPlan(snapshot, pod, others, c.Now)
	e.Plan.Why = []string{e.describeAlternative(preview, without)}
	if c.Status.Server == nil {
		return
	}
	if why := e.whyGuardDoesNotChoose(pools, c); why != "" {
		e.Plan.Why = append(e.Plan.Why, "The autoscaler may choose another pool, because "+why+".")
	} else {
		e.Plan.GuardChooses = true
	}
}

// describeAlternative says what the plan would be without the pod's pool.
func (e *Explanation) describeAlternative(best, without guard.Preview) string {
	opening := "Without pool " + e.Plan.Pool
	switch {
	case without.Pool < 0 && without.Node == "":
		return opening + ", it would get no node."
	case without.Unplaced > best.Unplaced:
		return fmt.Sprintf("%s, %s would get no node.", opening, phrase.Count(without.Unplaced-best.Unplaced, "other pod"))
	case len(without.Increases) == 0:
		return opening + ", it would take the room of another pod."
	}
	var orders, failing []string
	for _, increase := range without.Increases {
		orders = append(orders, phrase.Count(increase.Nodes, "node")+" of "+increase.Pool)
		if slices.Contains(best.Failing, increase.Pool) {
			failing = append(failing, increase.Pool)
		}
	}
	text := fmt.Sprintf("%s, the plan would be %s, at %s.", opening, phrase.List(orders), without.Price)
	// Prices are shown to a tenth of a cent.
	const noticeable = 0.0005
	switch saving := best.Price.Hourly - without.Price.Hourly; {
	case saving < -noticeable:
	case len(failing) > 0:
		text += fmt.Sprintf(" But launches of %s have failed lately.", phrase.Named("pool", failing))
	case saving > noticeable && best.EnlargedForGrowth:
		text += " That costs less now, but leaves less room for the next pods, and the pools have been growing."
	case saving > noticeable:
		text += " That costs less now, but such nodes leave more room idle when load falls."
	}
	return text
}

// whyGuardDoesNotChoose returns why the choice of a pool is left to the autoscaler, or "" if the guard chooses.
func (e *Explanation) whyGuardDoesNotChoose(pools []guard.PreviewPool, c Config) string {
	switch server := c.Status.Server; {
	case c.Status.Stale(c.Now), server.Guard.Paused, server.Guard.Stale != "", config.Mode(server.Guard.Mode) != config.Enforce:
		return "the guard is not enforcing"
	case server.ExpanderOnly:
		return "nodeweir runs only as an expander"
	case config.Preference(server.Guard.Prefer) != config.PreferCheapest:
		return "guard.prefer is not cheapest"
	}
	for i, pool := range pools {
		if e.Pools[i].Fits && pool.CanGrow && pool.Options[status.ZeroOrMaxNodeScaling] == "true" {
			return "pool " + pool.Name + " grows only from zero to its maximum"
		}
	}
	return ""
}
