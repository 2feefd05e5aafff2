// Package scheduling answers where a pod fits, by running kube-scheduler's own filters
// on a frozen view of the cluster in which placements can be tried out.
package scheduling

import (
	"context"
	"fmt"
	"slices"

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

// Scheduler keeps a view of one cluster current. It is safe for concurrent use.
type Scheduler struct {
	source Source
	turn   chan struct{}
	view   *Snapshot
}

// New makes the source's only consumer.
func New(ctx context.Context, source Source) (*Scheduler, error) {
	// All that a framework runs in the background is a feed of metrics that nobody here reads.
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	metrics.InitMetrics()
	// The plugins read storage objects from this factory. It is never started,
	// so they see nothing but what View puts there, and it needs no server.
	factory := informers.NewSharedInformerFactory(kubernetes.New(nil), 0)
	view := newView(factory)

	var err error
	// Older API servers lack what DynamicResources reads.
	view.filters, err = newFramework(ctx, view, factory, func(name string) bool { return name != names.DynamicResources })
	if err != nil {
		return nil, err
	}
	view.shapeFilters, err = newFramework(ctx, view, factory, func(name string) bool {
		return slices.Contains([]string{names.TaintToleration, names.NodeAffinity, names.NodeResourcesFit, names.PrioritySort, names.DefaultBinder}, name)
	})
	if err != nil {
		return nil, err
	}
	return &Scheduler{source: source, turn: make(chan struct{}, 1), view: view}, nil
}

func newFramework(ctx context.Context, view *Snapshot, factory informers.SharedInformerFactory, wanted func(plugin string) bool) (framework.Framework, error) {
	defaults, err := latest.Default()
	if err != nil {
		return nil, fmt.Errorf("reading the scheduler's defaults: %w", err)
	}
	profile := &defaults.Profiles[0]
	enabled := &profile.Plugins.MultiPoint.Enabled
	*enabled = slices.DeleteFunc(*enabled, func(p config.Plugin) bool { return p.Name == names.DefaultPreemption || !wanted(p.Name) })

	filters, err := runtime.NewFramework(ctx, plugins.NewInTreeRegistry(), profile,
		runtime.WithInformerFactory(factory),
		runtime.WithSnapshotSharedLister(newListers(view)),
		runtime.WithSharedCSIManager(csiNodes{view}),
		runtime.WithParallelism(1))
	if err != nil {
		return nil, fmt.Errorf("setting up the scheduler's filters: %w", err)
	}
	return filters, nil
}

// WithSnapshot calls use with the cluster as it is now, and then forgets whatever use
// tried out. Calls take turns. The cost of one follows the changes since the
// last, so a caller that needs quick answers also calls it regularly.
//
// Once the context ends, the view finds no more room, and View returns why.
func (s *Scheduler) WithSnapshot(ctx context.Context, use func(*Snapshot) error) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if err := s.view.apply(s.source.TakeChanges()); err != nil {
		return err
	}
	defer s.view.begin(ctx)()
	if err := use(s.view); err != nil {
		return err
	}
	return context.Cause(ctx)
}
