package pool

import (
	"errors"
	"fmt"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// notYetRead keeps a group from being shown to the autoscaler as empty.
var notYetRead = condition.New(condition.NotYetRead, "its instances have not been read yet", "")

const checkAccess = "nodeweir keeps trying; if this lasts, check its cloud credentials, region and network"

// callFailure is the condition for a failed call to the cloud. A missing permission
// has a reason and a fix of its own.
func callFailure(err error, failed, forbidden condition.Reason, fix string) condition.Condition {
	if errors.Is(err, cloud.ErrForbidden) {
		return condition.New(forbidden, err.Error(), cloud.GrantPermissionFix)
	}
	return condition.New(failed, err.Error(), fix)
}

func listFailure(err error) condition.Condition {
	if errors.Is(err, ErrTooManyPools) {
		return condition.New(condition.TooManyPools, err.Error(), "")
	}
	return callFailure(err, condition.ListFailed, condition.ListForbidden, checkAccess)
}

func (e *entry) faults() condition.List {
	var faults condition.List
	if e.listFault != nil {
		faults = append(faults, listFailure(e.listFault))
	}
	if e.readFault != nil {
		faults = append(faults, callFailure(e.readFault, condition.ReadFailed, condition.ReadForbidden, checkAccess))
	}
	if e.machineSpecFault != nil {
		faults = append(faults, callFailure(e.machineSpecFault, condition.TemplateFailed, condition.TemplateForbidden, "check the group's launch template or instance template; nodeweir keeps trying"))
	}
	return faults
}

func (e *entry) refusal() condition.Condition {
	switch {
	case !e.group.Refusal.IsZero():
		return e.group.Refusal
	case e.group.Target > MaxSize:
		return condition.New(condition.GroupUnsupported, fmt.Sprintf("its target of %d is over the limit of %d instances a pool", e.group.Target, MaxSize), "split the group")
	case e.firstReadAt.IsZero():
		return notYetRead
	}
	return e.clusterOwnership.refusal
}
