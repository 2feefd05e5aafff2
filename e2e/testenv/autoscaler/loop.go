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
	"sigs.k8s.io/cluster-autoscaler/pkg/processors/status"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator"
	kubeutil "sigs.k8s.io/cluster-autoscaler/pkg/utils/kubernetes"
	"sigs.k8s.io/cluster-autoscaler/pkg/utils/taints"
)

// loop calls the autoscaler's scale-up steps in the same order as its main loop (Cluster
// Autoscaler, core/static_autoscaler.go, RunOnce), which cannot be imported. The autoscaler's code
// makes every decision.
type loop struct {
	autoscalingCtx *cacontext.AutoscalingContext
	taints         taints.TaintConfig
	failures       *scaleupfailures.Registry
	// podListProcessor is the first check: it drops the pods that fit existing or upcoming nodes.
	podListProcessor pods.PodListProcessor
	// scaleUp is the second check: it tries the other pods on templates, and asks the expander.
	scaleUp scaleup.Orchestrator
	// events tells each pod whether it triggered a scale-up.
	events status.ScaleUpStatusProcessor
	log    *slog.Logger
}

// clusterObjects is the cluster as one loop found it.
type clusterObjects struct {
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
	objects, err := l.list()
	if err != nil {
		return err
	}
	if err := l.update(ctx, objects); err != nil {
		return err
	}
	if !l.autoscalingCtx.ClusterStateRegistry.IsClusterHealthy() {
		return errors.New("too many nodes are unready")
	}
	l.cancelFailedLaunches(ctx)
	if err := l.addUpcomingNodes(ctx); err != nil {
		return err
	}
	podsToHelp, err := l.podListProcessor.Process(ctx, l.autoscalingCtx, objects.pods.Unschedulable)
	if err != nil {
		return err
	}
	templates := l.autoscalingCtx.TemplateNodeInfoRegistry.GetNodeInfos()
	if len(podsToHelp) > 0 {
		result, err := l.scaleUp.ScaleUp(ctx, podsToHelp, objects.nodes, objects.daemonSets, templates, false)
		if err != nil {
			return err
		}
		l.report(ctx, result)
	}
	if l.autoscalingCtx.EnforceNodeGroupMinSize {
		result, err := l.scaleUp.ScaleUpToNodeGroupMinSize(ctx, objects.nodes, templates)
		if err != nil {
			return err
		}
		l.report(ctx, result)
	}
	return nil
}

func (l *loop) report(ctx context.Context, result *status.ScaleUpStatus) {
	l.events.Process(ctx, l.autoscalingCtx, result)
	for _, increase := range result.ScaleUpInfos {
		l.log.Info("scaled up", "pool", increase.Group.Id(), "from", increase.CurrentSize, "to", increase.NewSize, "pods", len(result.PodsTriggeredScaleUp))
	}
}

func (l *loop) list() (clusterObjects, error) {
	nodes, nodesErr := l.autoscalingCtx.AllNodeLister().List()
	all, podsErr := l.autoscalingCtx.AllPodLister().List()
	daemonSets, daemonSetsErr := l.autoscalingCtx.DaemonSetLister().List(labels.Everything())
	return clusterObjects{nodes, kubeutil.ArrangePodsBySchedulability(all, nil), daemonSets}, errors.Join(nodesErr, podsErr, daemonSetsErr)
}

func (l *loop) update(ctx context.Context, objects clusterObjects) error {
	now := time.Now()
	if err := l.autoscalingCtx.CloudProvider.Refresh(ctx); err != nil {
		return err
	}
	l.failures.Refresh(ctx)
	placed := slices.Concat(objects.pods.Scheduled, objects.pods.NominatedNode)
	if err := l.autoscalingCtx.ClusterSnapshot.SetClusterState(ctx, objects.nodes, placed, nil, nil); err != nil {
		return err
	}
	if err := l.autoscalingCtx.TemplateNodeInfoRegistry.Recompute(ctx, l.autoscalingCtx, objects.nodes, objects.daemonSets, l.taints, now); err != nil {
		return err
	}
	return l.autoscalingCtx.ClusterStateRegistry.UpdateNodes(ctx, objects.nodes, now)
}

func (l *loop) cancelFailedLaunches(ctx context.Context) {
	state := l.autoscalingCtx.ClusterStateRegistry
	failed := state.GetCreatedNodesWithErrors()
	for _, group := range l.autoscalingCtx.CloudProvider.NodeGroups(ctx) {
		if nodes := failed[group.Id()]; len(nodes) > 0 {
			l.log.Info("cancelled failed launches", "pool", group.Id(), "count", len(nodes), "error", group.DeleteNodes(ctx, nodes))
			state.InvalidateNodeInstancesCacheEntry(ctx, group)
			state.Recalculate(ctx)
		}
	}
}

// addUpcomingNodes adds a copy of the pool's template to the snapshot for each node that is
// ordered but not ready, and removes the unready node itself.
func (l *loop) addUpcomingNodes(ctx context.Context) error {
	counts, unready := l.autoscalingCtx.ClusterStateRegistry.GetUpcomingNodes(ctx)
	for id, template := range l.autoscalingCtx.TemplateNodeInfoRegistry.GetNodeInfos() {
		for i := range counts[id] {
			node, err := simulator.SanitizedNodeInfo(ctx, template, fmt.Sprint("upcoming-", i))
			if err != nil {
				return err
			}
			if err := l.autoscalingCtx.ClusterSnapshot.AddNodeInfo(node); err != nil {
				return err
			}
		}
		for _, name := range unready[id] {
			if err := l.autoscalingCtx.ClusterSnapshot.RemoveNodeInfo(ctx, name); err != nil {
				return err
			}
		}
	}
	return nil
}
