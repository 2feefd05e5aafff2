package pool

import (
	"cmp"
	"slices"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// Snapshot is every pool at one moment. It is immutable, and so are the slices
// and pools that it returns. A Pool's pointer changes only when the pool does.
type Snapshot struct {
	all, managed     []*Pool
	byID             map[string]*Pool
	poolIDByInstance map[string]string
	faults, warnings condition.List
}

// NewSnapshot indexes the pools.
func NewSnapshot(pools ...*Pool) *Snapshot { return (&Snapshot{}).with(pools) }

// Pools are the managed pools, which are all but the refused ones, sorted by ID.
func (s *Snapshot) Pools() []*Pool { return s.managed }

// All are the pools, refused ones too, sorted by ID.
func (s *Snapshot) All() []*Pool { return s.all }

// Get finds one of Pools by ID.
func (s *Snapshot) Get(id string) (*Pool, bool) {
	p, found := s.byID[id]
	return p, found
}

// ForInstance finds the one of Pools that has an instance or a placeholder.
// The autoscaler caches placeholders, so those that no longer exist are found too.
// An instance on standby, stopped or suspended is outside the target, and so in no pool.
func (s *Snapshot) ForInstance(providerID string) (*Pool, bool) {
	id, found := s.poolIDByInstance[providerID]
	if !found {
		id, found = placeholderPool(providerID)
	}
	if !found {
		return nil, false
	}
	return s.Get(id)
}

// Deleting returns the provider IDs of the instances of Pools that are being deleted.
func (s *Snapshot) Deleting() map[string]bool {
	deleting := map[string]bool{}
	for _, p := range s.managed {
		for _, instance := range p.Instances {
			if instance.State == cloud.Deleting {
				deleting[instance.ID] = true
			}
		}
	}
	return deleting
}

// Faults are the failures of discovery, which belong to no one pool.
func (s *Snapshot) Faults() condition.List { return s.faults }

// Warnings concern the selection as a whole, such as a rule that matches no pool.
func (s *Snapshot) Warnings() condition.List { return s.warnings }

// with returns the successor of s. Most changes move no instance in or out of a
// pool, so the index of instances, by far the largest part, is usually shared.
func (s *Snapshot) with(pools []*Pool) *Snapshot {
	next := &Snapshot{all: slices.Clone(pools), byID: make(map[string]*Pool, len(pools)), poolIDByInstance: s.poolIDByInstance}
	slices.SortFunc(next.all, func(a, b *Pool) int { return cmp.Compare(a.ID, b.ID) })
	for _, p := range next.all {
		if p.Refusal.IsZero() {
			next.managed = append(next.managed, p)
			next.byID[p.ID] = p
		}
	}
	if !slices.EqualFunc(s.managed, next.managed, sameInstances) {
		next.poolIDByInstance = make(map[string]string, len(s.poolIDByInstance))
		for _, p := range next.managed {
			for _, instance := range p.Instances {
				if instance.State != cloud.Standby {
					next.poolIDByInstance[instance.ID] = p.ID
				}
			}
		}
	}
	return next
}

func sameInstances(a, b *Pool) bool {
	return a == b || a.ID == b.ID && slices.EqualFunc(a.Instances, b.Instances, func(x, y cloud.Instance) bool {
		return x.ID == y.ID && (x.State == cloud.Standby) == (y.State == cloud.Standby)
	})
}
