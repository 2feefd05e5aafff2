package provider

import (
	"time"

	"github.com/nodeweir/nodeweir/provider/pool"
)

// launchPatience is how long the cloud may retry where no other pool can serve.
const launchPatience = time.Minute

// reportsFailures decides whether the autoscaler hears of a pool's failed
// launches. It answers by cancelling them and avoiding the pool for minutes,
// which helps only if it has somewhere else to go.
//
// Nor does it count a failed instance towards the target. So a gap that cannot
// be cancelled must pass for plain placeholders, or it would try to correct the
// pool's size at the start of every loop, and do nothing else.
func (s *Server) reportsFailures(p *pool.Pool, now time.Time) bool {
	if p.FailingSince.IsZero() || p.Uncancellable {
		return false
	}
	return now.Sub(p.FailingSince) >= launchPatience || s.hasAlternative(p.ID)
}
