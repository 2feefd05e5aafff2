// Package status is what a nodeweir knows, in the form that its commands show.
// A running nodeweir publishes it in a ConfigMap, so that reading it takes
// Kubernetes rights and no port.
package status

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The effects that begin the faults of two background tasks. The doctor knows those by them.
const (
	NoPoolServed  = "no pool is served"
	ConfigRefused = "the last good config stays in force"
)

// Status is one nodeweir at one moment.
type Status struct {
	Time time.Time `json:"time"`
	// Server is nil in a status that a command worked out for itself.
	Server *Server `json:"server,omitempty"`
	Pools  []Pool  `json:"pools"`
	// Faults and Warnings are those that belong to no one pool.
	Faults   []string `json:"faults,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// Server is what only a running nodeweir knows.
type Server struct {
	Version string `json:"version"`
	// Replica is the host's name, which in a cluster is the pod's.
	Replica      string    `json:"replica"`
	Started      time.Time `json:"started"`
	Ready        bool      `json:"ready"`
	ExpanderOnly bool      `json:"expanderOnly"`
	// LastCall is when the autoscaler last called either service.
	LastCall time.Time `json:"lastCall,omitzero"`
	Guard    Guard     `json:"guard"`
}

// Pool is one managed or refused group.
type Pool struct {
	ID     string `json:"id"`
	Name   string `json:"name"`
	Min    int    `json:"min"`
	Max    int    `json:"max"`
	Target int    `json:"target"`
	// Type and Zones are those of a new instance.
	Type      string     `json:"type,omitempty"`
	Zones     []string   `json:"zones,omitempty"`
	Spot      bool       `json:"spot,omitempty"`
	Instances []Instance `json:"instances"`
	// WarmUp is how long after its order a node may take to be usable.
	WarmUp metav1.Duration `json:"warmUp"`
	// RaisesMin reports a policy that needs the autoscaler to enforce minimums.
	RaisesMin bool `json:"raisesMin,omitempty"`
	// Options are the autoscaler's per-group options that the config or the cloud sets.
	Options map[string]string `json:"options,omitempty"`

	// Policy is nil for a pool that has none.
	Policy *Policy `json:"policy,omitempty"`

	Refusal      string    `json:"refusal,omitempty"`
	Faults       []string  `json:"faults,omitempty"`
	Warnings     []string  `json:"warnings,omitempty"`
	FailingSince time.Time `json:"failingSince,omitzero"`

	// Template is the Node that the autoscaler is told a new instance will be.
	// When there is none, Refusal or Faults says why.
	Template       *corev1.Node `json:"template,omitempty"`
	TemplateSource string       `json:"templateSource,omitempty"`
}

// Learned reports whether real nodes have confirmed the pool's template.
func (p Pool) Learned() bool { return p.TemplateSource == "learned" }

// LaunchError is that of the first instance that failed to launch, if any.
func (p Pool) LaunchError() string {
	for _, instance := range p.Instances {
		if instance.LaunchError != "" {
			return instance.LaunchError
		}
	}
	return ""
}

// Stale reports that the nodeweir that published s has missed its heartbeats,
// and so has most likely stopped.
func (s Status) Stale(now time.Time) bool { return now.Sub(s.Time) > 3*heartbeat }
