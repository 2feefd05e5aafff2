package serve

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"

	"github.com/nodeweir/nodeweir/internal/fit"
	"github.com/nodeweir/nodeweir/internal/rotation"
	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/policy"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// removalMemory takes a ledger that was never saved for an empty one.
type removalMemory struct {
	*state.Document[policy.Ledger]
}

func newRemovalMemory(client kubernetes.Interface, namespace string) removalMemory {
	return removalMemory{state.NewDocument[policy.Ledger](client, namespace, state.RemovalsName, policy.Format)}
}

func (m removalMemory) Load(ctx context.Context) (policy.Ledger, error) {
	ledger, err := m.Document.Load(ctx)
	if errors.Is(err, state.ErrAbsent) {
		return nil, nil
	}
	return ledger, err
}

func (s *server) assemblePolicy(scheduler *fit.Scheduler, events record.EventRecorder) {
	s.policy = policy.New(policy.Config{Pools: s.pools, Cluster: s.cluster, Memory: newRemovalMemory(s.client, s.namespace), Log: s.Log})
	s.rotator = rotation.New(rotation.Config{
		Pools: s.pools, Policy: s.policy, Cluster: s.cluster, Scheduler: scheduler,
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
	repeat(chore{"removals", "removals.minInterval may not hold across a restart, and no paced pool is rotated", time.Second, s.policy.Remember})
	run(s.rotator.Run)
}

func (s *server) describePolicy(current *status.Status) {
	forEachPolicy(current, s.pools.Snapshot(), func(described *status.Pool, p *pool.Pool) {
		if s.ExpanderOnly {
			described.Warnings = append(described.Warnings, "its policy has no effect under --expander-only")
		} else {
			described.SetPolicy(s.policy.Report(p), s.rotator.Report(p))
		}
	})
	if err := s.rotator.Fault(); err != nil {
		current.Faults = append(current.Faults, "rotation: "+err.Error())
	}
}

// previewPolicy adds what the pools' policies would do now. It writes nothing.
func previewPolicy(ctx context.Context, preview *status.Status, pools *pool.Store, with *Preview) {
	c := policy.Config{Pools: pools, Cluster: emptyCluster{}, Memory: emptyMemory{}}
	if with != nil {
		c.Cluster = with.Cluster
	}
	if with != nil && with.Namespace != "" {
		c.Memory = newRemovalMemory(with.Client, with.Namespace)
	}
	keeper := policy.New(c)
	recallErr := keeper.Recall(ctx)
	keeper.Update()
	forEachPolicy(preview, pools.Snapshot(), func(described *status.Pool, p *pool.Pool) {
		minimums, rotations := keeper.Report(p), rotation.Report{}
		if p.Settings.MaxNodeAge > 0 {
			rotations = rotation.Forecast(p, c.Cluster, minimums.PacedUntil)
		}
		described.SetPolicy(minimums, rotations)
		if with == nil && (p.Settings.TargetUtilization > 0 || p.Settings.MaxNodeAge > 0) {
			described.Warnings = append(described.Warnings, "targetUtilization and maxNodeAge cannot be previewed without a cluster")
		}
		if recallErr != nil && p.Settings.Removals.MinInterval > 0 {
			described.Warnings = append(described.Warnings, recallErr.Error())
		}
	})
}

func forEachPolicy(s *status.Status, snapshot *pool.Snapshot, do func(*status.Pool, *pool.Pool)) {
	for i := range s.Pools {
		if p, found := snapshot.Get(s.Pools[i].ID); found && policy.Applies(p) {
			described := &s.Pools[i]
			described.Warnings = slices.Clip(described.Warnings) // They are the snapshot's.
			do(described, p)
		}
	}
}

// emptyCluster and emptyMemory are what a preview has in place of a cluster, and
// of an installed nodeweir.
type (
	emptyCluster struct{}
	emptyMemory  struct{}
)

func (emptyCluster) Synced() bool                     { return true }
func (emptyCluster) Node(string) (*corev1.Node, bool) { return nil, false }
func (emptyCluster) PodsOn(string) []*corev1.Pod      { return nil }

func (emptyMemory) Load(context.Context) (policy.Ledger, error) { return nil, nil }
func (emptyMemory) Save(context.Context, policy.Ledger) error   { return errors.ErrUnsupported }
