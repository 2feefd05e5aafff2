// Package cloud is what nodeweir asks of a cloud. An implementation only
// translates: polling, ordering of writes and every safety rule live in the
// packages that call it, so that they hold for each cloud alike.
package cloud

import (
	"context"
	"time"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/config"
)

// Cloud is one account or project, narrowed to the groups that were selected.
// It is safe for concurrent use, but callers never overlap writes to one group.
//
// Each write takes the group as the caller last read it, because some APIs
// accept only an absolute size. Read and the writes retry only briefly: how long
// to go on is for the caller to say.
type Cloud interface {
	// List returns the selected groups in as few calls as the API allows.
	List(ctx context.Context) (Listing, error)
	// Read returns one listed group afresh, with its instances and launch errors.
	Read(ctx context.Context, id string) (Group, error)
	// Machine describes the node that a new instance of the group would be.
	// The answer holds until it expires or the group's MachineRevision changes.
	Machine(ctx context.Context, g Group) (MachineSpec, error)
	// Increase raises the group's target by delta. If g does not show an earlier
	// Increase whose outcome was unknown, this one takes its place: they never add up.
	Increase(ctx context.Context, g Group, delta int) error
	// Delete removes the named instances and lowers the target once for each.
	// After an error, any number of them may have been removed; a
	// PartialDeleteError names those that are known to be.
	Delete(ctx context.Context, g Group, instanceIDs []string) error
	// Cancel lowers the target by n, at most g.Unfulfilled(), without giving
	// the cloud a reason to end a machine. Where it deletes orders by name, it
	// may fail with a PartialDeleteError.
	Cancel(ctx context.Context, g Group, n int) error
}

// Listing is the result of a discovery that may have failed in part.
type Listing struct {
	Groups []Group
	// Failed holds the scopes that could not be listed. A group that is absent
	// from one of them, or from a scope beneath it, is unknown, not gone.
	Failed map[string]error
}

// Group is an Auto Scaling group or a managed instance group.
type Group struct {
	// ID is the one that the autoscaler's built-in provider uses.
	ID   string
	Name string
	// Alias is a second name that config may match: the EKS node group's.
	Alias string
	// Scope is the part of the cloud whose listing fails as one, as a path.
	Scope string
	// Clusters are the Kubernetes clusters that the group says it belongs to.
	Clusters []string

	// Min and Max are the bounds that the cloud itself enforces.
	Min, Max int
	// Target is the number of machines the cloud is trying to keep.
	Target int

	// Instances is complete when HasInstances is set, as Read always does.
	Instances    []Instance
	HasInstances bool
	// Revision changes when a listing without instances suggests that they did.
	Revision string
	// Busy reports that the cloud is adding, removing or replacing instances.
	Busy bool
	// LaunchError is the latest failure of a launch that left no instance
	// behind, unless a launch has succeeded since. Only Read sets it.
	LaunchError *LaunchError
	// LaunchesUnread reports that Read could not find out whether launches fail.
	LaunchesUnread bool

	// MachineRevision changes with anything on the group that Machine reads.
	// An alias such as $Latest moves without it; see Machine.Expires.
	MachineRevision string

	// Refusal says why the group cannot be managed safely.
	Refusal condition.Condition
	// Warnings name what is managed but may surprise.
	Warnings condition.List
}

// Ref is what the pool rules of the config match the group by.
func (g Group) Ref() config.GroupRef { return config.GroupRef{ID: g.ID, Name: g.Name, Alias: g.Alias} }

// Live counts the machines that exist and count towards the target.
func (g Group) Live() int {
	live := 0
	for _, instance := range g.Instances {
		if instance.State.Live() {
			live++
		}
	}
	return live
}

// Unfulfilled is the part of the target for which no machine exists.
func (g Group) Unfulfilled() int { return max(0, g.Target-g.Live()) }

// Instance is one member of a group.
type Instance struct {
	// ID equals the spec.providerID of the instance's Node.
	ID    string
	State State
	Zone  string
	// Type is the instance or machine type, where the cloud reports it.
	Type string
	// LaunchConfig is comparable with Machine.LaunchConfig. Empty means unknown.
	LaunchConfig string
	// Created is when the instance first appeared in its pool. A Cloud leaves it zero.
	Created time.Time
	// LaunchError is set while the instance cannot be created.
	LaunchError *LaunchError
}

// State is where an instance stands in its life.
type State string

// The states of an instance.
const (
	// Ordered counts towards the target, but no machine exists yet.
	Ordered State = "ordered"
	// Starting is a machine that the cloud has not yet put in service.
	Starting State = "starting"
	// Running is a machine in service.
	Running State = "running"
	// Parked is a machine outside the target: on standby, stopped or suspended.
	Parked State = "parked"
	// Deleting is on its way out and has already left the target.
	Deleting State = "deleting"
)

// Live reports whether a machine exists that counts towards the target.
func (s State) Live() bool { return s == Starting || s == Running }

// LaunchError is the cloud's reason for not delivering a machine.
type LaunchError struct {
	Code    string
	Message string
	// OutOfResources tells a stock-out or quota from a fault in the setup.
	OutOfResources bool
	// At is zero where the cloud does not say.
	At time.Time
}
