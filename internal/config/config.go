// Package config reads nodeweir's config file and the autoscaler's pool flags
// into one checked value.
package config

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// Config is a checked configuration, with defaults filled in.
type Config struct {
	Clouds []Cloud
	Guard  Guard
	Pools  PoolRules
}

// Cloud selects groups in one cloud. Exactly one field is set.
type Cloud struct {
	AWS *AWS
	GCE *GCE
}

// AWS selects the Auto Scaling groups of one region that carry all of Tags,
// and those in Names.
type AWS struct {
	// Region, when empty, is found as the SDK finds it.
	Region string
	// RoleARN is a role to assume.
	RoleARN  string
	Endpoint string
	// Tags with an empty value match any value.
	Tags  map[string]string
	Names []string
}

// GCE selects the managed instance groups of one project whose name starts
// with one of NamePrefixes or is in Names.
type GCE struct {
	// Project and Locations, when empty, come from the metadata server.
	Project string
	// Locations are zones or regions. A region covers its regional groups and
	// the zonal groups in its zones.
	Locations []string
	// Regional widens a location taken from the metadata server to its region.
	Regional     bool
	Endpoint     string
	NamePrefixes []string
	// Names are bare names, looked for in Locations, or group URLs.
	Names []string
}

// Mode is what the guard does with its verdicts.
type Mode string

// The guard's modes.
const (
	Enforce  Mode = "enforce"
	Observe  Mode = "observe"
	Disabled Mode = "disabled"
)

// Guard configures the guard.
type Guard struct {
	Mode Mode
	// MaxHold bounds how long a pod waits on an existing node or on a volume.
	MaxHold time.Duration
}

// Pool is the settings of one pool: the sum of the rules that match it.
type Pool struct {
	Min, Max *int
	// WarmUp is zero where the default applies, which depends on the machine.
	WarmUp      time.Duration
	Template    Template
	HourlyPrice *float64
	Autoscaler  cloud.Options
	Policy
}

// Template is what the operator declares about a pool's nodes.
type Template struct {
	Labels      map[string]string
	Taints      []corev1.Taint
	Allocatable corev1.ResourceList
}
