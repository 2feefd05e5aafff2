package provider

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/provider/pool"
)

const (
	// A Refresh after this long without a call is taken for a new leader's first. The
	// lead takes two of the autoscaler's 15-second leases to go away and come back.
	newLeaderAfter = 30 * time.Second
	// newLeaderPatience bounds its read: stale pools are better than none.
	newLeaderPatience = 20 * time.Second
)

// loop is what holds for one of the autoscaler's loops. It asks about a node in
// several steps, and caches only some of the answers.
type loop struct {
	began time.Time
	// starting holds, by provider ID, the orders and instances whose Node is shown as
	// of no pool, each with the placeholder to list in its stead if it is known to have one.
	starting map[string]string
	// ordered counts, by pool ID, the members of starting.
	ordered map[string]int
	// lost holds, by pool ID, the instances that are left out of its target.
	lost map[string]map[string]bool
	// booting reports that the autoscaler may take some young node for unready.
	booting bool

	step atomic.Int32
	// counted caches leftOut, by *pool.Pool.
	counted sync.Map
}

// The steps of a loop, as far as its calls tell them apart. It reads every pool's
// target, then counts ready nodes, asking for options with each, and reads targets
// again before it scales either way (ClusterStateRegistry.UpdateNodes).
const (
	stepBegun = iota
	stepReadingTargets
	stepCountingNodes
	stepScaling
)

func (l *loop) askedTarget() {
	if !l.step.CompareAndSwap(stepBegun, stepReadingTargets) {
		l.step.CompareAndSwap(stepCountingNodes, stepScaling)
	}
}

// askedOptions reports whether the loop may still be counting nodes.
func (l *loop) askedOptions() bool {
	l.step.CompareAndSwap(stepReadingTargets, stepCountingNodes)
	return l.step.Load() != stepScaling
}

// hides reports whether the node is a real one that is starting. The autoscaler
// names those that it makes up for unregistered instances by their provider ID.
func (l *loop) hides(node *externalgrpc.ExternalGrpcNode) bool {
	_, starting := l.starting[node.GetProviderID()]
	return starting && node.GetName() != node.GetProviderID()
}

// leftOut counts the lost instances that the pool's target still includes.
func (l *loop) leftOut(p *pool.Pool) int {
	lost := l.lost[p.ID]
	if len(lost) == 0 {
		return 0
	}
	if count, known := l.counted.Load(p); known {
		return count.(int)
	}
	count := 0
	for _, instance := range p.Instances {
		if lost[instance.ID] && instance.State.Live() {
			count++
		}
	}
	l.counted.Store(p, count)
	return count
}

// LastRefresh is when an autoscaler last began a loop, or zero. Only the
// leading autoscaler runs loops.
func (s *Server) LastRefresh() time.Time { return s.loop.Load().began }

// Refresh begins a loop. The poller keeps the pools current, but a standby has not
// heard of its leader's last orders, so its first loop waits for a read. It never
// fails, as that would stop the autoscaler for every pool.
func (s *Server) Refresh(ctx context.Context, _ *externalgrpc.RefreshRequest) (*externalgrpc.RefreshResponse, error) {
	if last := s.LastRefresh(); last.IsZero() || min(time.Since(last), time.Since(time.Unix(0, s.lastAnswer.Load()))) >= newLeaderAfter {
		s.readAfresh(ctx)
	}
	l := &loop{began: time.Now()}
	if s.lifecycle != nil {
		s.sortNodes(l, s.lifecycle.Observe(l.began))
	}
	s.loop.Store(l)
	s.pins.clear()
	s.metrics.lastRefresh.Set(float64(l.began.Unix()))
	if s.guard != nil {
		s.guard.StartLoop()
	}
	return &externalgrpc.RefreshResponse{}, nil
}

func (s *Server) readAfresh(ctx context.Context) {
	patience := newLeaderPatience
	if deadline, bounded := ctx.Deadline(); bounded {
		patience = min(patience, time.Until(deadline)*2/3)
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := s.pools.Refresh(ctx); err != nil {
		s.log.Warn("cannot read the pools afresh; going on with their last known state", "error", err)
	}
}
