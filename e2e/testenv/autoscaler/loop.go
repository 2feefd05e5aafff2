package autoscaler

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/cluster-autoscaler/pkg/clusterstate/scaleupfailures"
	cacontext "sigs.k8s.io/cluster-autoscaler/pkg/context"
	"sigs.k8s.io/cluster-autoscaler/pkg/core/scaleup"
	"sigs.k8s.io/cluster-autoscaler/pkg/processors/pods"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator"
	kubeutil "sigs.k8s.io/cluster-autoscaler/pkg/utils/kubernetes"
	"sigs.k8s.io/cluster-autoscaler/pkg/utils/taints"
)

// loop calls the autoscaler's scale-up steps in the order of its own main
// loop, which cannot be imported. Every decision is the autoscaler's.
type loop struct {
	auto     *cacontext.AutoscalingContext
	taints   taints.TaintConfig
	failures *scaleupfailures.Registry
	// needy is the first check: it drops the pods that fit existing or ordered nodes.
	needy pods.PodListProcessor
	// scaleUp is the second: it tries the rest on templates, and asks the expander.
	scaleUp scaleup.Orchestrator
	log     *slog.Logger
}

// sight is the cluster as one loop found it.
type sight struct {
	nodes      []*corev1.Node
	pods       kubeutil.PodsBySchedulability
	daemonSets []*appsv1.DaemonSet
}

func (l *loop) run(ctx context.Context) {
	if err := l.runOnce(ctx); err != nil && ctx.Err() == nil {
		l.log.Error("loop ended early", "error", err)
	}
}

func (l *loop) runOnce(ctx context.Context) error {
	seen, err := l.look()
	if err != nil {
		return err
	}
	if err := l.update(ctx, seen); err != nil {
		return err
	}
	if !l.auto.ClusterStateRegistry.IsClusterHealthy() {
		return errors.New("too many nodes are unready")
	}
	l.cancelFailedLaunches(ctx)
	if err := l.expectOrderedNodes(ctx); err != nil {
		return err
	}
	needy, err := l.needy.Process(ctx, l.auto, seen.pods.Unschedulable)
	if err != nil || len(needy) == 0 {
		return err
	}
	status, err := l.scaleUp.ScaleUp(ctx, needy, seen.nodes, seen.daemonSets, l.auto.TemplateNodeInfoRegistry.GetNodeInfos(), false)
	if err != nil {
		return err
	}
	for _, increase := range status.ScaleUpInfos {
		l.log.Info("scaled up", "pool", increase.Group.Id(), "from", increase.CurrentSize, "to", increase.NewSize, "pods", len(needy))
	}
	return nil
}

func (l *loop) look() (sight, error) {
	nodes, nodesErr := l.auto.AllNodeLister().List()
	all, podsErr := l.auto.AllPodLister().List()
	daemonSets, daemonSetsErr := l.auto.DaemonSetLister().List(labels.Everything())
	return sight{nodes, kubeutil.ArrangePodsBySchedulability(all, nil), daemonSets}, errors.Join(nodesErr, podsErr, daemonSetsErr)
}

func (l *loop) update(ctx context.Context, seen sight) error {
	now := time.Now()
	if err := l.auto.CloudProvider.Refresh(ctx); err != nil {
		return err
	}
	l.failures.Refresh(ctx)
	placed := slices.Concat(seen.pods.Scheduled, seen.pods.NominatedNode)
	if err := l.auto.ClusterSnapshot.SetClusterState(ctx, seen.nodes, placed, nil, nil); err != nil {
		return err
	}
	if err := l.auto.TemplateNodeInfoRegistry.Recompute(ctx, l.auto, seen.nodes, seen.daemonSets, l.taints, now); err != nil {
		return err
	}
	return l.auto.ClusterStateRegistry.UpdateNodes(ctx, seen.nodes, now)
}

func (l *loop) cancelFailedLaunches(ctx context.Context) {
	state := l.auto.ClusterStateRegistry
	failed := state.GetCreatedNodesWithErrors()
	for _, group := range l.auto.CloudProvider.NodeGroups(ctx) {
		if nodes := failed[group.Id()]; len(nodes) > 0 {
			l.log.Info("cancelled failed launches", "pool", group.Id(), "count", len(nodes), "error", group.DeleteNodes(ctx, nodes))
			state.InvalidateNodeInstancesCacheEntry(ctx, group)
			state.Recalculate(ctx)
		}
	}
}

// expectOrderedNodes puts a copy of its pool's template in the place of each
// node that is ordered but not ready.
func (l *loop) expectOrderedNodes(ctx context.Context) error {
	counts, unready := l.auto.ClusterStateRegistry.GetUpcomingNodes(ctx)
	for id, template := range l.auto.TemplateNodeInfoRegistry.GetNodeInfos() {
		for i := range counts[id] {
			node, err := simulator.SanitizedNodeInfo(ctx, template, fmt.Sprint("upcoming-", i))
			if err != nil {
				return err
			}
			if err := l.auto.ClusterSnapshot.AddNodeInfo(node); err != nil {
				return err
			}
		}
		for _, name := range unready[id] {
			if err := l.auto.ClusterSnapshot.RemoveNodeInfo(ctx, name); err != nil {
				return err
			}
		}
	}
	return nil
}
