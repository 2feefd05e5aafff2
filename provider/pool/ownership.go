package pool

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// joinTime is how long an instance may take to become a Node before it counts
// against its group. The autoscaler starts to delete after 15 minutes.
const joinTime = 10 * time.Minute

// ownership is the evidence that a group serves this cluster. It matters
// because the autoscaler deletes every instance that it cannot find as a Node.
type ownership struct {
	// proven is set for good once one of the group's instances is a Node here.
	proven bool
	// ordered is the part of the target that this process added.
	ordered int
	// refusal says why the group is taken for another cluster's.
	refusal condition.Condition
}

// claim marks new instances as ours for as long as orders of ours are unfilled,
// which also covers the cloud's replacements for them.
func (o *ownership) claim(g cloud.Group, members map[string]*member) {
	o.ordered = min(o.ordered, g.Target)
	unfilled := o.ordered
	for _, instance := range g.Instances {
		if members[instance.ID].ours && counts(instance.State) {
			unfilled--
		}
	}
	for _, instance := range g.Instances {
		if m := members[instance.ID]; unfilled > 0 && !m.ours && m.fresh && counts(instance.State) {
			m.ours = true
			unfilled--
		}
	}
}

// judgeOwnership refuses the groups that are evidently another cluster's. This
// cluster's names are those on the groups that have Nodes here. It needs the lock.
func (s *Store) judgeOwnership(now time.Time) {
	if s.nodes == nil || !s.nodes.NodesSynced() {
		return
	}
	names := map[string]bool{}
	for _, e := range s.entries {
		e.ownership.proven = e.ownership.proven || slices.ContainsFunc(e.group.Instances, func(instance cloud.Instance) bool {
			_, joined := s.nodes.Node(instance.ID)
			return joined
		})
		if e.ownership.proven {
			for _, name := range e.group.Clusters {
				names[name] = true
			}
		}
	}
	for _, e := range s.entries {
		if refusal := e.foreign(names, now); refusal != e.ownership.refusal {
			e.ownership.refusal, e.dirty = refusal, true
		}
	}
}

func (e *entry) foreign(names map[string]bool, now time.Time) condition.Condition {
	if e.ownership.proven {
		return condition.Condition{}
	}
	tags := e.group.Clusters
	if len(names) > 0 && len(tags) > 0 && !slices.ContainsFunc(tags, func(tag string) bool { return names[tag] }) {
		return condition.New(condition.OtherCluster, fmt.Sprintf("it is tagged for cluster %q, but the groups that have Nodes here are tagged for %q",
			tags[0], slices.Min(slices.Collect(maps.Keys(names)))), "narrow the selection, or correct the tag")
	}

	strangers := false
	for _, instance := range e.group.Instances {
		m := e.members[instance.ID]
		if m == nil || !instance.State.Live() {
			continue
		}
		if m.ours {
			return condition.Condition{}
		}
		strangers = strangers || now.Sub(later(m.appeared, e.firstRead)) >= joinTime
	}
	if !strangers {
		return condition.Condition{}
	}
	return condition.New(condition.OtherCluster,
		fmt.Sprintf("it seems to be another cluster's: it has instances over %.0f minutes old that nodeweir did not order, and none is a Node here", joinTime.Minutes()),
		"narrow the selection, or, if the group is this cluster's, repair or remove the instances that failed to join")
}

// mayEnd reports whether an instance is known to be this cluster's. Refusing a
// group takes time, which a restart sets back; this check does not.
func (s *Store) mayEnd(e *entry, instanceID string) bool {
	return s.nodes == nil || e.ownership.proven || e.members[instanceID].ours
}
