package pool

import "github.com/nodeweir/nodeweir/provider/cloud"

// Pricer returns the cloud of a pool, or nil if that cannot look up prices.
func (s *Store) Pricer(id string) (pricer cloud.Pricer) {
	s.locked(func() {
		if e, known := s.entries[id]; known {
			pricer = e.polledCloud.Load().pricer
		}
	})
	return pricer
}

// SetPrices replaces the list prices of all pools.
func (s *Store) SetPrices(prices cloud.PriceList) {
	s.lockedAndPublish(func() {
		s.prices = prices
		for _, e := range s.entries {
			e.needsPublish = true
		}
	})
}
