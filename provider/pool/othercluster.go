package pool

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/times"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// clusterOwnership is the evidence that a group serves this cluster. It matters
// because the autoscaler deletes every instance that it cannot find as a Node
// (removeOldUnregisteredNodes in core/static_autoscaler.go).
type clusterOwnership struct {
	// hasHadNode is set permanently once one of the group's instances is a Node here.
	hasHadNode bool
	// orderedByThisProcess is the part of the target that this process added.
	orderedByThisProcess int
	// refusal says why the group is taken for another cluster's.
	refusal condition.Condition
}

// markOrderedByUs marks new instances as ours for as long as orders of ours are unfilled,
// which also covers the cloud's replacements for them.
func (o *clusterOwnership) markOrderedByUs(g cloud.Group, history map[string]*instanceHistory) {
	o.orderedByThisProcess = min(o.orderedByThisProcess, g.Target)
	unfilled := o.orderedByThisProcess
	for _, instance := range g.Instances {
		if history[instance.ID].orderedByUs && countsTowardsTarget(instance.State) {
			unfilled--
		}
	}
	for _, instance := range g.Instances {
		if h := history[instance.ID]; unfilled > 0 && !h.orderedByUs && h.newInLastRead && countsTowardsTarget(instance.State) {
			h.orderedByUs = true
			unfilled--
		}
	}
}

// refuseOtherClusters refuses the groups that are evidently another cluster's. It learns this
// cluster's names from the tags of the groups that have Nodes here. It needs the Store's lock.
func (s *Store) refuseOtherClusters(now time.Time) {
	if s.nodes == nil || !s.nodes.NodesSynced() {
		return
	}
	clusterNames := sets.New[string]()
	for _, e := range s.entries {
		e.clusterOwnership.hasHadNode = e.clusterOwnership.hasHadNode || slices.ContainsFunc(e.group.Instances, func(instance cloud.Instance) bool {
			_, joined := s.nodes.Node(instance.ID)
			return joined
		})
		if e.clusterOwnership.hasHadNode {
			clusterNames.Insert(e.group.Clusters...)
		}
	}
	for _, e := range s.entries {
		if refusal := e.otherClusterRefusal(clusterNames, now); refusal != e.clusterOwnership.refusal {
			e.clusterOwnership.refusal, e.needsPublish = refusal, true
		}
	}
}

// otherClusterRefusal says why the group seems to be another cluster's, or is zero.
// clusterNames are this cluster's names.
func (e *entry) otherClusterRefusal(clusterNames sets.Set[string], now time.Time) condition.Condition {
	if e.clusterOwnership.hasHadNode {
		return condition.Condition{}
	}
	tags := e.group.Clusters
	if len(clusterNames) > 0 && len(tags) > 0 && !clusterNames.HasAny(tags...) {
		return condition.New(condition.OtherCluster, fmt.Sprintf("it is tagged for cluster %q, but the groups that have Nodes here are tagged for %q",
			tags[0], sets.List(clusterNames)[0]), "narrow the selection, or correct the tag")
	}

	pastJoinTimeout := false
	for _, instance := range e.group.Instances {
		h := e.history[instance.ID]
		if h == nil || !instance.State.Live() {
			continue
		}
		if h.orderedByUs {
			return condition.Condition{}
		}
		pastJoinTimeout = pastJoinTimeout || now.Sub(times.Latest(h.appearedAt, e.firstReadAt)) >= joinTimeout
	}
	if !pastJoinTimeout {
		return condition.Condition{}
	}
	return condition.New(condition.OtherCluster,
		fmt.Sprintf("it seems to be another cluster's: it has instances over %.0f minutes old that nodeweir did not order, and none is a Node here", joinTimeout.Minutes()),
		"narrow the selection, or, if the group is this cluster's, repair or remove the instances that failed to join")
}

// belongsToThisCluster reports whether an instance is known to be this cluster's. A group is
// refused only after joinTimeout, which starts again at a restart, so this check
// protects its instances in the meantime.
func (s *Store) belongsToThisCluster(e *entry, instanceID string) bool {
	return s.nodes == nil || e.clusterOwnership.hasHadNode || e.history[instanceID].orderedByUs
}
