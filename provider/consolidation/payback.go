package consolidation

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/internal/scheduling"
)

// A move saves money for as long as the load stays as it is, and has one-off costs: old
// and new nodes overlap, and pods restart. Here those costs are spread over the time that
// the saving is expected to last, so that everything is in US dollars an hour.
// A period is one consolidateAfter.
const (
	// A saving is expected to last durationFactor times as long as it has been available so far.
	durationFactor = 4
	// maxSavingPeriods caps that expectation. So a saving that is
	// small beside the pods that it disturbs is never taken.
	maxSavingPeriods = 24
	// evictionCostPeriods is what one eviction is taken to cost: as much as running an average
	// pod for this many periods.
	evictionCostPeriods = 4
	// priceDrift is the least error that is assumed in a new node's price, even a known one. Spot prices
	// drift, and two pools must not keep trading pods.
	priceDrift = 0.05
)

// longestWaitPeriods is the wait after which a move gains nothing by waiting longer.
const longestWaitPeriods = maxSavingPeriods / durationFactor

// growthPeriods is for how many periods an ordered node counts as a sign that the load is growing.
const growthPeriods = 2

// untilNeededAgain is how soon growth would use up totalSaving, in US dollars an hour, if nodes went on
// being ordered at the recent rate. moveOrders are the recent moves' new nodes, the oldest first.
// They do not count as growth.
func untilNeededAgain(state ClusterState, totalSaving float64, moveOrders []order, now time.Time) time.Duration {
	growthRate := 0.0
	for _, p := range state.Pools {
		window := growthPeriods * p.ConsolidateAfter
		orders := slices.SortedFunc(slices.Values(p.OrderedAt), time.Time.Compare)
		for _, o := range moveOrders {
			// The autoscaler places a move's order in a later loop.
			if i := slices.IndexFunc(orders, func(at time.Time) bool { return !at.Before(o.at) && at.Sub(o.at) <= OrderWithin }); i >= 0 && o.pool.ID == p.ID {
				orders = slices.Delete(orders, i, i+1)
			}
		}
		for _, at := range orders {
			if now.Sub(at) < window {
				growthRate += p.Price.Hourly / window.Hours()
			}
		}
	}
	const never = 1000 * time.Hour
	if growthRate*never.Hours() <= totalSaving {
		return never
	}
	return time.Duration(totalSaving / growthRate * float64(time.Hour))
}

// order is the purchase of one node.
type order struct {
	pool *Pool
	at   time.Time
}

// candidate is a node that a search may remove.
type candidate struct {
	*Node
	// pods are those that would be recreated, in the order of their eviction.
	pods []*scheduling.Pod
	// usedCost is the part of the node's price that its requested resources account for.
	usedCost float64
	// lostWork is what its Jobs' pods have cost so far, in US dollars. They start over.
	lostWork float64
}

func newCandidate(node *Node, n *scheduling.Node, pods []*scheduling.Pod, now time.Time) *candidate {
	c := &candidate{Node: node, pods: pods}
	for _, pod := range c.pods {
		share := func(name corev1.ResourceName) float64 {
			return float64(pod.Request(name)) / float64(max(1, n.Allocatable(name)))
		}
		dominantShare := 1 / float64(max(1, n.Status.Allocatable.Pods().Value()))
		for _, name := range pod.ResourceNames() {
			if name != corev1.ResourcePods {
				dominantShare = max(dominantShare, share(name))
			}
		}
		c.usedCost += dominantShare * node.Price.Hourly
		if owner := metav1.GetControllerOfNoCopy(pod.Pod); owner != nil && owner.Kind == "Job" {
			c.lostWork += dominantShare * node.Price.Hourly * now.Sub(pod.CreationTimestamp.Time).Hours()
		}
	}
	return c
}

// payback weighs the moves among some candidates.
type payback struct {
	// podCost is what an average pod of theirs costs an hour.
	podCost float64
}

func newPayback(candidates []*candidate) payback {
	used, pods := 0.0, 0
	for _, c := range candidates {
		used, pods = used+c.usedCost, pods+len(c.pods)
	}
	return payback{used / float64(max(1, pods))}
}

// gain is a lower bound on what removing a node saves an hour, after the one-off costs. Some of its price
// counts however uncertain the estimate is, so that an empty node is still worth removing.
func (b payback) gain(c *candidate, savingDuration time.Duration) float64 {
	const leastShare = 0.05
	oneOff := float64(len(c.pods))*b.podCost*evictionCostPeriods*c.Pool.ConsolidateAfter.Hours() + c.lostWork
	return c.Price.Hourly*max(leastShare, 1-c.Price.Error) - oneOff/savingDuration.Hours()
}

// cost is an upper bound on what a new node costs an hour. It includes the node's boot time, and its
// share of the spare nodes that a targetUtilization requires.
func (payback) cost(p *Pool, savingDuration time.Duration) float64 {
	// No node counts as costing nothing, so that a move that adds fewer nodes wins even at a price of zero.
	const leastPrice = 1e-4
	return max(leastPrice, p.Price.Hourly) * (1 + max(p.Price.Error, priceDrift)) * (1 + p.BootTime.Hours()/savingDuration.Hours()) / cmp.Or(p.TargetUtilization, 1)
}
