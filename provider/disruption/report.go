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
	"github.com/nodeweir/nodeweir/provider/pool"
)

// The reasons of the Events on a node.
const (
	startedReason  = "RotationStarted"
	drainingReason = "RotationDraining"
	rotatedReason  = "Rotated"
	blockedReason  = "RotationBlocked"
	undoneReason   = "RotationUndone"
)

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

// recordedEvent is the last Event that was recorded on a node.
type recordedEvent struct {
	reason, detail string
	at             time.Time
}

// recordEvent logs and records an Event, unless the same one was recorded recently.
func (c *Controller) recordEvent(s *poolState, node *corev1.Node, reason, detail string, now time.Time) {
	if last := s.lastEvents[node.Name]; last.reason == reason && last.detail == detail && now.Sub(last.at) < repeatEventAfter {
		return
	}
	s.lastEvents[node.Name] = recordedEvent{reason, detail, now}
	kind, level := corev1.EventTypeNormal, slog.LevelInfo
	if reason == blockedReason || reason == undoneReason {
		kind, level = corev1.EventTypeWarning, slog.LevelWarn
	}
	c.Events.Event(node, kind, reason, detail)
	c.Log.Log(context.Background(), level, "rotation", "event", reason, "pool", s.pool.ID, "node", node.Name, "detail", detail)
}

func (c *Controller) recordBlocked(s *poolState, node *corev1.Node, cause error, now time.Time) {
	c.recordEvent(s, node, blockedReason, cause.Error()+"; "+fixFor(cause), now)
}

// Report describes a pool as of the last tick. It is empty if nothing rotates there.
func (c *Controller) Report(p *pool.Pool) Report { return (*c.reports.Load())[p.ID] }

// Fault says what keeps rotation from working in any pool, if anything.
func (c *Controller) Fault() error { return *c.fault.Load() }

func (c *Controller) publish(now time.Time) {
	reports := make(map[string]Report, len(c.states))
	for id, s := range c.states {
		reports[id] = s.report(c.Policy.Report(s.pool).PacedUntil, now)
		c.overdue.WithLabelValues(id).Set(float64(s.overdue(now)))
	}
	c.reports.Store(&reports)
}

func (s *poolState) report(pacedUntil, now time.Time) Report {
	// A node in backoff delays no other, and has a warning of its own.
	queue := *s.expiryPlan
	queue.expiries = slices.DeleteFunc(slices.Clone(s.expiries), func(e expiry) bool { return s.backoffs[e.Node].cause != nil })
	report := queue.report(pacedUntil, now)
	if len(s.expiries) > 0 {
		report.NextExpiry = s.expiries[0].Expiry
	}
	if rot := s.rotation; rot != nil {
		report.Activity = fmt.Sprintf("node %s is %s", rot.node, rot.step)
		if rot.waitingOn != nil {
			report.Activity += ": " + rot.waitingOn.Error()
		}
	} else if s.blocked != nil && s.hasWork(now) {
		report.Warnings = append(report.Warnings, condition.New(condition.RotationBlocked, "no node is being rotated: "+s.blocked.Error(), fixFor(s.blocked)))
	}
	blockedNodes := slices.DeleteFunc(slices.Sorted(maps.Keys(s.backoffs)), s.rotates)
	for _, node := range blockedNodes[:min(len(blockedNodes), maxBlockedNodesShown)] {
		cause := s.backoffs[node].cause
		report.Warnings = append(report.Warnings, condition.New(condition.RotationBlocked, fmt.Sprintf("node %s is due but cannot be rotated: %v", node, cause), fixFor(cause)))
	}
	if more := len(blockedNodes) - maxBlockedNodesShown; more > 0 {
		report.Warnings = append(report.Warnings, condition.New(condition.RotationBlocked, fmt.Sprintf("%d more nodes cannot be rotated", more), "see their Events for the reasons"))
	}
	return report
}
