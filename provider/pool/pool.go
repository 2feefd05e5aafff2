// Package pool keeps what is known of the managed groups, and is the only
// package that changes them.
//
// A Store polls the clouds (poll.go, discover.go) and publishes an immutable
// Snapshot of Pools (publish.go). Increase, DecreaseTargetSize and Delete each
// take the pool's write lock, read the group, check the change and send it (write.go).
// pendingwrites.go explains how stale reads and lost replies are handled.
//
// An order is a part of a group's target for which no instance exists yet. A live
// instance is one that exists and counts towards the target.
package pool

import (
	"time"

	"k8s.io/utils/ptr"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// Pool is one group at one moment, with nodeweir's own writes already in it.
// It is never modified once it is in a Snapshot.
type Pool struct {
	ID   string
	Name string

	// Min and Max are the configured bounds, narrowed to the cloud's own.
	Min, Max int
	// Target is the group's, less any abandoned orders, plus an increase that is still being sent.
	Target int
	// Instances includes placeholders, in state Ordered, for the part of the
	// target that the cloud does not list. An instance's Created is zero if it
	// was in this process's first read of the group.
	Instances []cloud.Instance
	// InstancesChanging reports that instances are being added, removed or replaced.
	InstancesChanging bool
	// FailingSince is when launches began to fail with none succeeding since,
	// or zero. The instances concerned carry the LaunchError.
	FailingSince time.Time
	// FailedAt is when a launch was last seen failing. It stays set after the order is cancelled.
	FailedAt time.Time
	// DirectLaunchFailedAt is when direct launches last failed to deliver all of an increase, and
	// DirectLaunchFailingSince when that began to happen.
	DirectLaunchFailingSince, DirectLaunchFailedAt time.Time
	// FailedZones has the zones whose last direct launch failed, with its time.
	FailedZones map[string]time.Time
	// CanChooseZones reports that an increase can name zones now, because it would be a direct launch.
	// Otherwise the cloud picks them: the emptiest first, unless Unbalanced is set.
	CanChooseZones, Unbalanced bool
	// Uncancellable reports that the pool's orders could not be cancelled,
	// usually because the pool is at its minimum.
	Uncancellable bool

	// MachineSpec is nil until it has been looked up. If the lookup fails, Faults says why.
	MachineSpec *cloud.MachineSpec
	Settings    config.Pool
	// Prices are shared by all pools. Package price reads them.
	Prices cloud.PriceList
	// declaredOptions are the group's own, which are known even without a MachineSpec.
	declaredOptions config.AutoscalingOptions

	// Refusal says why the pool is not managed, and so not shown to the autoscaler.
	Refusal condition.Condition
	// Faults are failures to read the pool. Its other fields are the last known.
	Faults   condition.List
	Warnings condition.List
	// ReadAt is when the cloud last reported the pool.
	ReadAt time.Time
}

// Options are the autoscaler's per-group options. The config overrides the cloud's tags.
func (p *Pool) Options() config.AutoscalingOptions {
	if p.MachineSpec == nil {
		return p.Settings.Autoscaler.Over(p.declaredOptions)
	}
	return p.Settings.Autoscaler.Over(p.MachineSpec.Options)
}

// IsZeroOrMax reports whether the autoscaler adds and removes the pool's nodes only all at once.
func (p *Pool) IsZeroOrMax() bool { return ptr.Deref(p.Options().ZeroOrMaxNodeScaling, false) }
