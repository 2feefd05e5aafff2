// Package cloud is the interface between nodeweir and a cloud. Polling, the ordering of writes
// and the handling of stale reads and lost replies are in package pool, so that they apply to all
// clouds alike. An implementation translates each call, and works around the hazards of its own
// API so that the call means what Cloud says. That may take more than one write.
package cloud

import (
	"context"
	"fmt"
	"time"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/config"
)

// Cloud is the selected groups of one account or project. It is safe for concurrent use, but
// callers never overlap writes to one group.
//
// Each write takes the group as the caller last read it, because some APIs accept only an
// absolute size. Read and the writes retry only briefly. The caller decides how long to keep
// trying.
type Cloud interface {
	// List returns the selected groups in as few calls as the API allows.
	List(ctx context.Context) (Listing, error)
	// Read reads one listed group again, with its instances and launch errors.
	Read(ctx context.Context, id string) (Group, error)
	// MachineSpec describes the node that a new instance of the group would be. The result is
	// valid until it expires or the group's MachineRevision changes.
	MachineSpec(ctx context.Context, g Group) (MachineSpec, error)
	// Increase raises the group's target by delta. If g does not show an earlier Increase
	// whose outcome was unknown, this one replaces it, so the two never add up. An API that takes
	// an absolute size may end higher, to keep instances that launched during the call.
	Increase(ctx context.Context, g Group, delta int) error
	// LaunchDirectly is a direct launch: it starts instances in one of g.DirectLaunchZones, and raises the target
	// once for each. It adds to any earlier write. After ErrCannotLaunchDirectly, reads show no
	// DirectLaunchZones for a time.
	LaunchDirectly(ctx context.Context, g Group, r DirectLaunchRequest) (DirectLaunchResult, error)
	// CanLaunchDirectly reports whether the caller may use LaunchDirectly on a group that has DirectLaunchZones.
	// It changes nothing.
	CanLaunchDirectly(ctx context.Context, id string) (bool, error)
	// Delete removes the named instances and lowers the target once for each.
	// After an error, any number of them may have been removed; a
	// PartialDeleteError names those that are known to be.
	Delete(ctx context.Context, g Group, instanceIDs []string, callerWaiting CallerWaiting) error
	// Cancel lowers the target by n, which is at most g.Orders(). It does all that the API allows
	// to keep the cloud from terminating an instance that launches meanwhile. A cloud that deletes
	// ordered instances by name may fail with a PartialDeleteError.
	Cancel(ctx context.Context, g Group, n int, callerWaiting CallerWaiting) error
}

// CallerWaiting reports whether the caller is still waiting for a write. One call may take several requests, so a
// Cloud checks before each one that shrinks the group. Cancelling the context would not do, since that
// also loses the outcome of a request that has been sent. A nil CallerWaiting is always true.
type CallerWaiting func() bool

// Check returns an ErrNotApplied if the caller has given up.
func (waiting CallerWaiting) Check() error {
	if waiting == nil || waiting() {
		return nil
	}
	return fmt.Errorf("%w: the caller has given up", ErrNotApplied)
}

// Listing is the result of a discovery that may have failed in part.
type Listing struct {
	Groups []Group
	// Failed has the scopes that could not be listed. A group that is absent from one of
	// them, or from a scope beneath it, may still exist.
	Failed map[string]error
	// SearchSummary is set if there are no Groups. It says what was looked for, and what is there instead.
	SearchSummary string
}

// Group is an Auto Scaling group or a managed instance group.
type Group struct {
	// ID is the one that the autoscaler's built-in provider uses.
	ID   string
	Name string
	// Alias is a second name that config may match: the EKS node group's on AWS, and
	// PROJECT/LOCATION/NAME on GCE.
	Alias string
	// Scope is a path for the part of the cloud, such as a zone, whose listing succeeds or
	// fails as a whole.
	Scope string
	// Clusters are the Kubernetes clusters that the group says it belongs to.
	Clusters []string

	// Min and Max are the bounds that the cloud itself enforces.
	Min, Max int
	// Target is the target size: the number of instances that the cloud is trying to keep.
	Target int
	// DirectLaunchZones are the zones that LaunchDirectly can be asked for. A group that has none grows
	// only by Increase, which adds to its emptiest zone unless Unbalanced is set.
	DirectLaunchZones []string
	Unbalanced        bool

	// Instances is complete only if InstancesListed is set. Read always sets it.
	Instances       []Instance
	InstancesListed bool
	// Revision is for listings that leave out the instances. It changes when the group's other
	// fields suggest that its instances have changed.
	Revision string
	// InstancesChanging reports that the cloud is adding, removing or replacing instances.
	InstancesChanging bool
	// LaunchError is the latest failure of a launch that left no instance
	// behind, unless a launch has succeeded since. Only Read sets it.
	LaunchError *LaunchError
	// LaunchErrorUnknown reports that Read could not find out whether launches are failing.
	LaunchErrorUnknown bool

	// MachineRevision changes with any field of the group that Cloud.MachineSpec reads. It does
	// not change when an alias such as $Latest moves; see MachineSpec.Expires.
	MachineRevision string

	// Refusal says why nodeweir refuses to manage the group. It is zero for a group that is
	// safe to manage.
	Refusal condition.Condition
	// Warnings are problems that do not stop nodeweir from managing the group.
	Warnings condition.List
}

// Ref is what the pool rules of the config match the group by.
func (g Group) Ref() config.GroupRef { return config.GroupRef{ID: g.ID, Name: g.Name, Alias: g.Alias} }

// Live counts the instances that exist and count towards the target.
func (g Group) Live() int {
	live := 0
	for _, instance := range g.Instances {
		if instance.State.Live() {
			live++
		}
	}
	return live
}

// Orders is the part of the target for which no live instance exists.
func (g Group) Orders() int { return max(0, g.Target-g.Live()) }

// Instance is one member of a group.
type Instance struct {
	// ID equals the spec.providerID of the instance's Node.
	ID    string
	State State
	Zone  string
	// Type is the instance or machine type, where the cloud reports it.
	Type string
	// LaunchConfig is comparable with MachineSpec.LaunchConfig. Empty means unknown.
	LaunchConfig string
	// Created is when the instance first appeared in its pool. A Cloud leaves it zero.
	Created time.Time
	// LaunchError is set while the instance cannot be created.
	LaunchError *LaunchError
}

// State is the state of an instance at the cloud.
type State string

// The states of an instance.
const (
	// Ordered counts towards the target, but the cloud has not launched it yet.
	Ordered State = "ordered"
	// Booting has launched, but the cloud has not yet put it in service. Metrics and the
	// status publish the value, so it must not change.
	Booting State = "starting"
	// Running is in service.
	Running State = "running"
	// Standby is in AWS's Standby state, or stopped or suspended in GCE's standby pool. It does
	// not count towards the target. Metrics and the status publish the value, so it must not change.
	Standby State = "parked"
	// Deleting is being deleted, and no longer counts towards the target.
	Deleting State = "deleting"
)

// Live reports whether the instance has launched and counts towards the target.
func (s State) Live() bool { return s == Booting || s == Running }

// LaunchError is the cloud's reason for not launching an instance.
type LaunchError struct {
	Code    string
	Message string
	// OutOfResources is set for a lack of capacity or quota, as opposed to a mistake in the setup.
	OutOfResources bool
	// At is zero where the cloud does not say.
	At time.Time
}
