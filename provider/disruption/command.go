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

func (r *reason) enabledIn(p *pool.Pool) bool {
	if r == forAge {
		return p.Settings.MaxNodeAge > 0
	}
	return p.Settings.ConsolidateAfter > 0
}

// oldNode is a node that a move removes.
type oldNode struct{ name, providerID, pool string }

// command carries out one move: it drains and removes some nodes in turn, once their pods
// have room elsewhere. Karpenter's disruption controller has the same name for it.
type command struct {
	reason *reason
	// consolidation is nil for a rotation, and for a drain that an earlier leader began.
	consolidation *consolidation.Move
	began         time.Time
	// nodes are those that are left. The step concerns the first.
	nodes []oldNode
	// requestedSizes are what the autoscaler is asked to grow pools to, by ID.
	requestedSizes map[string]int
	// awaited is how many nodes must start in each of those pools before the move's replacements count as
	// ready. A new node cannot be matched to its order, so nodes that were ordered earlier are awaited too.
	awaited map[string]int
	// reservedAt is when the move last changed what it asks of the autoscaler.
	reservedAt time.Time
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
	// podCountByOwner is copied from the last evictionRound, so that the next can wait for its pods to be recreated.
	podCountByOwner map[types.UID]int
	deleteSent      time.Time
}

func newCommand(r *reason, now time.Time, nodes ...oldNode) *command {
	cmd := &command{reason: r, began: now, nodes: nodes, requestedSizes: map[string]int{}}
	cmd.enter(waitingForRoom, now)
	return cmd
}

func (cmd *command) enter(next step, now time.Time) { cmd.progress = progress{step: next, since: now} }

func (cmd *command) removes(node string) bool {
	return slices.ContainsFunc(cmd.nodes, func(n oldNode) bool { return n.name == node })
}

// resizes reports whether the move removes or adds a node in a pool.
func (cmd *command) resizes(poolID string) bool {
	return slices.ContainsFunc(cmd.nodes, func(n oldNode) bool { return n.pool == poolID }) || cmd.consolidation != nil && cmd.consolidation.AddsByPool()[poolID] > 0
}

// reservedPools lists the pools in which the autoscaler must remove no node during the move.
func (cmd *command) reservedPools() (ids []string) {
	for _, n := range cmd.nodes {
		ids = append(ids, n.pool)
	}
	if cmd.consolidation != nil {
		ids = append(ids, cmd.consolidation.Destinations...)
	}
	return ids
}

func (cmd *command) describe() string {
	if cmd.consolidation == nil {
		return "removing node " + cmd.nodes[0].name
	}
	return cmd.consolidation.String()
}

func (cmd *command) activity() string {
	activity := fmt.Sprintf("node %s is %s", cmd.nodes[0].name, cmd.step)
	if cmd.waitingOn != nil {
		activity += ": " + cmd.waitingOn.Error()
	}
	return activity
}

func (c *Controller) commandFor(node string) *command {
	if i := slices.IndexFunc(c.commands, func(cmd *command) bool { return cmd.removes(node) }); i >= 0 {
		return c.commands[i]
	}
	return nil
}

func (c *Controller) begin(cmd *command) {
	c.commands = append(c.commands, cmd)
	c.updateReservation(cmd)
}

// updateReservation tells package policy of a change in a move's requestedSizes.
func (c *Controller) updateReservation(cmd *command) {
	c.sendReservations()
	cmd.reservedAt = time.Now()
}

func (c *Controller) sendReservations() {
	reservations := map[string]policy.Reservation{}
	for _, cmd := range c.commands {
		for _, id := range cmd.reservedPools() {
			if earlier, found := reservations[id]; !found || cmd.requestedSizes[id] > earlier.Size {
				reservations[id] = policy.Reservation{Size: cmd.requestedSizes[id], Setting: cmd.reason.setting, Node: cmd.nodes[0].name}
			}
		}
	}
	c.Policy.SetReservations(reservations)
}

// end forgets a move. If a node of it is still cordoned or tainted, restoreLeftovers undoes that.
func (c *Controller) end(cmd *command) {
	c.commands = slices.DeleteFunc(c.commands, func(other *command) bool { return other == cmd })
	c.sendReservations()
}

