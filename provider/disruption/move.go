package disruption

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeweir/nodeweir/provider/consolidation"
	"github.com/nodeweir/nodeweir/provider/policy"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// A reason is why nodes are replaced, with the setting behind it and the reasons of its Events.
type reason struct {
	setting                         string
	started, draining, done, undone string
}

var (
	forAge  = &reason{"maxNodeAge", "RotationStarted", "RotationDraining", "Rotated", "RotationUndone"}
	forCost = &reason{"consolidateAfter", "ConsolidationStarted", "ConsolidationDraining", "Consolidated", "ConsolidationUndone"}
)

func (r *reason) isOn(p *pool.Pool) bool {
	if r == forAge {
		return p.Settings.MaxNodeAge > 0
	}
	return p.Settings.ConsolidateAfter > 0
}

// oldNode is a node that a move removes.
type oldNode struct{ name, providerID, pool string }

// move drains and removes some nodes in turn, once their pods have room elsewhere.
type move struct {
	reason *reason
	// plan is nil for a rotation, and for a drain that an earlier leader began.
	plan  *consolidation.Move
	began time.Time
	// nodes are those that are left. The step concerns the first.
	nodes []oldNode
	// sizes are what the autoscaler is asked to grow pools to, by ID.
	sizes map[string]int
	// awaited is how many nodes must start in each of those pools. Instances do not say whom
	// they were ordered for, so it includes the earlier orders of others.
	awaited map[string]int
	// requested is when the move last changed what it asks of the autoscaler.
	requested time.Time
	progress
}

// progress is how far a move has come with one node.
type progress struct {
	step step
	// since is when the step began, or last made progress.
	since   time.Time
	retryAt time.Time
	// waitingOn is the latest reason for making no progress.
	waitingOn error
	// evictionsLeft is nil until the drain has counted the node's pods.
	evictionsLeft *int
	// owned is that of the last eviction.
	owned      map[types.UID]int
	deleteSent time.Time
}

func newMove(r *reason, now time.Time, nodes ...oldNode) *move {
	m := &move{reason: r, began: now, nodes: nodes, sizes: map[string]int{}}
	m.enter(waitingForRoom, now)
	return m
}

func (m *move) enter(next step, now time.Time) { m.progress = progress{step: next, since: now} }

func (m *move) removes(node string) bool {
	return slices.ContainsFunc(m.nodes, func(n oldNode) bool { return n.name == node })
}

// resizes reports whether the move removes or adds a node in a pool.
func (m *move) resizes(poolID string) bool {
	return slices.ContainsFunc(m.nodes, func(n oldNode) bool { return n.pool == poolID }) || m.plan != nil && m.plan.Adds()[poolID] > 0
}

// pools lists the pools in which the autoscaler must remove no node during the move.
func (m *move) pools() (ids []string) {
	for _, n := range m.nodes {
		ids = append(ids, n.pool)
	}
	if m.plan != nil {
		ids = append(ids, m.plan.Destinations...)
	}
	return ids
}

func (m *move) describe() string {
	if m.plan == nil {
		return "removing node " + m.nodes[0].name
	}
	return m.plan.String()
}

func (m *move) activity() string {
	activity := fmt.Sprintf("node %s is %s", m.nodes[0].name, m.step)
	if m.waitingOn != nil {
		activity += ": " + m.waitingOn.Error()
	}
	return activity
}

func (c *Controller) moveOf(node string) *move {
	if i := slices.IndexFunc(c.moves, func(m *move) bool { return m.removes(node) }); i >= 0 {
		return c.moves[i]
	}
	return nil
}

func (c *Controller) begin(m *move) {
	c.moves = append(c.moves, m)
	c.request(m)
}

// request passes on a change in a move's sizes.
func (c *Controller) request(m *move) {
	c.sendRequests()
	m.requested = time.Now()
}

func (c *Controller) sendRequests() {
	requests := map[string]policy.Request{}
	for _, m := range c.moves {
		for _, id := range m.pools() {
			if earlier, found := requests[id]; !found || m.sizes[id] > earlier.Size {
				requests[id] = policy.Request{Size: m.sizes[id], Setting: m.reason.setting, Node: m.nodes[0].name}
			}
		}
	}
	c.Policy.SetRequests(requests)
}

