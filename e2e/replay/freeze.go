package replay

import (
	"math/rand/v2"
	"time"
)

// leadUp is how much of a day is played before its load freezes.
const leadUp = 6 * hour

// freezeTime is in the seed's afternoon or evening, when the load has passed its peak.
func freezeTime(seed int64) time.Duration {
	return generator{rand.New(rand.NewPCG(uint64(seed), 1))}.hours(16, 22)
}

// frozenAt is the last leadUp of the day before a time, moved to start at midnight. After
// that no service scales, and no job starts or ends.
func (d day) frozenAt(end time.Duration) day {
	const endless = 100 * dayLength
	var frozen day
	start := end - leadUp
	for _, s := range d.services {
		scalings := []scaling{{0, s.replicasAt(start)}}
		for _, change := range s.scalings {
			if start < change.at && change.at <= end {
				scalings = append(scalings, scaling{change.at - start, change.replicas})
			}
		}
		s.scalings = scalings
		frozen.services = append(frozen.services, s)
	}
	for _, j := range d.jobs {
		finish := j.at + j.runTime
		if j.at > end || finish <= start {
			continue
		}
		j.at = max(0, j.at-start)
		if j.runTime = finish - start - j.at; finish > end {
			j.runTime = endless
		}
		frozen.jobs = append(frozen.jobs, j)
	}
	return frozen
}
