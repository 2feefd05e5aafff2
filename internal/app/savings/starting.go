package savings

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/scheduling"
)

// markStartingNodes marks a new, empty node as not ready if a pending pod would fit it only once
// it has the labels and devices of its peers. That keeps the forecast from removing it. If the pod
// already fits the node, no mark is needed, because the forecast gives pending pods their room.
func (a *analysis) markStartingNodes(ctx context.Context) error {
	if len(a.podsOn[""]) == 0 {
		return nil
	}
	pending := map[uint64]*scheduling.Pod{}
	for _, waiting := range a.podsOn[""] {
		pod := scheduling.NewPod(waiting)
		pending[pod.Class()] = pod
	}
	scheduler, err := scheduling.New(ctx, noObjects{})
	if err != nil {
		return err
	}
	return scheduler.WithSnapshot(ctx, func(snapshot *scheduling.Snapshot) error {
		for _, p := range a.pools {
			for _, n := range p.nodes {
				if !n.ready || !n.mayBeStarting {
					continue
				}
				asItIs, onceStarted := scheduling.NewEmptyNode(n.Node, nil), scheduling.NewEmptyNode(a.onceStarted(n), nil)
				for _, pod := range pending {
					n.ready = n.ready && (snapshot.CheckEmptyNode(pod, onceStarted) != nil || snapshot.CheckEmptyNode(pod, asItIs) == nil)
				}
			}
		}
		return nil
	})
}

// onceStarted adds to a node the labels and devices that only others of its pool have so far.
// A missing label puts a node in an inferred pool of its own, so pools are matched by name.
func (a *analysis) onceStarted(n *node) *corev1.Node {
	started := n.DeepCopy()
	started.Labels = map[string]string{}
	for _, p := range a.pools {
		if p.name != n.pool.name || p.instanceType != n.pool.instanceType {
			continue
		}
		peers := []*corev1.Node{p.template}
		if i := slices.IndexFunc(p.nodes, func(peer *node) bool { return peer.ready && !peer.mayBeStarting }); i >= 0 {
			peers = append(peers, p.nodes[i].Node)
		}
		for _, peer := range peers {
			if peer == nil || started.Status.Allocatable == nil {
				continue
			}
			maps.Copy(started.Labels, peer.Labels)
			for _, device := range cluster.MissingDevices(started, peer) {
				started.Status.Allocatable[device] = peer.Status.Allocatable[device]
			}
		}
	}
	maps.Copy(started.Labels, n.Labels)
	return started
}

// noObjects is an empty cluster, which is all that the filters of an empty node need.
type noObjects struct{}

func (noObjects) TakeChanges() cluster.Changes { return cluster.Changes{} }
