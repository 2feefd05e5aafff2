package aws

import (
	"context"
	"maps"
	"sync"
	"time"
)

// Hold is the scale-in protection that nodeweir has put on one group's instances.
// AWS does not say who set a protection, so this is the only record of it.
type Hold struct {
	Region      string    `json:"region"`
	Group       string    `json:"group"`
	InstanceIDs []string  `json:"instanceIDs"`
	Until       time.Time `json:"until"`
}

// Holds are keyed by "aws/ACCOUNT/REGION/GROUP".
type Holds map[string]Hold

// HoldStore keeps Holds. It may be shared by Clouds and by replicas.
type HoldStore interface {
	Load(ctx context.Context) (Holds, error)
	// Update applies a change atomically. It may call change more than once.
	Update(ctx context.Context, change func(Holds)) error
}

// KeepHoldsIn has the Cloud record its scale-in protection in a store, and lift
// what others have left there. Call it before any other method.
func (c *Cloud) KeepHoldsIn(store HoldStore) {
	c.protection.stores = append([]HoldStore{store}, c.protection.stores...)
}

// memoryHolds is the HoldStore of last resort.
type memoryHolds struct {
	mu    sync.Mutex
	holds Holds
}

func (m *memoryHolds) Load(context.Context) (Holds, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.holds), nil
}

func (m *memoryHolds) Update(_ context.Context, change func(Holds)) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(m.holds)
	return nil
}