// end forgets a move. If a node of it is still cordoned or tainted, restoreLeftovers undoes that.
func (c *Controller) end(m *move) {
	c.moves = slices.DeleteFunc(c.moves, func(other *move) bool { return other == m })
	c.sendRequests()
}

// advance runs the current step of a move, and undoes the move if the step fails or
// passes its deadline.
func (c *Controller) advance(ctx context.Context, m *move, now time.Time) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	old := m.nodes[0]
	p, managed := c.Pools.Snapshot().Get(old.pool)
	node, registered := c.Cluster.Node(old.providerID)
	if !managed || !registered || !stateOf(p, old.providerID).Live() {
		c.finishNode(m, now)
		return
	}

	err := c.checkActive(now)
	if !m.reason.isOn(p) {
		err = errors.New(m.reason.setting + " was turned off")
	}
	if err == nil {
		err = c.takeStep(ctx, m, p, node, now)
	}
	if retryable, ok := errors.AsType[retryableError](err); ok {
		m.waitingOn, err = retryable.error, nil
	}
	if limit := c.deadlineOf(m); err == nil && now.Sub(m.since) > limit {
		err = fmt.Errorf("no progress in %s while %s: %w", limit, m.step, cmp.Or(m.waitingOn, context.DeadlineExceeded))
	}
	// A node must not be uncordoned while its instance may be about to terminate.
	if err != nil && now.Sub(m.deleteSent) > deleteMayApplyFor && !errors.Is(ctx.Err(), context.Canceled) {
		c.undo(m, err, now)
	}
}

// checkActive returns the reason why no node may be replaced now, or nil.
func (c *Controller) checkActive(now time.Time) error {
	switch paused, known := c.Paused(); {
	case paused:
		return withFix(errors.New("nodeweir is paused"), "run nodeweir resume")
	case !c.called(now):
		return withFix(errors.New("the autoscaler is not calling this replica"), "check that the autoscaler is running and can reach nodeweir")
	case !c.Cluster.Synced():
		return retryableError{withFix(errors.New("the cluster cannot be watched"), "run nodeweir doctor to check nodeweir's access to the API server")}
	case !known:
		return retryableError{withFix(errors.New("the pause switch cannot be read"), "let nodeweir get the ConfigMap nodeweir-pause")}
	}
	return nil
}

// finishNode goes on from a node whose instance is going, whoever terminated it.
func (c *Controller) finishNode(m *move, now time.Time) {
	old := m.nodes[0]
	if !m.deleteSent.IsZero() {
		c.recordEvent(old, m.reason.done, "it was drained, and its instance is being terminated")
		if m.reason == forAge {
			c.metrics.rotations.WithLabelValues(old.pool, "rotated").Inc()
		} else {
			c.metrics.consolidatedNodes.WithLabelValues(old.pool, "removed").Inc()
		}
	}
	if len(m.nodes) > 1 {
		m.nodes = m.nodes[1:]
		if m.step != waitingForRoom {
			m.enter(waitingForTurn, now)
		}
		c.sendRequests()
		return
	}
	if m.plan != nil && m.step != waitingForRoom {
		c.metrics.consolidations.WithLabelValues("done").Inc()
		c.metrics.saving.Add(max(0, m.plan.Saving))
		if c.OnMoved != nil {
			c.OnMoved(*m.plan)
		}
	}
	c.end(m)
}

// undo stops a move that cannot continue.
func (c *Controller) undo(m *move, cause error, now time.Time) {
	detail := cause.Error()
	if m.reason == forAge {
		c.metrics.rotations.WithLabelValues(m.nodes[0].pool, "undone").Inc()
		if wait := c.backOffRotation(m.nodes[0], cause, now); wait > 0 {
			detail += fmt.Sprintf("; next try in %s at the earliest", wait)
		}
	} else {
		c.metrics.consolidations.WithLabelValues("undone").Inc()
		c.backOffConsolidation(m, cause, now)
	}
	for _, old := range m.nodes {
		c.recordEvent(old, m.reason.undone, detail)
	}
	c.end(m)
}
