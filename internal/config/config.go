// Package config reads nodeweir's config file and the autoscaler's pool flags into one
// checked value. It knows no cloud: each supplies a CloudSchema for its own part.
package config

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Config is a checked configuration, with defaults filled in.
type Config struct {
	Clouds []Cloud
	Guard  Guard
	Pools  PoolRules
}

// Mode is what the guard does with its verdicts.
type Mode string

// The guard's modes.
const (
	Enforce  Mode = "enforce"
	Observe  Mode = "observe"
	Disabled Mode = "disabled"
)

// Preference is how the guard chooses among the pools that could grow.
type Preference string

// The preferences.
const (
	// PreferNone leaves the choice to the autoscaler's next expander.
	PreferNone     Preference = "none"
	PreferCheapest Preference = "cheapest"
)

// Guard configures the guard.
type Guard struct {
	Mode   Mode
	Prefer Preference
	// MaxHold bounds how long a pod waits on an existing node or on a volume.
	MaxHold time.Duration
}

// Pool is the settings of one pool, merged from the rules that match it.
type Pool struct {
	Min, Max *int
	// WarmUp is zero where the default applies, which depends on whether nodes have accelerators.
	WarmUp      time.Duration
	Template    Template
	HourlyPrice *float64
	Autoscaler  AutoscalingOptions
	Policy
}

// Template is what the operator declares about a pool's nodes.
type Template struct {
	Labels      map[string]string
	Taints      []corev1.Taint
	Allocatable corev1.ResourceList
}
