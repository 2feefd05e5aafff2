package aws

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

const (
	// checkInterval is the pause before each check of a termination. The first one lets AWS
	// finish a request whose connection broke.
	checkInterval = time.Second
	// terminationCheckTimeout is about as long as the autoscaler waits for a deletion.
	terminationCheckTimeout = 30 * time.Second
)

// Delete terminates the instances one by one, skipping those that are already terminating.
// It stops at the first failure, except for an instance that is not found.
func (c *Cloud) Delete(ctx context.Context, g cloud.Group, instanceIDs []string, callerWaiting cloud.CallerWaiting) error {
	// TerminateInstanceInAutoScalingGroup is given no group name, so it would terminate an
	// instance of any group.
	named, err := g.InstancesByID(instanceIDs)
	if err != nil {
		return err
	}
	var partial cloud.PartialDeleteError
	for _, instance := range named {
		if instance.State == cloud.Deleting {
			continue
		}
		gone, err := c.terminate(ctx, g.ID, instance, callerWaiting)
		if err == nil {
			partial.Deleted = append(partial.Deleted, instance.ID)
			continue
		}
		partial.Err = fmt.Errorf("instance %q: %w", instance.ID, err)
		if gone {
			partial.Gone = append(partial.Gone, instance.ID)
		}
		if !errors.Is(err, cloud.ErrNotFound) {
			break
		}
	}
	if partial.Err != nil {
		return &partial
	}
	return nil
}

// terminate terminates one instance. With an error, gone reports whether the instance has
// left the group all the same.
func (c *Cloud) terminate(ctx context.Context, group string, instance cloud.Instance, callerWaiting cloud.CallerWaiting) (gone bool, err error) {
	id := instanceID(instance.ID)
	_, callErr := c.autoscaling.TerminateInstanceInAutoScalingGroup(ctx, &autoscaling.TerminateInstanceInAutoScalingGroupInput{
		InstanceId: &id,
		// An instance on standby no longer counts towards the desired capacity.
		ShouldDecrementDesiredCapacity: aws.Bool(instance.State.Live()),
	}, withoutRetries, onlyWhile(callerWaiting))
	if callErr == nil {
		return false, nil
	}
	const action = "autoscaling:TerminateInstanceInAutoScalingGroup"
	err = writeError(action, callErr)
	// A request that timed out may still be on its way.
	if !errors.Is(err, cloud.ErrOutcomeUnknown) || errors.Is(callErr, context.DeadlineExceeded) {
		return errors.Is(err, cloud.ErrNotFound), err
	}
	switch c.checkTermination(ctx, group, id) {
	case inService:
		// The instance is still running, so the request had no effect.
		return false, fmt.Errorf("%s: %w: %w", action, cloud.ErrNotApplied, callErr)
	case terminating:
		// This instance is reported as gone, so a resend has only the others, which have not been tried.
		return true, safeToResendError{err}
	default:
		return false, err
	}
}

// terminationOutcome is what became of an instance whose termination got no clear response.
type terminationOutcome int

const (
	outcomeUnknown terminationOutcome = iota
	inService
	terminating
)

// checkTermination finds out whether a termination was applied. A read may be stale, and a
// second termination may lower the target twice, so it asks with a harmless write.
// SetInstanceProtection fails for an instance that is terminating, and changes nothing if it
// is given the setting that the instance already has.
func (c *Cloud) checkTermination(ctx context.Context, group, id string) (found terminationOutcome) {
	// After a timeout, the outcome stays unknown.
	_ = wait.PollUntilContextTimeout(ctx, checkInterval, terminationCheckTimeout, false, func(ctx context.Context) (bool, error) {
		var err error
		found, err = c.checkTerminationOnce(ctx, group, id)
		return err == nil || errors.Is(err, cloud.ErrForbidden) || errors.Is(err, cloud.ErrRejected) || errors.Is(err, cloud.ErrNotFound), nil
	})
	return found
}

func (c *Cloud) checkTerminationOnce(ctx context.Context, group, id string) (terminationOutcome, error) {
	// Without the lock, this could restore protection that has just been removed.
	if !c.protection.lock(ctx) {
		return outcomeUnknown, ctx.Err()
	}
	defer c.protection.unlock()
	asg, err := c.describe(ctx, group)
	if err != nil {
		return outcomeUnknown, err
	}
	i := slices.IndexFunc(asg.Instances, func(instance astypes.Instance) bool { return aws.ToString(instance.InstanceId) == id })
	if i < 0 {
		return terminating, nil
	}
	if lifecycle := asg.Instances[i].LifecycleState; lifecycle != astypes.LifecycleStateInService {
		if state, _ := stateOf(lifecycle); state == cloud.Deleting {
			return terminating, nil
		}
		return outcomeUnknown, nil
	}
	permitted, err := c.setProtection(ctx, group, []string{id}, aws.ToBool(asg.Instances[i].ProtectedFromScaleIn))
	switch {
	case permitted && err == nil:
		return inService, nil
	case errors.Is(err, cloud.ErrRejected) && (strings.Contains(err.Error(), "is not in InService") || strings.Contains(err.Error(), "is not part of")):
		return terminating, nil
	}
	return outcomeUnknown, err
}
