package explain

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/expander/guard"
	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/status"
)

// Guard is the guard's decision about the pod.
type Guard struct {
	// Holding is set while the guard keeps a node from being added for the pod.
	Holding bool `json:"holding"`
	// Reason is why the last verdict held the pod. It is empty if there was no reason to.
	Reason guard.Reason `json:"reason,omitempty"`
	// Until is when the hold expires.
	Until   time.Time `json:"until,omitzero"`
	Message string    `json:"message"`
}

// explainGuard returns nil if there is neither a status nor an Event from the guard.
func explainGuard(pod *corev1.Pod, c Config, events map[string]corev1.Event) *Guard {
	event, hasEvent := events["nodeweir"]
	fromEvent := &Guard{Reason: guard.Reason(event.Reason), Message: "Its last Event says: " + describeEvent(event, c.Now)}
	if c.Status.Server == nil {
		if hasEvent {
			return fromEvent
		}
		return nil
	}
	if why := whyInactive(pod, c); why != "" {
		return &Guard{Message: why}
	}

	report := c.Status.Server.Guard
	switch i := slices.IndexFunc(report.Holds, func(h status.PodHold) bool { return h.UID == pod.UID }); {
	case i >= 0:
		return describeHold(report.Holds[i], config.Mode(report.Mode), c.Now)
	// The status has only the latest holds, and may be a few seconds old.
	case hasEvent:
		fromEvent.Message = "It lists no hold on this pod now. " + fromEvent.Message
		return fromEvent
	case report.LastVerdict.Before(pod.CreationTimestamp.Time):
		return &Guard{Message: "It does not hold this pod: the autoscaler has proposed no scale-up since the pod was made."}
	}
	return &Guard{Message: "It does not hold this pod."}
}

// whyInactive returns why the guard cannot be holding the pod, or "".
func whyInactive(pod *corev1.Pod, c Config) string {
	switch report := c.Status.Server.Guard; {
	case c.Status.Stale(c.Now):
		return "It seems to have stopped: nodeweir last reported " + phrase.Age(c.Now.Sub(c.Status.Time)) + " ago."
	case config.Mode(report.Mode) == config.Disabled:
		return "It is disabled."
	case report.Paused:
		return "It is paused, and holds no pod."
	case report.Stale != "":
		return "It holds no pod while it cannot see the cluster: " + report.Stale
	case cluster.OptsOutOfGuard(pod):
		return "It never holds this pod, which has opted out with the annotation " + cluster.OptOutAnnotation + "."
	}
	return ""
}

func describeHold(hold status.PodHold, mode config.Mode, now time.Time) *Guard {
	g := &Guard{Reason: guard.Reason(hold.Reason), Until: hold.Until}
	found := fmt.Sprintf("%s (%s, %s ago)", hold.Message, hold.Reason, phrase.Age(now.Sub(hold.At)))
	switch {
	case mode == config.Observe:
		g.Message = "It only observes. It found that " + found + "."
	case g.Reason == guard.NeverFits:
		g.Message = "It rules out one pool for this pod: " + found + "."
	case hold.Until.Before(now):
		g.Message = "Its hold has expired. It had found that " + found + "."
	default:
		g.Holding = true
		g.Message = fmt.Sprintf("No node is added, because %s. The hold ends in %s at the latest.", found, phrase.Age(hold.Until.Sub(now)))
	}
	return g
}
