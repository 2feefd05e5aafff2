package aws

import (
	"maps"
	"sync"
	"time"
)

const (
	// refreshSpacing keeps an idle nodeweir under one API call a minute, counting its
	// listings of groups and of aliases.
	refreshSpacing = 5 * time.Minute
	// maxRefreshWait overrides refreshSpacing where there are very many groups.
	maxRefreshWait = 6 * time.Hour
)

// refreshSchedule spreads out the lookups that cost one call for each group, such as that of
// an EKS node group. Groups are refreshed one at a time, oldest first. The zero value is
// ready.
type refreshSchedule struct {
	mu   sync.Mutex
	due  map[string]time.Time
	last time.Time
}

// next returns when a group that has just been looked up is due again.
func (s *refreshSchedule) next(group string) time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(s.due, func(_ string, due time.Time) bool { return !due.After(now) })
	if due, waiting := s.due[group]; waiting {
		return due
	}
	if s.due == nil {
		s.due = map[string]time.Time{}
	}
	s.last = now.Add(min(max(0, s.last.Sub(now))+refreshSpacing, maxRefreshWait))
	s.due[group] = s.last
	return s.last
}
