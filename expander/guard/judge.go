package guard

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// judge reaches one verdict from one view, at one time.
type judge struct {
	view      *scheduling.Snapshot
	now       time.Time
	maxHold   time.Duration
	clocks    *clocks
	pools     *pool.Snapshot
	nodes     *lifecycle.Snapshot
	templates Templates
	credits   credits
	arrivals  []*arrivals

	// asked matches the request's pods. queue has every pod that wants room, in
	// the order in which room is handed out.
	asked []*claimant
	queue []*claimant
}

func (j *judge) decide(request Request, unbound claimSet) verdict {
	j.enlist(request.Pods)
	for _, c := range j.queue {
		j.checkClaims(c, unbound)
	}
	j.seatOnExisting()
	j.seatOnArrivals()

	offers := make([]*offer, len(request.Options))
	for i, option := range request.Options {
		if j.view.Expired() {
			return verdict{}
		}
		offers[i] = j.newOffer(option)
		j.awaitProbe(offers[i])
	}
	v := verdict{rulings: j.weigh(offers), holds: make([]hold, len(j.asked))}
	for i, c := range j.asked {
		v.holds[i] = cmp.Or(c.hold, c.ruledOut)
		if ranOut := c.watch.record(c.hold, j.now); ranOut != "" {
			v.expired = append(v.expired, ranOut)
		}
	}
	return v
}

// checkClaims holds a pod whose volume is on its way, and keeps one from being
// held if the filters cannot vouch for its volumes.
func (j *judge) checkClaims(c *claimant, unbound claimSet) {
	key, doubtful := clockKey{reason: VolumePending}, false
	for _, name := range cluster.ClaimNames(c.Pod.Pod) {
		state := j.view.Claim(c.Namespace, name)
		confirmed := c.watch == nil || unbound.Has(types.NamespacedName{Namespace: c.Namespace, Name: name})
		if awaitsVolume(state) && confirmed && j.mayHold(c, key, j.maxHold) {
			c.hold = hold{reason: VolumePending, subject: name, until: c.watch.run(key, j.maxHold, j.now)}
			return
		}
		doubtful = doubtful || state != scheduling.ClaimBound && state != scheduling.ClaimWaitsForConsumer
	}
	c.insists = c.insists || doubtful && c.watch != nil
}

func (j *judge) mayHold(c *claimant, key clockKey, bound time.Duration) bool {
	return !c.insists && !c.watch.ranOut(key, bound, j.now)
}

// readyNodes are those that take pods and are staying.
func (j *judge) readyNodes() *scheduling.NodeSet {
	ending := j.pools.Deleting()
	shelf := scheduling.NewNodeSet()
	for node := range j.view.Nodes() {
		if node.Usable() && !ending[node.Spec.ProviderID] {
			shelf.Add(node)
		}
	}
	return shelf
}

func (j *judge) seatOnExisting() {
	shelf := j.readyNodes()
	// The scheduler has already set room aside on a node that a volume is being made for.
	for _, c := range j.queue {
		if c.hold.reason == VolumePending {
			j.view.Schedule(c.Pod, shelf)
		}
	}
	key := clockKey{reason: FitsExistingNode}
	for _, c := range j.queue {
		if c.hold.reason == VolumePending {
			continue
		}
		if c.watch.ranOut(key, j.maxHold, j.now) {
			c.stuck = j.view.FindNode(c.Pod, shelf) != nil
			continue
		}
		node := j.view.Schedule(c.Pod, shelf)
		if c.seated = node != nil; c.seated && !c.insists {
			c.hold = hold{reason: FitsExistingNode, subject: node.Name, instance: node.Spec.ProviderID, until: c.watch.run(key, j.maxHold, j.now)}
		}
	}
}

func (j *judge) seatOnArrivals() {
	standing := slices.DeleteFunc(slices.Clone(j.queue), func(c *claimant) bool { return c.seated || c.hold.reason != "" })
	if !slices.ContainsFunc(standing, (*claimant).needy) {
		return
	}
	tiers := j.expectArrivals()
	for _, c := range standing {
		for _, t := range tiers {
			// A pod that the scheduler refuses on ready nodes will fare no better on young ones.
			if c.stuck && t.reason == FitsWarmingNode || c.watch.ranOut(t.clockKey(), t.warmUp, j.now) {
				continue
			}
			if node := j.view.Schedule(c.Pod, t.shelf); node != nil {
				if !c.insists {
					c.hold = t.holdOn(node, c.watch.run(t.clockKey(), t.warmUp, j.now))
				}
				break
			}
		}
	}
}
