package provider

import (
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
)

// firstIncreases tracks which pools the autoscaler has increased since it started.
//
// From 1.36 the autoscaler counts a pool's ordered nodes as upcoming only while it has a
// scale-up request of its own open there (cluster-autoscaler,
// clusterstate/clusterstate.go, GetUpcomingNodes). After a restart it therefore asks for
// them again, so its first increase of a pool is reduced by the nodes that are already
// upcoming. That increase opens a request, and the autoscaler asks for any more that it
// needs in its next loop.
type firstIncreases struct {
	mu sync.Mutex
	// increased is nil until an autoscaler has been seen to start.
	increased sets.Set[string]
}

func (i *firstIncreases) autoscalerStarted() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.increased = sets.New[string]()
}

// record notes an increase, and reports whether it is this autoscaler's first one for the pool.
func (i *firstIncreases) record(poolID string) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.increased == nil || i.increased.Has(poolID) {
		return false
	}
	i.increased.Insert(poolID)
	return true
}
