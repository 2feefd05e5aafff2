package guard

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeweir/nodeweir/internal/config"
)

// maxReportedHolds keeps a report small enough for a ConfigMap.
const maxReportedHolds = 500

// Report is the guard's state, for people.
type Report struct {
	Mode   config.Mode `json:"mode"`
	Paused bool        `json:"paused,omitempty"`
	// Stale says why the guard is allowing everything for now.
	Stale string `json:"stale,omitempty"`
	// Warnings say how the autoscaler has got past the guard, with the fix.
	Warnings    []string  `json:"warnings,omitempty"`
	LastVerdict time.Time `json:"lastVerdict,omitzero"`
	// Holds are the latest, newest first.
	Holds []PodHold `json:"holds,omitempty"`
}

// PodHold is the last thing that the guard found about a pod.
type PodHold struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
	Reason    Reason    `json:"reason"`
	// Message completes the sentence "No node is added, because".
	Message string `json:"message"`
	// Instance is the provider ID of the node that the pod is expected on.
	Instance string    `json:"instance,omitempty"`
	At       time.Time `json:"at"`
	// Until is when the hold ends at the latest; zero for NeverFits.
	Until time.Time `json:"until,omitzero"`
}

// Report describes the guard as it is now.
func (g *Guard) Report() Report {
	report := Report{Mode: g.settings.Load().Mode, Paused: g.config.Paused(), Warnings: g.wiring.warnings(time.Now())}
	if err := g.config.Cluster.Stale(); err != nil {
		report.Stale = err.Error()
	}
	report.LastVerdict, report.Holds = g.teller.recent()
	return report
}

func (t *teller) recent() (lastVerdict time.Time, holds []PodHold) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for uid, entry := range t.told {
		if h := entry.hold; h.reason != "" && h.reason != Gone {
			holds = append(holds, PodHold{entry.pod.Namespace, entry.pod.Name, uid, h.reason, h.String(), h.instance, entry.at, h.until})
		}
	}
	slices.SortFunc(holds, func(a, b PodHold) int { return cmp.Or(b.At.Compare(a.At), cmp.Compare(a.UID, b.UID)) })
	return t.lastAsked, holds[:min(len(holds), maxReportedHolds)]
}
