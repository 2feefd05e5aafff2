package status

import (
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The keys of Pool.Options and Server.AutoscalerOptions that commands read.
const (
	ScaleDownUtilizationThreshold    = "scaleDownUtilizationThreshold"
	ScaleDownGPUUtilizationThreshold = "scaleDownGpuUtilizationThreshold"
	ScaleDownUnneededTime            = "scaleDownUnneededTime"
	ScaleDownUnreadyTime             = "scaleDownUnreadyTime"
	ScaleDownDelayAfterAdd           = "scaleDownDelayAfterAdd"
	ScaleDownDelayTypeLocal          = "scaleDownDelayTypeLocal"
	ZeroOrMaxNodeScaling             = "zeroOrMaxNodeScaling"
	IgnoreDaemonSetsUtilization      = "ignoreDaemonSetsUtilization"
)

// Pool is one selected group, whether it is managed or refused.
type Pool struct {
	ID     string `json:"id"`
	Name   string `json:"name"`
	Min    int    `json:"min"`
	Max    int    `json:"max"`
	Target int    `json:"target"`
	// CanChooseZones reports that nodeweir, and not the cloud, picks the zone of a new instance.
	CanChooseZones bool `json:"choosesZones,omitempty"`
	// Type, Zones and Spot describe a new instance.
	Type      string     `json:"type,omitempty"`
	Zones     []string   `json:"zones,omitempty"`
	Spot      bool       `json:"spot,omitempty"`
	Instances []Instance `json:"instances"`
	// CapacityType is "on-demand", "spot" or "mixed", and Price is that of one node.
	// Both describe a new instance, and are left out if they are unknown.
	CapacityType string `json:"capacityType,omitempty"`
	Price        *Price `json:"price,omitempty"`
	// WarmUp is how long a node may take to become usable after it is ordered.
	WarmUp metav1.Duration `json:"warmUp"`
	// BootTime is how long that is expected to take. It is zero until a node has been seen to start.
	BootTime metav1.Duration `json:"bootTime,omitzero"`
	// RaisesMin is set if the pool's policy needs the autoscaler to enforce minimums.
	RaisesMin bool `json:"raisesMin,omitempty"`
	// DrainsNodes is set if the pool's policy has nodeweir itself drain nodes.
	DrainsNodes bool `json:"drainsNodes,omitempty"`
	// Consolidates is set if the pool sets consolidateAfter.
	Consolidates bool `json:"consolidates,omitempty"`
	// ConsolidateAfter and TargetUtilization are the pool's settings, if it has them.
	ConsolidateAfter  metav1.Duration `json:"consolidateAfter,omitzero"`
	TargetUtilization float64         `json:"targetUtilization,omitempty"`
	// Options are the autoscaler's per-group options that the config or the cloud sets.
	Options map[string]string `json:"options,omitempty"`

	// Policy is nil for a pool that has none.
	Policy *Policy `json:"policy,omitempty"`
	// Demand says when and why the minimum was raised for pods that are still pending.
	Demand []string `json:"demand,omitempty"`

	Conditions `json:"conditions,omitzero"`
	// FailingSince is when launches began to fail. It is zero once one succeeds.
	FailingSince time.Time `json:"failingSince,omitzero"`
	// FailedAt is when a launch was last seen failing, to the minute.
	FailedAt time.Time `json:"failedAt,omitzero"`
	// Backoff is nil unless the autoscaler is keeping away from the pool after a failed scale-up.
	Backoff *Backoff `json:"backoff,omitempty"`

	// Template is the Node that a new instance is expected to become. When it is
	// nil, Refusal or Faults says why.
	Template       *corev1.Node `json:"template,omitempty"`
	TemplateSource string       `json:"templateSource,omitempty"`
	// TemplateValues say where each part of Template came from.
	TemplateValues []TemplateValue `json:"templateValues,omitempty"`
}

// TemplateValue is one resource, label or taint of a template.
type TemplateValue struct {
	Field  string `json:"field"`
	Source string `json:"source"`
	// Amount is a resource's allocatable amount. If it is an estimate, Least is the least that it may turn out to be.
	Amount string `json:"amount,omitempty"`
	Least  string `json:"least,omitempty"`
}

// Price is what a node costs.
type Price struct {
	// Hourly is in US dollars.
	Hourly    float64 `json:"hourly"`
	Estimated bool    `json:"estimated"`
	// Error is the fraction of Hourly by which an estimate may be off.
	Error float64 `json:"error,omitempty"`
}

// Instance is one member of a pool, or a placeholder for one that is ordered.
type Instance struct {
	ID string `json:"id"`
	// State is a cloud.State.
	State string `json:"state"`
	// Phase is a lifecycle.Phase. It is empty in a preview without a cluster.
	Phase       string    `json:"phase,omitempty"`
	Zone        string    `json:"zone,omitempty"`
	Type        string    `json:"type,omitempty"`
	Created     time.Time `json:"created,omitzero"`
	LaunchError string    `json:"launchError,omitempty"`
	// StuckTaints are the taints that kept its node from starting in time.
	StuckTaints []corev1.Taint `json:"stuckTaints,omitempty"`
	// Outdated is set unless it is known to have the current launch configuration.
	Outdated bool `json:"outdated,omitempty"`
}

// Policy is the state of a pool's policy.
type Policy struct {
	// Minimum is the one that the autoscaler sees. SetBy names the setting behind it.
	Minimum int    `json:"minimum"`
	SetBy   string `json:"setBy"`
	// MinimumUntil is the earliest time at which Minimum falls by itself, if it is due to.
	MinimumUntil time.Time `json:"minimumUntil,omitzero"`
	// NextSchedule is the schedule that opens next.
	NextSchedule Opening `json:"nextSchedule,omitzero"`
	// Unmet is set if the autoscaler has had time to reach Minimum, and has not.
	Unmet bool `json:"unmet,omitempty"`
	// RemovalsBlocked says why no ready node may be removed now. It is empty if one may.
	RemovalsBlocked string `json:"removalsHeld,omitempty"`
	// RemovalsBlockedUntil is set if that is minInterval or a closed window.
	RemovalsBlockedUntil time.Time `json:"removalsHeldUntil,omitzero"`
	NextExpiry           Expiry    `json:"nextExpiry,omitzero"`
	// Rotation describes the rotation that is in progress.
	Rotation string `json:"rotation,omitempty"`
}

// Backoff is a time in which the autoscaler does not grow a pool.
type Backoff struct {
	// Cause is the error that the autoscaler got, usually the cloud's.
	Cause string    `json:"cause"`
	Since time.Time `json:"since"`
	// NextTry is worked out from the failures that nodeweir has seen. The autoscaler does not publish it.
	NextTry time.Time `json:"nextTry"`
}

func (b Backoff) String() string {
	return "it is in the autoscaler's backoff until about " + b.NextTry.UTC().Format(time.RFC3339) + ", after this error: " + strings.TrimSuffix(b.Cause, ".")
}

// Opening is when a schedule raises a pool's minimum.
type Opening struct {
	Min int       `json:"min"`
	At  time.Time `json:"at"`
}

// Expiry is when a node is due to be rotated.
type Expiry struct {
	Node string    `json:"node"`
	At   time.Time `json:"at"`
}

// Learned reports whether real nodes have confirmed the pool's template.
func (p Pool) Learned() bool { return p.TemplateSource == "learned" }

// LaunchError returns the error of the first instance that failed to launch, if any.
func (p Pool) LaunchError() string {
	for _, instance := range p.Instances {
		if instance.LaunchError != "" {
			return instance.LaunchError
		}
	}
	return ""
}
