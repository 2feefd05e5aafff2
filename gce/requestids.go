package gce

import (
	"sync"
	"time"

	"github.com/google/uuid"
)

// requestIDs keeps the ID of each group's last request until its operation is seen to
// finish, so that a caller who repeats the change repeats the request. The zero value is
// ready.
type requestIDs struct {
	mu         sync.Mutex
	unfinished map[ref]unfinishedRequest
}

type unfinishedRequest struct {
	id, change string
	until      time.Time
}

func (r *requestIDs) idFor(group ref, change mutation) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if last := r.unfinished[group]; last.change == change.key && time.Now().Before(last.until) {
		return last.id
	}
	if r.unfinished == nil {
		r.unfinished = map[ref]unfinishedRequest{}
	}
	r.unfinished[group] = unfinishedRequest{uuid.NewString(), change.key, time.Now().Add(reuseFor)}
	return r.unfinished[group].id
}

func (r *requestIDs) finish(group ref) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.unfinished, group)
}
