package disruption

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/provider/consolidation"
	"github.com/nodeweir/nodeweir/provider/pool"
)

const blockedReason = "RotationBlocked"

const (
	// repeatEventAfter is less than the hour for which the API server keeps an Event (--event-ttl).
	repeatEventAfter = 50 * time.Minute
	// maxBlockedNodesShown keeps a pool of stuck nodes from flooding the status.
	maxBlockedNodesShown = 3
)

// Report is the current state of rotation in one pool.
type Report struct {
	NextExpiry Expiry
	// Activity describes the rotation that is under way, if one is.
	Activity string
	Warnings condition.List
}

// ConsolidationReport is the current state of consolidation. It is empty if no pool sets consolidateAfter.
type ConsolidationReport struct {
	// Moves describes the moves that are in progress.
	Moves []string
	// Next describes the next move, or says why there is none.
	Next string
	// Blocked names nodes that a move would remove, with what keeps each.
	Blocked condition.List
}

// recordedEvent is the last RotationBlocked Event of a node.
type recordedEvent struct {
	detail string
	at     time.Time
}

// recordEvent logs and records an Event on a node, which may have gone.
func (c *Controller) recordEvent(old oldNode, reason, detail string) {
	node, registered := c.Cluster.Node(old.providerID)
	if !registered {
		node = new(corev1.Node)
		node.Name = old.name
	}
	kind, level := corev1.EventTypeNormal, slog.LevelInfo
	if reason == blockedReason || reason == forAge.undone || reason == forCost.undone {
		kind, level = corev1.EventTypeWarning, slog.LevelWarn
	}
	c.Events.Event(node, kind, reason, detail)
	c.Log.Log(context.Background(), level, "replacing a node", "event", reason, "pool", old.pool, "node", old.name, "detail", detail)
}

// recordBlocked records an Event, unless the same one was recorded recently.
func (c *Controller) recordBlocked(s *rotationState, node *corev1.Node, cause error, now time.Time) {
	detail := cause.Error() + "; " + fixFor(cause)
	if last := s.lastEvents[node.Name]; last.detail != detail || now.Sub(last.at) >= repeatEventAfter {
		s.lastEvents[node.Name] = recordedEvent{detail, now}
		c.recordEvent(oldNode{node.Name, node.Spec.ProviderID, s.pool.ID}, blockedReason, detail)
	}
}

// Consolidation describes consolidation as of the last tick.
func (c *Controller) Consolidation() ConsolidationReport { return *c.consolidation.Load() }

// Report describes a pool as of the last tick. It is empty if nothing rotates there.
func (c *Controller) Report(p *pool.Pool) Report { return (*c.reports.Load())[p.ID] }

// Fault says what keeps all nodes from being replaced, if anything.
func (c *Controller) Fault() error { return *c.fault.Load() }

func (c *Controller) publish(now time.Time) {
	reports := make(map[string]Report, len(c.rotationStates))
	for id, s := range c.rotationStates {
		reports[id] = s.report(c.rotationIn(id), c.Policy.Report(s.pool).MinIntervalUntil, now)
		c.metrics.overdue.WithLabelValues(id).Set(float64(s.overdue(now)))
	}
	c.reports.Store(&reports)

	report := c.search.report
	if c.sequence != nil {
		report.Next = "none until the moves that have started are done"
	}
	for _, cmd := range c.commands {
		if cmd.reason == forCost {
			report.Moves = append(report.Moves, cmd.describe()+"; "+cmd.activity())
		}
	}
	c.consolidation.Store(&report)
}

func describeSearch(result consolidation.Result, state consolidation.ClusterState, now time.Time) (report ConsolidationReport) {
	names := slices.Sorted(maps.Keys(result.Blocked))
	for _, node := range names[:min(len(names), maxBlockedNodesShown)] {
		cause := result.Blocked[node]
		report.Blocked = append(report.Blocked, condition.New(condition.ConsolidationBlocked, fmt.Sprintf("node %s is worth replacing, but cannot be drained: %v", node, cause), fixFor(cause)))
	}
	switch {
	case len(result.Ready) > 0:
		report.Next = result.Ready[0].String() + ", now"
	case result.Next != nil && result.WaitingOn != nil:
		report.Next = fmt.Sprintf("%s, but not while %v", result.Next, result.WaitingOn)
	case result.Next != nil && result.NotBefore.After(now):
		report.Next = fmt.Sprintf("%s, at %s if it is still worthwhile", result.Next, result.NotBefore.UTC().Format(time.RFC3339))
	case result.Next != nil:
		report.Next = result.Next.String() + ", once the saving has lasted long enough to pay for the move"
	case len(names) > 0:
		report.Next = "none, because " + phrase.Named("node", names) + " cannot be drained"
	case !slices.ContainsFunc(state.Pools, func(p *consolidation.Pool) bool { return p.MaxRemove > 0 }):
		report.Next = "none, because no pool with consolidateAfter is above its minimum"
	default:
		report.Next = "none, because no cheaper nodes would hold the pods and save enough to pay for the move"
	}
	return report
}

func (s *rotationState) report(rotation *command, minIntervalUntil, now time.Time) Report {
	// A node in backoff delays no other, and has a warning of its own.
	queue := *s.expiryPlan
	queue.expiries = slices.DeleteFunc(slices.Clone(s.expiries), func(e plannedExpiry) bool { return s.backoffs[e.Node].cause != nil })
	report := queue.report(minIntervalUntil, now)
	if len(s.expiries) > 0 {
		report.NextExpiry = s.expiries[0].Expiry
	}
	if rotation != nil {
		report.Activity = rotation.activity()
	} else if s.blocked != nil && s.hasWork(now) {
		report.Warnings = append(report.Warnings, condition.New(condition.RotationBlocked, "no node is being rotated: "+s.blocked.Error(), fixFor(s.blocked)))
	}
	blockedNodes := slices.DeleteFunc(slices.Sorted(maps.Keys(s.backoffs)), func(node string) bool { return rotation != nil && rotation.removes(node) })
	for _, node := range blockedNodes[:min(len(blockedNodes), maxBlockedNodesShown)] {
		cause := s.backoffs[node].cause
		report.Warnings = append(report.Warnings, condition.New(condition.RotationBlocked, fmt.Sprintf("node %s is due but cannot be rotated: %v", node, cause), fixFor(cause)))
	}
	if more := len(blockedNodes) - maxBlockedNodesShown; more > 0 {
		report.Warnings = append(report.Warnings, condition.New(condition.RotationBlocked, fmt.Sprintf("%d more nodes cannot be rotated", more), "see their Events for the reasons"))
	}
	return report
}
