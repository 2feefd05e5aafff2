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
	// repeatAfter is within the hour for which an API server keeps an Event.
	repeatAfter = 50 * time.Minute
	// mostSetbacksShown keeps a pool of stuck nodes from flooding the status.
	mostSetbacksShown = 3
)

// Report is where rotation stands in one pool.
type Report struct {
	NextExpiry Expiry
	// Activity describes the rotation that is under way, if one is.
	Activity string
	Warnings condition.List
}

// telling is the last Event on a node.
type telling struct {
	reason, detail string
	at             time.Time
}

// tell logs, and records an Event, unless it has lately said the same.
func (r *Controller) tell(c *course, node *corev1.Node, reason, detail string, now time.Time) {
	if last := c.told[node.Name]; last.reason == reason && last.detail == detail && now.Sub(last.at) < repeatAfter {
		return
	}
	c.told[node.Name] = telling{reason, detail, now}
	kind, level := corev1.EventTypeNormal, slog.LevelInfo
	if reason == blockedReason || reason == undoneReason {
		kind, level = corev1.EventTypeWarning, slog.LevelWarn
	}
	r.Events.Event(node, kind, reason, detail)
	r.Log.Log(context.Background(), level, "rotation", "event", reason, "pool", c.pool.ID, "node", node.Name, "detail", detail)
}

// Report describes a pool as of the last tick. It is empty if nothing rotates there.
func (r *Controller) Report(p *pool.Pool) Report { return (*r.reports.Load())[p.ID] }

// Fault says what keeps rotation from working in any pool, if anything.
func (r *Controller) Fault() error { return *r.fault.Load() }

func (r *Controller) publish(now time.Time) {
	reports := make(map[string]Report, len(r.courses))
	for id, c := range r.courses {
		reports[id] = c.report(r.Policy.Report(c.pool).PacedUntil, now)
		r.overdue.WithLabelValues(id).Set(float64(c.overdue(now)))
	}
	r.reports.Store(&reports)
}

func (c *course) report(pacedUntil, now time.Time) Report {
	// A node that has been passed over takes no turn, and has a warning of its own.
	queue := *c.plan
	queue.expiries = slices.DeleteFunc(slices.Clone(c.expiries), func(e expiry) bool { return c.setbacks[e.Node].cause != nil })
	report := queue.report(pacedUntil, now)
	if len(c.expiries) > 0 {
		report.NextExpiry = c.expiries[0].Expiry
	}
	if rot := c.rotation; rot != nil {
		report.Activity = fmt.Sprintf("node %s is %s", rot.node, rot.step)
		if rot.waitingOn != nil {
			report.Activity += ": " + rot.waitingOn.Error()
		}
	} else if c.blocked != nil && c.hasWork(now) {
		report.Warnings = append(report.Warnings, condition.New(condition.RotationBlocked, "no node is being rotated: "+c.blocked.Error(), ""))
	}
	passedOver := slices.DeleteFunc(slices.Sorted(maps.Keys(c.setbacks)), c.rotates)
	for _, node := range passedOver[:min(len(passedOver), mostSetbacksShown)] {
		report.Warnings = append(report.Warnings, condition.New(condition.RotationBlocked, fmt.Sprintf("node %s is due but cannot be rotated: %v", node, c.setbacks[node].cause), ""))
	}
	if more := len(passedOver) - mostSetbacksShown; more > 0 {
		report.Warnings = append(report.Warnings, condition.New(condition.RotationBlocked, fmt.Sprintf("%d more nodes cannot be rotated: see their Events", more), ""))
	}
	return report
}
