package provider

import (
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
)

// inherited follows the pools whose orders were placed by an earlier autoscaler.
//
// From 1.36 the autoscaler counts a pool's orders as upcoming only while it has a
// request of its own open there (GetUpcomingNodes), so after a restart it asks for
// them again. Its first increase is therefore taken to mean those orders. That opens
// a request, and whatever more it needs it asks for in its next loop.
type inherited struct {
	mu sync.Mutex
	// increased is nil until an autoscaler has been seen to start.
	increased sets.Set[string]
}

func (i *inherited) autoscalerStarted() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.increased = sets.New[string]()
}

// firstIncrease notes an increase, and reports whether it is this autoscaler's first of the pool.
func (i *inherited) firstIncrease(poolID string) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.increased == nil || i.increased.Has(poolID) {
		return false
	}
	i.increased.Insert(poolID)
	return true
}
