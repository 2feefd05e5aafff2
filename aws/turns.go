package aws

import (
	"maps"
	"sync"
	"time"
)

const (
	// turnSpacing leaves room, in one call a minute, for listings and for sweeps of aliases.
	turnSpacing = 5 * time.Minute
	// longestWait beats turnSpacing where there are very many groups.
	longestWait = 6 * time.Hour
)

// turns paces the lookups that cost a call for each group, oldest first. The
// zero value is ready.
type turns struct {
	mu   sync.Mutex
	due  map[string]time.Time
	last time.Time
}

// next returns when a group that has just been looked up is due again.
func (t *turns) next(group string) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(t.due, func(_ string, due time.Time) bool { return !due.After(now) })
	if due, waiting := t.due[group]; waiting {
		return due
	}
	if t.due == nil {
		t.due = map[string]time.Time{}
	}
	t.last = now.Add(min(max(0, t.last.Sub(now))+turnSpacing, longestWait))
	t.due[group] = t.last
	return t.last
}
