package disruption

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/scheduling"
)

// minSequenceTimeout is a sequence's time limit where consolidateAfter is shorter. It
// allows for new nodes to start.
const minSequenceTimeout = 5 * time.Minute

// A sequence is moves that were found together under steady load. They are carried out in the order
// in which they were simulated: all new nodes first, and then one node's pods after another's, while
// no other consolidation starts. So pods land where they were expected, and the cluster ends up
// as a consolidation.Forecast says.
//
// Once the load changes that simulation is out of date, and the moves go on side by side.
type sequence struct {
	commands []*command
	// until keeps a slow drain from holding up the others for long.
	until time.Time
	// activeAt is when a move was last in progress, or an evicted pod had yet to be recreated.
	activeAt time.Time
}

// loadTracker follows the number of pods of each workload. Consolidation's own evictions do not count as changes.
type loadTracker struct {
	podCounts   map[types.UID]int
	steadySince time.Time
	evictedAt   map[types.UID]time.Time
	// recreating is set while an evicted pod has yet to be recreated.
	recreating bool
}

func (l *loadTracker) recordEviction(pod *corev1.Pod, now time.Time) {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		l.evictedAt[owner.UID], l.recreating = now, true
	}
}

// update reports whether the load is the same as at the last call.
func (l *loadTracker) update(sizes map[types.UID]int, now time.Time) (steady bool) {
	maps.DeleteFunc(l.evictedAt, func(_ types.UID, at time.Time) bool { return now.Sub(at) >= recreatedWithin })
	l.recreating = false
	for owner := range l.evictedAt {
		if sizes[owner] < l.podCounts[owner] {
			sizes[owner], l.recreating = l.podCounts[owner], true
		}
	}
	if steady = l.podCounts != nil && maps.Equal(sizes, l.podCounts); !steady {
		l.podCounts, l.steadySince = sizes, now
	}
	return steady
}

// checkLoad ends the sequence if the load has changed, or cannot be read in time.
func (c *Controller) checkLoad(ctx context.Context, now time.Time) {
	ctx, cancel := context.WithTimeout(ctx, simulationTimeout)
	defer cancel()
	var sizes map[types.UID]int
	err := c.Scheduler.WithBackgroundSnapshot(ctx, func(snapshot *scheduling.Snapshot) error {
		sizes = snapshot.WorkloadSizes()
		return nil
	})
	if err != nil || !c.load.update(sizes, now) {
		c.sequence = nil
	}
}

// newSequence makes a sequence of some moves that have just started.
func newSequence(commands []*command, now time.Time) *sequence {
	limit := max(commands[0].consolidation.Remove[0].Pool.ConsolidateAfter, minSequenceTimeout)
	return &sequence{commands: commands, until: now.Add(limit), activeAt: now}
}

func (c *Controller) updateSequence(ctx context.Context, now time.Time) {
	if c.sequence != nil && now.After(c.sequence.until) {
		c.sequence = nil
	}
	if c.sequence == nil {
		return
	}
	if c.checkLoad(ctx, now); c.sequence != nil && (c.load.recreating || slices.ContainsFunc(c.commands, c.inSequence)) {
		c.sequence.activeAt = now
	}
}

func (c *Controller) inSequence(cmd *command) bool {
	return c.sequence != nil && slices.Contains(c.sequence.commands, cmd)
}

// waitsInSequence reports whether a move must wait for the new nodes of others, or for the pods of earlier ones.
func (c *Controller) waitsInSequence(cmd *command) bool {
	if !c.inSequence(cmd) {
		return false
	}
	hasPodsToEvict := func(n oldNode) bool {
		return slices.ContainsFunc(c.Cluster.PodsOn(n.name), func(pod *corev1.Pod) bool { return cluster.IsWorkloadPod(pod) && pod.DeletionTimestamp == nil })
	}
	earlier := true
	for _, other := range c.commands {
		earlier = earlier && other != cmd
		if c.inSequence(other) && (other.step == waitingForRoom || earlier && slices.ContainsFunc(other.nodes, hasPodsToEvict)) {
			return true
		}
	}
	return c.load.recreating
}
