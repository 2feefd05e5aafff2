package status

import (
	"cmp"
	"slices"
	"time"
)

// SavingCause is how nodeweir has saved something.
type SavingCause string

// The causes. They appear in JSON and as a label, so they never change.
const (
	// ScaleUpAvoided is a scale-up that was vetoed, or never asked for because nodeweir showed a starting node as upcoming.
	ScaleUpAvoided SavingCause = "veto"
	ScaleUpTrimmed SavingCause = "trim"
	Consolidating  SavingCause = "consolidation"
	// Observed is not a saving. It is what the autoscaler bought in vain while the guard only observed.
	Observed SavingCause = "observed"
)

// Saved is a low estimate of what the autoscaler alone would have spent in addition.
type Saved struct {
	Since time.Time `json:"since"`
	// Entries are sorted by pool and cause.
	Entries []Saving `json:"entries"`
}

// Saving is the total of one cause in one pool.
type Saving struct {
	// Pool is its ID.
	Pool      string      `json:"pool"`
	Cause     SavingCause `json:"cause"`
	NodeHours float64     `json:"nodeHours"`
	// Dollars are US dollars. Estimated is set if any of the prices behind them is.
	Dollars   float64 `json:"dollars"`
	Estimated bool    `json:"estimated,omitempty"`
}

// Plus adds the other's entries, each multiplied by the factor. It changes neither.
func (s Saved) Plus(factor float64, other Saved) Saved {
	if s.Since.IsZero() || !other.Since.IsZero() && other.Since.Before(s.Since) {
		s.Since = other.Since
	}
	s.Entries = append([]Saving{}, s.Entries...)
	for _, more := range other.Entries {
		i, found := slices.BinarySearchFunc(s.Entries, more, func(a, b Saving) int {
			return cmp.Or(cmp.Compare(a.Pool, b.Pool), cmp.Compare(a.Cause, b.Cause))
		})
		if !found {
			s.Entries = slices.Insert(s.Entries, i, Saving{Pool: more.Pool, Cause: more.Cause})
		}
		e := &s.Entries[i]
		e.NodeHours, e.Dollars, e.Estimated = e.NodeHours+factor*more.NodeHours, e.Dollars+factor*more.Dollars, e.Estimated || more.Estimated
	}
	return s
}