// advance runs the current step of a move, and undoes the move if the step fails or
// passes its deadline.
func (c *Controller) advance(ctx context.Context, cmd *command, now time.Time) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	old := cmd.nodes[0]
	p, managed := c.Pools.Snapshot().Get(old.pool)
	node, registered := c.Cluster.Node(old.providerID)
	if !managed || !registered || !stateOf(p, old.providerID).Live() {
		c.finishNode(cmd, now)
		return
	}

	err := c.checkMayDisrupt(now)
	if !cmd.reason.enabledIn(p) {
		err = errors.New(cmd.reason.setting + " was turned off")
	}
	if err == nil {
		err = c.takeStep(ctx, cmd, p, node, now)
	}
	if retryable, ok := errors.AsType[retryableError](err); ok {
		cmd.waitingOn, err = retryable.error, nil
	}
	if limit := c.progressDeadlineOf(cmd); err == nil && now.Sub(cmd.since) > limit {
		err = fmt.Errorf("no progress in %s while %s: %w", limit, cmd.step, cmp.Or(cmd.waitingOn, context.DeadlineExceeded))
	}
	// A node must not be uncordoned while its instance may be about to terminate.
	if err != nil && now.Sub(cmd.deleteSent) > deleteMayApplyFor && !errors.Is(ctx.Err(), context.Canceled) {
		c.undo(cmd, err, now)
	}
}

// checkMayDisrupt returns the reason why no node may be replaced now, or nil.
func (c *Controller) checkMayDisrupt(now time.Time) error {
	switch paused, known := c.Paused(); {
	case paused:
		return withFix(errors.New("nodeweir is paused"), "run nodeweir resume")
	case !c.calledByAutoscaler(now):
		return withFix(errors.New("the autoscaler is not calling this replica"), "check that the autoscaler is running and can reach nodeweir")
	case !c.Cluster.Synced():
		return retryableError{withFix(errors.New("the cluster cannot be watched"), "run nodeweir doctor to check nodeweir's access to the API server")}
	case !known:
		return retryableError{withFix(errors.New("the pause switch cannot be read"), "let nodeweir get the ConfigMap nodeweir-pause")}
	}
	return nil
}

// finishNode moves on to the command's next node, or ends the command. It is called once the first node
// is gone or terminating, whoever terminated it.
func (c *Controller) finishNode(cmd *command, now time.Time) {
	old := cmd.nodes[0]
	if !cmd.deleteSent.IsZero() {
		c.recordEvent(old, cmd.reason.done, "it was drained, and its instance is being terminated")
		if cmd.reason == forAge {
			c.metrics.rotations.WithLabelValues(old.pool, "rotated").Inc()
		} else {
			c.metrics.consolidatedNodes.WithLabelValues(old.pool, "removed").Inc()
		}
	}
	if len(cmd.nodes) > 1 {
		cmd.nodes = cmd.nodes[1:]
		if cmd.step != waitingForRoom {
			cmd.enter(waitingForTurn, now)
		}
		c.sendReservations()
		return
	}
	if cmd.consolidation != nil && cmd.step != waitingForRoom {
		c.metrics.consolidations.WithLabelValues("done").Inc()
		c.metrics.saving.Add(max(0, cmd.consolidation.Saving))
		if c.OnMoved != nil {
			c.OnMoved(*cmd.consolidation)
		}
	}
	c.end(cmd)
}

// undo stops a move that cannot continue.
func (c *Controller) undo(cmd *command, cause error, now time.Time) {
	detail := cause.Error()
	if cmd.reason == forAge {
		c.metrics.rotations.WithLabelValues(cmd.nodes[0].pool, "undone").Inc()
		if wait := c.backOffRotation(cmd.nodes[0], cause, now); wait > 0 {
			detail += fmt.Sprintf("; next try in %s at the earliest", wait)
		}
	} else {
		c.metrics.consolidations.WithLabelValues("undone").Inc()
		c.backOffConsolidation(cmd, cause, now)
		c.sequence = nil
	}
	for _, old := range cmd.nodes {
		c.recordEvent(old, cmd.reason.undone, detail)
	}
	c.end(cmd)
}
