// Package status holds the plain types that describe a nodeweir and its pools.
// They are both the JSON that commands print and the content of the ConfigMap
// nodeweir-status, so a field may be added but never renamed or removed.
package status

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// HeartbeatInterval is how often an unchanged status is published, to show that
// its nodeweir still runs.
const HeartbeatInterval = time.Minute

// Status is one nodeweir at one moment.
type Status struct {
	Time time.Time `json:"time"`
	// Server is nil in a preview, which a command computes from a config.
	Server *Server `json:"server,omitempty"`
	Pools  []Pool  `json:"pools"`
	// Consolidation is nil unless a pool sets consolidateAfter.
	Consolidation *Consolidation `json:"consolidation,omitempty"`
	// Saved is carried on from one replica to the next. It is zero in a preview.
	Saved Saved `json:"saved,omitzero"`
	// Conditions are those that belong to no single pool.
	Conditions `json:"conditions,omitzero"`
}

// Consolidation describes the moves to cheaper nodes. If a move is blocked because a node
// cannot be drained, that is among the status's warnings.
type Consolidation struct {
	InProgress []string `json:"inProgress,omitempty"`
	// Next describes the next move, or says why there is none.
	Next string `json:"next"`
}

// Server is what only a running nodeweir knows.
type Server struct {
	Version string `json:"version"`
	// Replica is the host's name, which in a cluster is the pod's.
	Replica      string    `json:"replica"`
	Started      time.Time `json:"started"`
	Ready        bool      `json:"ready"`
	ExpanderOnly bool      `json:"expanderOnly"`
	// LastCall is when the autoscaler last called the provider or the expander.
	LastCall time.Time `json:"lastCall,omitzero"`
	Guard    Guard     `json:"guard"`
	// AutoscalerOptions are the scale-down flags that an autoscaler in nodeweir's pod is given.
	AutoscalerOptions map[string]string `json:"autoscalerOptions,omitempty"`
}

// Guard is the guard's state.
type Guard struct {
	// Mode is a config.Mode.
	Mode string `json:"mode"`
	// Prefer is a config.Preference.
	Prefer string `json:"prefer,omitempty"`
	Paused bool   `json:"paused,omitempty"`
	// Stale says why the guard's view of the cluster is out of date. While it is
	// set, the guard fails open.
	Stale string `json:"stale,omitempty"`
	// Conditions warn that the autoscaler has bypassed the guard.
	Conditions  `json:"conditions,omitzero"`
	LastVerdict time.Time `json:"lastVerdict,omitzero"`
	// Holds are the most recent ones, newest first.
	Holds []PodHold `json:"holds,omitempty"`
	// Gained is the recent change in each pool's instances, by its ID, if growth buys larger nodes.
	Gained map[string]int `json:"gained,omitempty"`
}

// PodHold is the guard's latest reason to keep a pod from causing a scale-up.
type PodHold struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
	// Reason is a guard.Reason.
	Reason string `json:"reason"`
	// Message completes the sentence "No node is added, because".
	Message string `json:"message"`
	// Instance is the provider ID of the node that the pod is expected on.
	Instance string    `json:"instance,omitempty"`
	At       time.Time `json:"at"`
	// Until is when the hold expires. It is zero for the reason NeverFits.
	Until time.Time `json:"until,omitzero"`
}

// Stale reports whether the nodeweir that published s has missed its
// heartbeats, and so has most likely stopped.
func (s Status) Stale(now time.Time) bool { return now.Sub(s.Time) > 3*HeartbeatInterval }

// Find returns the pool with the given ID, or the only one with that name.
func (s Status) Find(name string) (Pool, error) {
	name = strings.TrimSpace(name)
	var named []Pool
	var ids, similar []string
	for _, p := range s.Pools {
		switch {
		case p.ID == name:
			return p, nil
		case p.Name == name:
			named, ids = append(named, p), append(ids, p.ID)
		case strings.Contains(strings.ToLower(p.Name), strings.ToLower(name)):
			similar = append(similar, p.Name)
		}
	}
	const mostSuggestions = 5
	switch {
	case len(named) == 1:
		return named[0], nil
	case len(named) > 1:
		return Pool{}, fmt.Errorf("several pools are named %q, so give the ID of one: %s", name, strings.Join(ids, ", "))
	case len(similar) > 0:
		return Pool{}, fmt.Errorf("no pool is named %q: did you mean %s?", name, strings.Join(similar[:min(len(similar), mostSuggestions)], " or "))
	}
	return Pool{}, fmt.Errorf("no pool is named %q: nodeweir pools lists them", name)
}
