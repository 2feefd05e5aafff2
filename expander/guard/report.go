package guard

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/config"
)

// maxReportedHolds keeps a report small enough for a ConfigMap.
const maxReportedHolds = 500

// Report is the guard's state, for the status.
type Report struct {
	Mode   config.Mode
	Prefer config.Preference
	Paused bool
	// Stale says why the guard is allowing everything for now.
	Stale string
	// Warnings say how the autoscaler has bypassed the guard.
	Warnings    condition.List
	LastVerdict time.Time
	// Holds are the latest, newest first.
	Holds []PodHold
	// Gained is the recent change in each pool's instances, by its ID, if growth buys larger nodes.
	Gained map[string]int
}

// PodHold is the last thing that the guard found about a pod.
type PodHold struct {
	Namespace string
	Name      string
	UID       types.UID
	Reason    Reason
	// Message completes the sentence "No node is added, because".
	Message string
	// Instance is the provider ID of the node that the pod is expected on.
	Instance string
	At       time.Time
	// Until is when the hold ends at the latest; zero for NeverFits.
	Until time.Time
}

// Report describes the guard as it is now.
func (g *Guard) Report() Report {
	settings := g.settings.Load()
	report := Report{Mode: settings.Mode, Prefer: settings.Prefer, Paused: g.config.Paused(), Warnings: g.bypasses.warnings(time.Now())}
	if err := g.config.Cluster.Stale(); err != nil {
		report.Stale = err.Error()
	}
	if g.prefersCheapest() {
		report.Gained = g.sizeHistory.recentGains(time.Now())
	}
	report.LastVerdict, report.Holds = g.reporter.recent()
	return report
}

func (r *reporter) recent() (lastVerdict time.Time, holds []PodHold) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for uid, entry := range r.pods {
		if h := entry.hold; h.reason != "" && h.reason != Gone {
			holds = append(holds, PodHold{entry.pod.Namespace, entry.pod.Name, uid, h.reason, h.String(), h.providerID, entry.at, h.expiresAt})
		}
	}
	slices.SortFunc(holds, func(a, b PodHold) int { return cmp.Or(b.At.Compare(a.At), cmp.Compare(a.UID, b.UID)) })
	return r.lastVerdict, holds[:min(len(holds), maxReportedHolds)]
}
