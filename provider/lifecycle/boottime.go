package lifecycle

import (
	"cmp"
	"slices"
	"time"
)

// BootTimes has the median time from an order to a started node, to the second, by pool ID. A
// pool that has no such node gets the median of all pools, which is zero if none was seen to start.
func (s *Snapshot) BootTimes() map[string]time.Duration {
	medians := make(map[string]time.Duration, len(s.members))
	var all []time.Duration
	for id, members := range s.members {
		var times []time.Duration
		for _, m := range members {
			if m.SeenRegistering && !m.BrokeWhileStarting && !m.OrderedAt.IsZero() && m.StartedAt.After(m.OrderedAt) {
				times = append(times, m.StartedAt.Sub(m.OrderedAt).Round(time.Second))
			}
		}
		medians[id], all = median(times), append(all, times...)
	}
	overall := median(all)
	for id, own := range medians {
		medians[id] = cmp.Or(own, overall)
	}
	return medians
}

func median(times []time.Duration) time.Duration {
	if slices.Sort(times); len(times) == 0 {
		return 0
	}
	return times[len(times)/2]
}
