package doctor

import (
	"github.com/nodeweir/nodeweir/internal/condition"
)

// These checks report the conditions in nodeweir's status.
const (
	cloudRightsCheck = "cloud-rights"
	poolsCheck       = "pools"
	rebalanceCheck   = "az-rebalance"
)

// A classification says which check reports a condition, and how bad it is.
type classification struct {
	check    string
	severity Severity
	effect   string
	// providerOnly is set if the condition blocks scaling only when nodeweir is
	// the autoscaler's provider.
	providerOnly bool
}

const (
	cannotScale = "nodeweir cannot scale a pool that it cannot read"
	// defaultFix is for a condition that brings no fix of its own.
	defaultFix = "if this lasts and is not intended, correct what the message describes"
)

var (
	readForbidden = classification{cloudRightsCheck, Blocks, cannotScale, true}
	refused       = classification{poolsCheck, Blocks, "the pool is not offered to the autoscaler, so it neither grows nor shrinks", true}
	launchesFail  = classification{poolsCheck, Blocks, "the pool does not grow, and pods that fit no other pool stay pending", false}
	otherFault    = classification{poolsCheck, Warning, "nodeweir works from the last state that it knew", false}
	otherWarning  = classification{poolsCheck, Warning, "scaling may not go as intended", false}
)

// byReason classifies faults and warnings. A reason that is not listed, such as
// one from a later release, is otherFault or otherWarning.
var byReason = map[condition.Reason]classification{
	condition.ListForbidden:     readForbidden,
	condition.ReadForbidden:     readForbidden,
	condition.TemplateForbidden: readForbidden,
	condition.ListFailed:        {poolsCheck, Blocks, cannotScale, true},

	condition.NoPoolServed:    {poolsCheck, Blocks, "no pool grows or shrinks", true},
	condition.NoGroupSelected: {poolsCheck, Blocks, "nothing can be scaled", true},
	condition.GroupLost:       {poolsCheck, Blocks, "the group neither grows nor shrinks", true},
	condition.ConfigRejected:  {poolsCheck, Warning, "the edit has no effect, and after a restart nodeweir may serve no pool", false},

	condition.OptionalPermissionMissing: {cloudRightsCheck, Warning, "pools scale, but nodeweir knows less about them", false},
	condition.OutsideShippedPolicy:      {cloudRightsCheck, Warning, "with that policy, every scale-up and scale-down of the pool is denied", false},
	condition.IncreaseForbidden:         {cloudRightsCheck, Blocks, "the pool cannot grow", false},
	condition.IncreaseFailed:            {poolsCheck, Blocks, "the autoscaler backs off from the pool for 5 to 30 minutes after each failure", false},
	condition.ScaleUpBackoff:            launchesFail,
	condition.NodeNeverUsable:           {poolsCheck, Blocks, "pods that need what its nodes lack get no node from the pool", false},
	condition.ZoneUnreachable:           {poolsCheck, Blocks, "pods that need that zone stay pending", false},
	condition.MinimumUnmet:              {poolsCheck, Blocks, "the pool has fewer nodes than its policy asks for", false},

	condition.ConsolidationBlocked: {poolsCheck, Wastes, "the node is paid for, although its pods could run for less", false},

	condition.LaunchSuspended:    {poolsCheck, Blocks, "the nodes that are ordered are never launched", false},
	condition.TerminateSuspended: {poolsCheck, Wastes, "drained nodes may keep running", false},
	condition.AZRebalanceEnabled: {rebalanceCheck, Wastes, "pods are killed without a drain, and nodes are launched that no pod asked for", false},
}
