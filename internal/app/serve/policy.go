package serve

import (
	"context"
	"errors"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"

	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/provider/disruption"
	"github.com/nodeweir/nodeweir/provider/policy"
)

// removalMemory takes a ledger that was never saved for an empty one.
type removalMemory struct {
	*state.Document[policy.Removals]
}

func newRemovalMemory(client kubernetes.Interface, namespace string) removalMemory {
	return removalMemory{state.NewDocument[policy.Removals](client, namespace, state.RemovalsName, policy.Format)}
}

func (m removalMemory) Load(ctx context.Context) (policy.Removals, error) {
	ledger, err := m.Document.Load(ctx)
	if errors.Is(err, state.ErrAbsent) {
		return nil, nil
	}
	return ledger, err
}

func (s *server) assemblePolicy(scheduler *scheduling.Scheduler, events record.EventRecorder) {
	s.policy = policy.New(policy.Config{Pools: s.pools, Cluster: s.cluster, Storage: newRemovalMemory(s.client, s.namespace), Log: s.Log})
	s.rotator = disruption.New(disruption.Config{
		Pools: s.pools, Policy: s.policy, Cluster: s.cluster, Lifecycle: s.templates, Scheduler: scheduler,
		Client: s.client, Namespace: s.namespace, Replica: s.replica,
		LastRefresh: func() time.Time { return s.provider.LastRefresh() },
		Paused:      func() (on, known bool) { return s.pause.Paused(), !s.chores.isFailing(pauseChore) },
		Events:      events, Log: s.Log, Metrics: s.metrics,
	})
}

// startPolicy has the minimums right before the autoscaler first asks for them.
func (s *server) startPolicy(run func(func(context.Context)), repeat func(chore)) {
	if s.ExpanderOnly {
		return
	}
	s.metrics.MustRegister(s.policy)
	s.policy.Update()
	run(s.policy.Run)
	repeat(chore{"removals", "removals.minInterval may not hold across a restart, and no paced pool is rotated", time.Second, s.policy.Save})
	run(s.rotator.Run)
}
