package provider

import (
	"time"

	"github.com/nodeweir/nodeweir/provider/pool"
)

// launchErrorDelay is how long the cloud may retry a failed launch if no other pool can take the pods.
const launchErrorDelay = time.Minute

// reportsLaunchErrors decides whether the autoscaler is told of a pool's failed
// launches. It responds by deleting those instances and backing off the pool for minutes
// (cluster-autoscaler, core/static_autoscaler.go, deleteCreatedNodesWithErrors), which
// helps only if another pool can take the pods.
//
// It also does not count a failed instance towards the target size. So orders that
// cannot be cancelled are shown as placeholders with no error. Otherwise the autoscaler
// would try to correct the pool's size at the start of every loop and do nothing else
// (same file, fixNodeGroupSize).
func (s *Server) reportsLaunchErrors(p *pool.Pool, now time.Time) bool {
	if p.FailingSince.IsZero() || p.Uncancellable {
		return false
	}
	return now.Sub(p.FailingSince) >= launchErrorDelay || s.hasAlternative(p.ID)
}
