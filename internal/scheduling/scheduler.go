// Package scheduling answers where a pod fits. It runs kube-scheduler's own filter and score
// plugins on a snapshot of the cluster, in which nodes can be added and pods placed, and those
// changes undone.
package scheduling

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/latest"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/kubernetes/pkg/scheduler/framework/runtime"
	"k8s.io/kubernetes/pkg/scheduler/metrics"

	"github.com/nodeweir/nodeweir/internal/cluster"
)

// Source delivers a cluster's changes. *cluster.Cluster is one.
type Source interface {
	TakeChanges() cluster.Changes
}

// Scheduler keeps a snapshot of one cluster up to date. It is safe for concurrent use.
type Scheduler struct {
	source     Source
	lock       chan struct{}
	snapshot   *Snapshot
	background *background
}

// initMetrics sets the global variables that every framework uses, so it must run only once.
var initMetrics = sync.OnceFunc(metrics.InitMetrics)

// New returns a Scheduler, which must be the source's only consumer.
func New(ctx context.Context, source Source) (*Scheduler, error) {
	// A framework's only background work is recording metrics, which nodeweir does not read.
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	initMetrics()
	// The plugins read storage objects from this factory. It is never started, so they see
	// only what WithSnapshot puts in its stores, and it needs no API server.
	factory := informers.NewSharedInformerFactory(kubernetes.New(nil), 0)
	snapshot := newSnapshot(factory)

	var err error
	// DynamicResources is left out, because older API servers lack the objects that it reads.
	snapshot.filters, err = newFramework(ctx, snapshot, factory, func(name string) bool { return name != names.DynamicResources })
	if err != nil {
		return nil, err
	}
	snapshot.nodeFilters, err = newFramework(ctx, snapshot, factory, func(name string) bool {
		return slices.Contains([]string{names.TaintToleration, names.NodeAffinity, names.NodeResourcesFit, names.PrioritySort, names.DefaultBinder}, name)
	})
	if err != nil {
		return nil, err
	}
	snapshot.scorers, err = newFramework(ctx, snapshot, factory, func(name string) bool {
		return slices.Contains([]string{
			names.TaintToleration, names.NodeAffinity, names.NodeResourcesFit, names.NodeResourcesBalancedAllocation,
			names.PodTopologySpread, names.InterPodAffinity, names.PrioritySort, names.DefaultBinder,
		}, name)
	})
	if err != nil {
		return nil, err
	}
	return &Scheduler{source: source, lock: make(chan struct{}, 1), snapshot: snapshot, background: newBackground()}, nil
}

func newFramework(ctx context.Context, snapshot *Snapshot, factory informers.SharedInformerFactory, wanted func(plugin string) bool) (framework.Framework, error) {
	defaults, err := latest.Default()
	if err != nil {
		return nil, fmt.Errorf("reading the scheduler's defaults: %w", err)
	}
	profile := &defaults.Profiles[0]
	enabled := &profile.Plugins.MultiPoint.Enabled
	*enabled = slices.DeleteFunc(*enabled, func(p config.Plugin) bool { return p.Name == names.DefaultPreemption || !wanted(p.Name) })

	filters, err := runtime.NewFramework(ctx, plugins.NewInTreeRegistry(), profile,
		runtime.WithInformerFactory(factory),
		runtime.WithSnapshotSharedLister(newListers(snapshot)),
		runtime.WithSharedCSIManager(csiNodes{snapshot}),
		runtime.WithParallelism(1))
	if err != nil {
		return nil, fmt.Errorf("setting up the scheduler's filters: %w", err)
	}
	return filters, nil
}

// WithSnapshot calls use with the cluster as it is now, and then undoes whatever use changed.
// Calls run one at a time. Each first applies the cluster's changes since the last, so a
// caller that needs quick answers also calls it regularly.
//
// Once the context ends, the snapshot finds no more nodes, and WithSnapshot returns the cause.
func (s *Scheduler) WithSnapshot(ctx context.Context, use func(*Snapshot) error) error {
	select {
	case s.lock <- struct{}{}:
		defer func() { <-s.lock }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if err := s.snapshot.apply(s.source.TakeChanges()); err != nil {
		return err
	}
	defer s.snapshot.begin(ctx)()
	if err := use(s.snapshot); err != nil {
		return err
	}
	return context.Cause(ctx)
}
