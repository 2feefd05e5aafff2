package guard

import (
	"math"
	"time"

	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// increaseShowsWithin is how long an increase that went to another provider may take to be read.
const increaseShowsWithin = 2 * time.Minute

// countAvoided counts nodes that were not needed. They would have come from one of the pools,
// but it may not be known which.
func (r *reporter) countAvoided(cause status.SavingCause, nodes int, pools ...string) {
	if nodes <= 0 {
		return
	}
	mode := config.Enforce
	if cause == status.Observed {
		mode = config.Observe
	}
	r.metrics.avoided.WithLabelValues(string(mode)).Add(float64(nodes))
	if r.onAvoided != nil {
		r.onAvoided(cause, nodes, pools...)
	}
}

// unneededNodes is how many of the option's nodes are unneeded because pods are held. It is the nodes
// that were trimmed, but at most one for each held pod: the others may have been trimmed because
// the plan puts their pods in another pool, which saves no node.
//
// A passed-over pool can lose all its nodes that way. So its surplus is also limited by proportion:
// if a third of its pods are held, to a third of its nodes.
func (r optionResult) unneededNodes(heldPods int) int {
	if r.passedOver {
		heldPods = min(heldPods, r.RequestedNodes*heldPods/max(1, len(r.Pods)))
	}
	return min(r.RequestedNodes-r.neededNodes, heldPods)
}

// countAvoidedByVerdict counts the nodes that an enforced verdict has avoided. Which option the autoscaler
// will pick is not known, so it takes the smallest surplus of those that were not passed over.
//
// The autoscaler asks about a held pod again in every loop, and each pod must count once. So if
// only half of the held pods are new, only half of that surplus is counted.
func (r *reporter) countAvoidedByVerdict(v verdict, held []*reportedPod, expanderOnly bool) {
	cause := status.ScaleUpTrimmed
	if v.outcome() == veto {
		cause = status.ScaleUpAvoided
	}
	avoided, pools := len(held), []string(nil)
	for _, result := range v.results {
		if !result.passedOver {
			avoided, pools = min(avoided, result.unneededNodes(len(held))), append(pools, result.PoolID)
		}
	}
	if avoided <= 0 || len(pools) == 0 || expanderOnly && cause != status.ScaleUpAvoided {
		return
	}
	uncounted := 0
	for _, entry := range held {
		if !entry.countedAsAvoided {
			entry.countedAsAvoided = true
			uncounted++
		}
	}
	r.countAvoided(cause, int(math.Round(float64(avoided*uncounted)/float64(len(held)))), pools...)
}

// observedScaleUp follows what the autoscaler buys after a verdict that was only observed. Nothing
// stops it from buying for the same pods again, and its own limits may stop it from buying at all.
type observedScaleUp struct {
	at       time.Time
	results  []optionResult
	heldPods int
	// targets has the last seen target of each option's pool, by pool ID.
	targets map[string]int
	added   int
}

func newObservedScaleUp(v verdict, heldPods int, before *pool.Snapshot) *observedScaleUp {
	scaleUp := &observedScaleUp{at: time.Now(), results: v.results, heldPods: heldPods, targets: map[string]int{}}
	for _, result := range v.results {
		if current, managed := before.Get(result.PoolID); managed {
			scaleUp.targets[result.PoolID] = current.Target
		}
	}
	return scaleUp
}

// endObservedScaleUp is called with each new request, whose own verdict accounts for what is bought next.
func (r *reporter) endObservedScaleUp(pools *pool.Snapshot) {
	r.countExcessNodes(pools)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.observed = nil
}

// countExcessNodes counts the nodes that the autoscaler has added since the last observed verdict,
// beyond those that the verdict found to be needed.
func (r *reporter) countExcessNodes(pools *pool.Snapshot) {
	r.mu.Lock()
	defer r.mu.Unlock()
	scaleUp := r.observed
	if scaleUp == nil || time.Since(scaleUp.at) > increaseShowsWithin {
		r.observed = nil
		return
	}
	for _, result := range scaleUp.results {
		current, managed := pools.Get(result.PoolID)
		lastTarget, seen := scaleUp.targets[result.PoolID]
		if !managed || !seen || current.Target <= lastTarget {
			continue
		}
		// Balancing spreads one option's nodes over several pools.
		addedBefore := scaleUp.added
		scaleUp.targets[result.PoolID], scaleUp.added = current.Target, scaleUp.added+current.Target-lastTarget
		needed := result.RequestedNodes - result.unneededNodes(scaleUp.heldPods)
		r.countAvoided(status.Observed, min(scaleUp.added, result.RequestedNodes)-max(addedBefore, needed), result.PoolID)
	}
}
