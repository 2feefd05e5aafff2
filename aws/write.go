package aws

import (
	"context"
	"fmt"
	"math"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// once turns off the SDK's retries. No write here takes an idempotency token:
// a repeated termination may lower the target twice, and a repeated resize
// would act on a reading that has aged by the backoff.
func once(o *autoscaling.Options) { o.Retryer = aws.NopRetryer{} }

// Grow sets the desired capacity to the group's target plus delta.
func (c *Cloud) Grow(ctx context.Context, g cloud.Group, delta int) error {
	if err := g.CheckGrow(delta); err != nil {
		return err
	}
	asg, err := c.lookUp(ctx, g)
	if err != nil {
		return err
	}
	// AWS would accept the order and never act on it.
	if suspended(asg, "Launch") {
		return fmt.Errorf("%w: %s", cloud.ErrRejected, launchSuspended)
	}
	_, err = c.resize(ctx, g, g.Target+delta)
	return err
}

// Cancel lowers the desired capacity by n. If a launch lands or someone else
// resizes the group first, it is rejected; if a launch lands during the write,
// the group keeps that machine and the outcome is reported as unknown.
func (c *Cloud) Cancel(ctx context.Context, g cloud.Group, n int) error {
	if err := g.CheckCancel(n); err != nil {
		return err
	}
	asg, err := c.lookUp(ctx, g)
	if err != nil {
		return err
	}
	c.protection.hold(ctx, asg)

	// The caller's reading is some calls old by now.
	if asg, err = c.describe(ctx, g.ID); err != nil {
		return fmt.Errorf("%w: could not confirm the group's size: %w", cloud.ErrRejected, err)
	}
	now := c.translate(asg)
	if now.Target != g.Target || now.Unfulfilled() < n {
		return fmt.Errorf("%w: the group changed meanwhile, and has %d of %d instances", cloud.ErrRejected, now.Live(), now.Target)
	}

	target, err := c.resize(ctx, now, now.Target-n)
	if err == nil && target != now.Target-n {
		return fmt.Errorf("%w: a launch landed during the cancellation, so the target is %d", cloud.ErrOutcomeUnknown, target)
	}
	return err
}

// resize writes the target and returns the one that it left in force.
//
// AWS has no conditional write, so machines may have arrived since g was read,
// from a late launch or someone else's order. AWS would end the surplus at its
// next evaluation, picking the victims itself; raising the target to cover
// them at once forestalls that.
func (c *Cloud) resize(ctx context.Context, g cloud.Group, target int) (int, error) {
	if err := c.setDesiredCapacity(ctx, g.ID, target); err != nil {
		return 0, err
	}
	asg, err := c.describe(ctx, g.ID)
	if err != nil {
		c.log.Warn("could not check a resize for late arrivals", "pool", g.ID, "error", err)
		return target, nil
	}
	after := c.translate(asg)
	// Any other target is a stale reading, or a later write that is not ours to undo.
	if after.Target != target || after.Live() <= max(target, g.Live()) {
		return target, nil
	}

	covering := min(after.Live(), after.Max)
	c.log.Warn("instances arrived during a resize; raising the target to keep them", "pool", g.ID, "written", target, "target", covering)
	if err := c.setDesiredCapacity(ctx, g.ID, covering); err != nil {
		// The cause is kept as text: "nothing changed" no longer holds.
		return 0, fmt.Errorf("%w: the target of %d is below the %d live instances: %s", cloud.ErrOutcomeUnknown, target, after.Live(), err.Error())
	}
	return covering, nil
}

func (c *Cloud) setDesiredCapacity(ctx context.Context, name string, target int) error {
	if target < 0 || target > math.MaxInt32 {
		return fmt.Errorf("%w: %d is no size for a group", cloud.ErrRejected, target)
	}
	_, err := c.autoscaling.SetDesiredCapacity(ctx, &autoscaling.SetDesiredCapacityInput{
		AutoScalingGroupName: &name,
		DesiredCapacity:      aws.Int32(int32(target)),
		HonorCooldown:        aws.Bool(false),
	}, once)
	if err != nil {
		return writeError("autoscaling:SetDesiredCapacity", err)
	}
	return nil
}

// Delete terminates the instances one by one, skipping those already on their
// way out, and stops at the first failure.
func (c *Cloud) Delete(ctx context.Context, g cloud.Group, instanceIDs []string) error {
	// The call names no group, and would end an instance of any.
	named, err := g.Named(instanceIDs)
	if err != nil {
		return err
	}
	var deleted []string
	for _, instance := range named {
		if instance.State == cloud.Deleting {
			continue
		}
		_, err := c.autoscaling.TerminateInstanceInAutoScalingGroup(ctx, &autoscaling.TerminateInstanceInAutoScalingGroupInput{
			InstanceId: aws.String(instanceID(instance.ID)),
			// An instance on standby has left the target already.
			ShouldDecrementDesiredCapacity: aws.Bool(instance.State.Live()),
		}, once)
		if err != nil {
			err = fmt.Errorf("instance %q: %w", instance.ID, writeError("autoscaling:TerminateInstanceInAutoScalingGroup", err))
			return &cloud.PartialDeleteError{Deleted: deleted, Err: err}
		}
		deleted = append(deleted, instance.ID)
	}
	return nil
}
