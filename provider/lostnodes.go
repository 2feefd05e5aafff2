package provider

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/provider/lifecycle"
)

// lostNodeReadTimeout is short, because the lost node's pods are waiting.
const lostNodeReadTimeout = time.Second

// readPoolsWithLostNodes reads each pool that has lost a Node since the last loop, and returns
// the phases after that. A cloud replaces a lost instance by itself, which a quiet pool would
// show only at its next listing. By then the lost node's pods would have caused a second node.
func (s *Server) readPoolsWithLostNodes(ctx context.Context, l *loop) *lifecycle.Snapshot {
	poolsAndNodes, alreadyLost, poolsToRead := s.lifecycle.PoolsAndNodes(l.began), s.loop.Load().lostNodes, sets.New[string]()
	l.lostNodes = sets.New[string]()
	for _, p := range poolsAndNodes.Pools.Pools() {
		for _, m := range poolsAndNodes.MembersOf(p.ID) {
			if m.Node == nil && m.HasRegistered() && m.State.Live() {
				if l.lostNodes.Insert(m.ID); !alreadyLost.Has(m.ID) {
					poolsToRead.Insert(p.ID)
				}
			}
		}
	}
	if poolsToRead.Len() == 0 {
		return poolsAndNodes
	}
	ctx, cancel := context.WithTimeout(ctx, lostNodeReadTimeout)
	defer cancel()
	if err := s.pools.PollNow(ctx, sets.List(poolsToRead)); err != nil {
		s.log.Warn("cannot read the pools that have lost nodes; using their last known state", "error", err)
	}
	return s.lifecycle.PoolsAndNodes(time.Now())
}
