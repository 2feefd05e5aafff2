package provider

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/provider/pool"
)

const (
	// A Refresh after this long without any call is assumed to be the first of a new
	// leader. It takes two of the autoscaler's 15-second leases for leadership to move
	// away and back.
	newLeaderAfter = 30 * time.Second
	// newLeaderReadTimeout limits the cloud read before that loop, since stale pools are better than none.
	newLeaderReadTimeout = 20 * time.Second
)

// loop holds the answers that must stay the same during one of the autoscaler's loops.
// The autoscaler asks about a node several times in a loop, and does not cache an empty
// reply (cluster-autoscaler, cloudprovider/externalgrpc/externalgrpc_cloud_provider.go,
// NodeGroupForNode).
type loop struct {
	began time.Time
	// pools are those that the nodes were classified from.
	pools *pool.Snapshot
	// upcoming holds the provider IDs of the instances that showAsUpcoming accepts in this loop. Their Nodes
	// are reported as having no pool. The value is the placeholder ID to list instead of
	// the instance, or empty if the instance has no Node yet.
	upcoming map[string]string
	// upcomingCount counts the entries of upcoming, by pool ID.
	upcomingCount map[string]int
	// hiddenFromTarget holds, by pool ID, the instances that are left out of the target size that is reported.
	hiddenFromTarget map[string]map[string]bool
	// lostNodes holds the instances that the cloud still lists, although their Nodes have gone.
	lostNodes sets.Set[string]
	// mayHaveUnreadyNewNodes reports that the autoscaler may consider some new node unready.
	mayHaveUnreadyNewNodes bool

	step atomic.Int32
	// hiddenFromTargetCounts caches hiddenFromTargetCount, by *pool.Pool.
	hiddenFromTargetCounts sync.Map
}

// These are the steps of a loop that can be told apart by their calls. The autoscaler
// reads every pool's target size, then counts ready nodes and calls NodeGroupGetOptions for each
// (cluster-autoscaler, clusterstate/clusterstate.go, UpdateNodes). It reads target sizes
// again before it scales up or down.
const (
	stepBegun = iota
	stepReadingTargets
	stepCountingNodes
	stepScaling
)

// noteTargetSizeCall advances the step after a NodeGroupTargetSize call.
func (l *loop) noteTargetSizeCall() {
	if !l.step.CompareAndSwap(stepBegun, stepReadingTargets) {
		l.step.CompareAndSwap(stepCountingNodes, stepScaling)
	}
}

// noteGetOptionsCall advances the step after a NodeGroupGetOptions call, and reports whether
// the loop may still be counting nodes.
func (l *loop) noteGetOptionsCall() bool {
	l.step.CompareAndSwap(stepReadingTargets, stepCountingNodes)
	return l.step.Load() != stepScaling
}

// reportsNoPool reports whether the node is a real one that is starting. The autoscaler also
// asks about fake nodes for unregistered instances, which it names by their provider ID
// (cluster-autoscaler, clusterstate/clusterstate.go, FakeNode).
//
// A Node can join before any read shows its instance. If a read does so during the loop, the
// node is still the upcoming order that the loop began with. The autoscaler would otherwise
// take it for ready, close its scale-up request, and stop counting the pool's upcoming nodes.
func (l *loop) reportsNoPool(node *externalgrpc.ExternalGrpcNode, current *pool.Snapshot) bool {
	id := node.GetProviderID()
	_, starting := l.upcoming[id]
	if p, listed := current.ForInstance(id); listed && l.upcomingCount[p.ID] > 0 {
		_, wasListed := l.pools.ForInstance(id)
		starting = starting || !wasListed
	}
	return starting && node.GetName() != id
}

// hiddenFromTargetCount is how much to take off the pool's real target. An instance that has left it since the loop began is not counted.
func (l *loop) hiddenFromTargetCount(p *pool.Pool) int {
	hidden := l.hiddenFromTarget[p.ID]
	if len(hidden) == 0 {
		return 0
	}
	if count, known := l.hiddenFromTargetCounts.Load(p); known {
		return count.(int)
	}
	count := 0
	for _, instance := range p.Instances {
		if hidden[instance.ID] && instance.State.Live() {
			count++
		}
	}
	l.hiddenFromTargetCounts.Store(p, count)
	return count
}

// LastRefresh is when an autoscaler last began a loop, or zero. Only the
// leading autoscaler runs loops.
func (s *Server) LastRefresh() time.Time { return s.loop.Load().began }

// Refresh begins a loop. Polling keeps the pools current, but a replica that was not the leader has not
// seen the leader's last increases, so its first loop waits for a read of the cloud. So does
// a loop after a node is lost.
//
// Refresh never fails, because an error would stop the autoscaler for every pool.
func (s *Server) Refresh(ctx context.Context, _ *externalgrpc.RefreshRequest) (*externalgrpc.RefreshResponse, error) {
	if last := s.LastRefresh(); last.IsZero() || min(time.Since(last), time.Since(time.Unix(0, s.lastCallAt.Load()))) >= newLeaderAfter {
		s.readAllPools(ctx)
	}
	l := &loop{began: time.Now()}
	if s.lifecycle != nil {
		s.classifyNodes(l, s.readPoolsWithLostNodes(ctx, l))
	}
	s.loop.Store(l)
	s.scaleDownTargetCaps.clear()
	s.pools.CancelExpiredAbandonedOrders()
	s.metrics.lastRefresh.Set(float64(l.began.Unix()))
	if s.guard != nil {
		s.guard.StartLoop()
	}
	if s.onLoop != nil {
		s.onLoop()
	}
	return &externalgrpc.RefreshResponse{}, nil
}

func (s *Server) readAllPools(ctx context.Context) {
	timeout := newLeaderReadTimeout
	if deadline, bounded := ctx.Deadline(); bounded {
		timeout = min(timeout, time.Until(deadline)*2/3)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := s.pools.ReadAll(ctx); err != nil {
		s.log.Warn("cannot read the pools from the cloud; using their last known state until a read succeeds", "error", err)
	}
}
