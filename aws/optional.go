package aws

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// optionalAction is an IAM action that nodeweir can do without.
type optionalAction struct {
	name     string
	ifDenied string
}

var (
	describeActivities = optionalAction{"autoscaling:DescribeScalingActivities", "a failed launch is noticed only when the autoscaler's provisioning time runs out"}
	describeImages     = optionalAction{"ec2:DescribeImages", "templates ignore the image's operating system and disk size"}
	describeNodegroup  = optionalAction{"eks:DescribeNodegroup", "templates lack the labels and taints of managed node groups"}
	setProtection      = optionalAction{"autoscaling:SetInstanceProtection", "running instances are not protected while launches are cancelled, and a termination that gets no answer is not retried"}
)

func (a optionalAction) warn(spec *cloud.MachineSpec) {
	spec.Warn(condition.New(condition.OptionalPermissionMissing, fmt.Sprintf("%s is not permitted, so %s", a.name, a.ifDenied), cloud.GrantPermissionFix))
}

// retryDeniedAfter lets a corrected IAM policy take effect without a restart, yet keeps
// denied calls from filling the account's CloudTrail.
const retryDeniedAfter = 15 * time.Minute

// anyResource is for the actions that an IAM policy cannot limit to some resources.
const anyResource = "*"

// actionOnResource is an action on a resource. A policy may allow it on one and not on another.
type actionOnResource struct {
	action   optionalAction
	resource string
}

// optionalActions remembers which optional requests the IAM policy denies.
type optionalActions struct {
	log *slog.Logger

	mu       sync.Mutex
	deniedAt map[actionOnResource]time.Time
	reported map[optionalAction]bool
}

func newOptionalActions(log *slog.Logger) *optionalActions {
	return &optionalActions{log: log, deniedAt: map[actionOnResource]time.Time{}, reported: map[optionalAction]bool{}}
}

// denied reports whether the request was denied within retryDeniedAfter.
func (o *optionalActions) denied(action optionalAction, resource string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(o.deniedAt, func(_ actionOnResource, at time.Time) bool { return time.Since(at) >= retryDeniedAfter })
	_, denied := o.deniedAt[actionOnResource{action, resource}]
	return denied
}

// try makes the call unless it was denied recently. A denial is not an error, and only the
// first one of each action is logged.
func (o *optionalActions) try(action optionalAction, resource string, call func() error) (permitted bool, err error) {
	if o.denied(action, resource) {
		return false, nil
	}
	if err = call(); err == nil {
		return true, nil
	}
	if failure := readError(action.name, err); !errors.Is(failure, cloud.ErrForbidden) || failedAction(action.name, err) != action.name {
		return true, failure
	}

	if first := o.deny(action, resource); first {
		o.log.Warn("an optional permission is missing", "action", action.name, "resource", resource, "effect", action.ifDenied)
	}
	return false, nil
}

// deny records a denial, and reports whether it is the first of its action.
func (o *optionalActions) deny(action optionalAction, resource string) (first bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	first = !o.reported[action]
	o.deniedAt[actionOnResource{action, resource}], o.reported[action] = time.Now(), true
	return first
}
