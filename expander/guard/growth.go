package guard

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// If load rises in steps and each new node is just large enough, every step waits for a boot, and
// the cluster ends up with many small nodes. So the guard assumes that recent growth will continue,
// and plans larger nodes, but no more of them. A cluster that is not growing gets the cheapest.
const (
	// growthWindow is a few boot times.
	growthWindow = 5 * time.Minute
	// maxGrowthFraction of the pools' cost bounds what one order loses if the load stops rising.
	maxGrowthFraction = 0.1
)

// growthBudget is how much the hourly price of the pods' pools has lately risen, within
// maxGrowthFraction. Only growth from before the pods were created counts, or the first nodes that
// are ordered for them would justify larger ones for the rest.
func (e *evaluator) growthBudget(candidates []*candidatePool, pods []*pendingPod) float64 {
	if e.instancesGained == nil {
		return 0
	}
	needingNodes := slices.DeleteFunc(slices.Clone(pods), func(p *pendingPod) bool { return !p.needsNode() || p.ignoredByAutoscaler })
	until := e.now
	for _, p := range needingNodes {
		until = earliest(until, p.CreationTimestamp.Add(-youngPodAge))
	}
	var totalPrice, priceRise float64
	for _, c := range candidates {
		gained := e.instancesGained(c.PoolID, e.now.Add(-growthWindow), until)
		if (gained != 0 || c.target() > 0) && slices.ContainsFunc(needingNodes, func(p *pendingPod) bool { return e.checkEmptyNode(p, c, c.nextNode) == nil }) {
			totalPrice, priceRise = totalPrice+float64(c.target())*c.price.Hourly, priceRise+float64(gained)*c.price.Hourly
		}
	}
	return min(priceRise, totalPrice*maxGrowthFraction)
}

// sizeHistory remembers each pool's number of instances for growthWindow. Counting new
// instances would not do, since a replacement is no growth. It is safe for concurrent use.
type sizeHistory struct {
	mu     sync.Mutex
	byPool map[string][]poolSize
}

type poolSize struct {
	since     time.Time
	instances int
}

func (h *sizeHistory) update(pools *pool.Snapshot, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	next := make(map[string][]poolSize, len(h.byPool))
	for _, p := range pools.Pools() {
		sizes, current := h.byPool[p.ID], poolSize{now, cloud.Group{Instances: p.Instances}.Live()}
		if len(sizes) == 0 || sizes[len(sizes)-1].instances != current.instances {
			sizes = append(sizes, current)
		}
		next[p.ID] = sizes[indexAt(sizes, now.Add(-growthWindow)):]
	}
	h.byPool = next
}

// gained is the change in a pool's instances between two times, and negative if it shrank.
func (h *sizeHistory) gained(poolID string, from, until time.Time) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return sizeChange(h.byPool[poolID], from, until)
}

// recentGains has each pool whose size has changed in the last growthWindow.
func (h *sizeHistory) recentGains(now time.Time) map[string]int {
	h.mu.Lock()
	defer h.mu.Unlock()
	gains := map[string]int{}
	for id, sizes := range h.byPool {
		gains[id] = sizeChange(sizes, now.Add(-growthWindow), now.Add(-youngPodAge))
	}
	maps.DeleteFunc(gains, func(_ string, gained int) bool { return gained == 0 })
	return gains
}

func sizeChange(sizes []poolSize, from, until time.Time) int {
	if len(sizes) == 0 || until.Before(from) {
		return 0
	}
	return sizes[indexAt(sizes, until)].instances - sizes[indexAt(sizes, from)].instances
}

// indexAt finds the size at a time. The first size also stands for the time before it was seen.
func indexAt(sizes []poolSize, at time.Time) int {
	later, _ := slices.BinarySearchFunc(sizes, at, func(s poolSize, at time.Time) int { return s.since.Compare(at) })
	return max(0, later-1)
}
