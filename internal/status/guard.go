package status

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeweir/nodeweir/expander/guard"
	"github.com/nodeweir/nodeweir/internal/config"
)

// Guard is the guard's state, for people.
type Guard struct {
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
	Namespace string       `json:"namespace"`
	Name      string       `json:"name"`
	UID       types.UID    `json:"uid"`
	Reason    guard.Reason `json:"reason"`
	// Message completes the sentence "No node is added, because".
	Message string `json:"message"`
	// Instance is the provider ID of the node that the pod is expected on.
	Instance string    `json:"instance,omitempty"`
	At       time.Time `json:"at"`
	// Until is when the hold ends at the latest; zero for NeverFits.
	Until time.Time `json:"until,omitzero"`
}

// DescribeGuard is the status of a guard.
func DescribeGuard(r guard.Report) Guard {
	g := Guard{Mode: r.Mode, Paused: r.Paused, Stale: r.Stale, Warnings: r.Warnings.Strings(), LastVerdict: r.LastVerdict}
	for _, hold := range r.Holds {
		g.Holds = append(g.Holds, PodHold(hold))
	}
	return g
}
