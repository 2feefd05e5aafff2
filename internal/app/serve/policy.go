package serve

import (
	"context"
	"time"

	"k8s.io/client-go/tools/record"

	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/provider/disruption"
	"github.com/nodeweir/nodeweir/provider/policy"
	"github.com/nodeweir/nodeweir/provider/price"
)

func (s *server) assemblePolicy(scheduler *scheduling.Scheduler, events record.EventRecorder) {
	s.policy = policy.New(policy.Config{Pools: s.pools, Cluster: s.cluster, Storage: newRemovalStorage(s.client, s.namespace), Demand: s.demand.Minimum, Log: s.Log})
	s.disruption = disruption.New(disruption.Config{
		Pools: s.pools, Policy: s.policy, Cluster: s.cluster, Templates: s.templates, Price: price.Of, Scheduler: scheduler,
		Client: s.client, Namespace: s.namespace, Replica: s.replica, OnMoved: s.saved.Moved, ClusterRoom: s.demand.NodesLeftUnderMaxTotal,
		LastRefresh: func() time.Time { return s.provider.LastRefresh() },
		Paused:      func() (on, known bool) { return s.pause.Paused(), !s.tasks.isFailing(pauseTask) },
		Events:      events, Log: s.Log, Metrics: s.metrics,
	})
}

// startPolicy computes the minimums before the autoscaler first asks for them.
func (s *server) startPolicy(run func(func(context.Context)), repeat func(task)) {
	if s.ExpanderOnly {
		return
	}
	s.metrics.MustRegister(s.policy)
	s.policy.Update()
	run(s.policy.Run)
	repeat(task{
		name: "removals", interval: time.Second, run: s.policy.Save,
		effect: "removals.minInterval may not be kept across a restart, and no node is replaced in a pool that sets it", fix: checkConfigMap(state.RemovalsName),
	})
	repeat(s.demandTask())
	run(s.disruption.Run)
}
