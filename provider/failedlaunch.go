package provider

import (
	"errors"
	"time"

	"github.com/nodeweir/nodeweir/provider/pool"
)

// failedLaunchPause is how long a pool is shown as full after a direct launch fell short.
//
// An error would have the autoscaler wait for its scan interval before it tries another
// pool, and then avoid this one for five minutes. After a success it loops again at once
// (cluster-autoscaler, loop/trigger.go, Wait), and skips a pool that is at its maximum.
const failedLaunchPause = 15 * time.Second

func pausedAfterFailedLaunch(p *pool.Pool) bool {
	return time.Since(p.DirectLaunchFailedAt) < failedLaunchPause
}

// reportsFailedLaunchAsSuccess reports whether an increase whose direct launches failed is answered with success.
// That ends after launchErrorDelay, since each success also postpones scale-down.
func (s *Server) reportsFailedLaunchAsSuccess(id string, err error) bool {
	p, found := s.pools.Snapshot().Get(id)
	return found && errors.Is(err, pool.ErrDirectLaunchFailed) && p.DirectLaunchFailedAt.Sub(p.DirectLaunchFailingSince) < launchErrorDelay
}
