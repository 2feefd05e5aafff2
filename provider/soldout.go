package provider

import (
	"errors"
	"time"

	"github.com/nodeweir/nodeweir/provider/pool"
)

// soldOutPause is how long a pool is shown as full after a direct launch fell short.
//
// An error would have the autoscaler wait for its scan interval before it tries another
// pool, and then avoid this one for five minutes. After a success it loops again at once
// (cluster-autoscaler, loop/trigger.go, Wait), and skips a pool that is at its maximum.
const soldOutPause = 15 * time.Second

func pausedAsSoldOut(p *pool.Pool) bool { return time.Since(p.SoldOutAt) < soldOutPause }

// reportsSoldOutAsSuccess reports whether an increase that found no capacity is answered with success.
// That ends after launchErrorDelay, since each success also postpones scale-down.
func (s *Server) reportsSoldOutAsSuccess(id string, err error) bool {
	p, found := s.pools.Snapshot().Get(id)
	return found && errors.Is(err, pool.ErrSoldOut) && p.SoldOutAt.Sub(p.SoldOutSince) < launchErrorDelay
}
