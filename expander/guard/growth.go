package guard

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// When load rises in steps, a node that is just large enough leaves each step to wait for a
// boot, and the cluster with many small nodes. So recent growth is taken to continue, and
// buys larger nodes. It buys no more nodes, and a quiet cluster gets the cheapest.
const (
	// growthWindow is a few boot times.
	growthWindow = 5 * time.Minute
	// maxGrowthShare of the pools' cost bounds what one order loses if the load stops rising.
	maxGrowthShare = 0.1
)

// growthBudget is how much the hourly price of the pods' pools has lately risen, within
// maxGrowthShare. It ends before the pods came, so the steps of one plan are no evidence
// for each other.
func (e *evaluator) growthBudget(candidates []*candidatePool, pods []*pendingPod) float64 {
	if e.instancesGained == nil {
		return 0
	}
	needing := slices.DeleteFunc(slices.Clone(pods), func(p *pendingPod) bool { return !p.needsNode() || p.ignored })
	until := e.now
	for _, p := range needing {
		until = earliest(until, p.CreationTimestamp.Add(-burstAge))
	}
	var total, rise float64
	for _, c := range candidates {
		gained := e.instancesGained(c.Pool, e.now.Add(-growthWindow), until)
		if (gained != 0 || c.target() > 0) && slices.ContainsFunc(needing, func(p *pendingPod) bool { return e.checkEmpty(p, c, c.node) == nil }) {
			total, rise = total+float64(c.target())*c.price.Hourly, rise+float64(gained)*c.price.Hourly
		}
	}
	return min(rise, total*maxGrowthShare)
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
	return change(h.byPool[poolID], from, until)
}

// recentGains has each pool whose size has changed in the last growthWindow.
func (h *sizeHistory) recentGains(now time.Time) map[string]int {
	h.mu.Lock()
	defer h.mu.Unlock()
	gains := map[string]int{}
	for id, sizes := range h.byPool {
		gains[id] = change(sizes, now.Add(-growthWindow), now.Add(-burstAge))
	}
	maps.DeleteFunc(gains, func(_ string, gained int) bool { return gained == 0 })
	return gains
}

func change(sizes []poolSize, from, until time.Time) int {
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
