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

	"github.com/nodeweir/nodeweir/provider/cloud"
)

const (
	// probeDelay lets AWS finish with a termination whose connection broke.
	probeDelay = time.Second
	// probeTimeout is about as long as the autoscaler waits for a deletion.
	probeTimeout = 30 * time.Second
)

// Delete terminates the instances one by one, skipping those already on their
// way out, and stops at the first failure.
func (c *Cloud) Delete(ctx context.Context, g cloud.Group, instanceIDs []string) error {
	// The call names no group, and would end an instance of any.
	named, err := g.InstancesByID(instanceIDs)
	if err != nil {
		return err
	}
	var partial cloud.PartialDeleteError
	for _, instance := range named {
		if instance.State == cloud.Deleting {
			continue
		}
		gone, err := c.terminate(ctx, g.ID, instance)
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

// terminate reports, with an error, whether the instance has left all the same.
func (c *Cloud) terminate(ctx context.Context, group string, instance cloud.Instance) (gone bool, err error) {
	id := instanceID(instance.ID)
	_, cause := c.autoscaling.TerminateInstanceInAutoScalingGroup(ctx, &autoscaling.TerminateInstanceInAutoScalingGroupInput{
		InstanceId: &id,
		// An instance on standby has left the target already.
		ShouldDecrementDesiredCapacity: aws.Bool(instance.State.Live()),
	}, once)
	if cause == nil {
		return false, nil
	}
	const action = "autoscaling:TerminateInstanceInAutoScalingGroup"
	err = writeError(action, cause)
	// A request that timed out may still be on its way.
	if !errors.Is(err, cloud.ErrOutcomeUnknown) || errors.Is(cause, context.DeadlineExceeded) {
		return errors.Is(err, cloud.ErrNotFound), err
	}
	switch c.probe(ctx, group, id) {
	case inService:
		return false, fmt.Errorf("%s: %w: %w", action, cloud.ErrNotApplied, cause)
	case leaving:
		// The other instances of the call have not been tried.
		return true, repeatableError{err}
	default:
		return false, err
	}
}

// probeResult is what became of an instance whose termination has no known outcome.
type probeResult int

const (
	undecided probeResult = iota
	inService
	leaving
)

// probe asks a write, since a read may lag and a second termination may lower the
// target twice. SetInstanceProtection refuses an instance that is terminating, and
// changes nothing if it is given the setting that the instance has.
func (c *Cloud) probe(ctx context.Context, group, id string) (found probeResult) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	select {
	case <-time.After(probeDelay):
	case <-ctx.Done():
		return undecided
	}
	cloud.Retry(ctx, func() bool {
		var err error
		found, err = c.probeOnce(ctx, group, id)
		return err == nil || errors.Is(err, cloud.ErrForbidden) || errors.Is(err, cloud.ErrRejected) || errors.Is(err, cloud.ErrNotFound)
	})
	return found
}

func (c *Cloud) probeOnce(ctx context.Context, group, id string) (probeResult, error) {
	// Otherwise this could put back protection that has just been lifted.
	if !c.protection.lock(ctx) {
		return undecided, ctx.Err()
	}
	defer c.protection.unlock()
	asg, err := c.describe(ctx, group)
	if err != nil {
		return undecided, err
	}
	i := slices.IndexFunc(asg.Instances, func(instance astypes.Instance) bool { return aws.ToString(instance.InstanceId) == id })
	if i < 0 {
		return leaving, nil
	}
	if lifecycle := asg.Instances[i].LifecycleState; lifecycle != astypes.LifecycleStateInService {
		if state, _ := stateOf(lifecycle); state == cloud.Deleting {
			return leaving, nil
		}
		return undecided, nil
	}
	permitted, err := c.setProtection(ctx, group, []string{id}, aws.ToBool(asg.Instances[i].ProtectedFromScaleIn))
	switch {
	case permitted && err == nil:
		return inService, nil
	case errors.Is(err, cloud.ErrRejected) && (strings.Contains(err.Error(), "is not in InService") || strings.Contains(err.Error(), "is not part of")):
		return leaving, nil
	}
	return undecided, err
}
