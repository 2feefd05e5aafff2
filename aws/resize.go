package aws

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// resizeCheckTimeout bounds the read that follows a resize.
const resizeCheckTimeout = 5 * time.Second

// Increase sets the desired capacity to the group's target plus delta.
func (c *Cloud) Increase(ctx context.Context, g cloud.Group, delta int) error {
	if err := g.CheckIncrease(delta); err != nil {
		return err
	}
	asg, err := c.lookUp(ctx, g)
	if err != nil {
		return fmt.Errorf("%w: %w", cloud.ErrNotApplied, err)
	}
	// With Launch suspended, AWS would accept the new size and launch nothing:
	// https://docs.aws.amazon.com/autoscaling/ec2/userguide/as-suspend-resume-processes.html
	if suspended(asg, "Launch") {
		return fmt.Errorf("%w: %s; resume that process", cloud.ErrRejected, launchSuspended)
	}
	_, err = c.resize(ctx, g, g.Target+delta, nil /* callerWaiting */)
	return err
}

// Cancel lowers the desired capacity by n. It is rejected if an instance launches or someone
// else resizes the group first. If an instance launches during the write, Cancel tries to raise
// the target again before AWS terminates one, and reports the outcome as unknown.
func (c *Cloud) Cancel(ctx context.Context, g cloud.Group, n int, callerWaiting cloud.CallerWaiting) error {
	if err := g.CheckCancel(n); err != nil {
		return err
	}
	asg, err := c.lookUp(ctx, g)
	if err != nil {
		return fmt.Errorf("%w: %w", cloud.ErrNotApplied, err)
	}
	c.protectFromScaleIn(ctx, asg)

	// Protecting took several calls, so the caller's read may be out of date.
	if asg, err = c.describe(ctx, g.ID); err != nil {
		return fmt.Errorf("%w: could not confirm the group's size: %w", cloud.ErrNotApplied, err)
	}
	current := c.translate(asg)
	if current.Target != g.Target || current.Orders() < n {
		return fmt.Errorf("%w: the group changed meanwhile, and has %d of %d instances", cloud.ErrRejected, current.Live(), current.Target)
	}

	target, err := c.resize(ctx, current, current.Target-n, callerWaiting)
	if err == nil && target != current.Target-n {
		return fmt.Errorf("%w: an instance launched during the cancellation, so the target is %d", cloud.ErrOutcomeUnknown, target)
	}
	return err
}

// resize writes the target, and returns the target that is in force afterwards.
//
// SetDesiredCapacity has no precondition, so instances may have launched since g was read,
// from a late launch or from someone else's increase. AWS would then terminate the surplus,
// choosing the instances by its termination policy. To prevent that, resize reads the group
// again and raises the target to cover them.
func (c *Cloud) resize(ctx context.Context, g cloud.Group, target int, callerWaiting cloud.CallerWaiting) (int, error) {
	writeErr := c.setDesiredCapacity(ctx, g.ID, target, withoutRetries, onlyWhile(callerWaiting))
	if errors.Is(writeErr, cloud.ErrOutcomeUnknown) {
		// Setting the same size twice has the same effect as setting it once.
		writeErr = safeToResendError{writeErr}
	} else if writeErr != nil {
		return 0, writeErr
	}

	checkCtx, cancel := context.WithTimeout(ctx, resizeCheckTimeout)
	defer cancel()
	asg, err := c.describe(checkCtx, g.ID)
	if err != nil {
		c.log.Warn("could not check whether instances launched during a resize", "pool", g.ID, "error", err)
		return target, writeErr
	}
	after := c.translate(asg)
	// Any other target is a stale read, or someone else's later write, which must not be undone.
	if after.Target != target || after.Live() <= max(target, g.Live()) {
		return target, writeErr
	}

	raisedTarget := min(after.Live(), after.Max)
	c.log.Warn("instances launched during a resize; raising the target to keep them", "pool", g.ID, "written", target, "target", raisedTarget)
	if err := c.setDesiredCapacity(ctx, g.ID, raisedTarget, withShortBackoff); err != nil {
		// Only the text of the cause is kept, since its kind would claim that nothing changed.
		return 0, fmt.Errorf("%w: the target of %d is below the %d live instances: %s", cloud.ErrOutcomeUnknown, target, after.Live(), err.Error())
	}
	return raisedTarget, nil
}

func (c *Cloud) setDesiredCapacity(ctx context.Context, name string, target int, options ...func(*autoscaling.Options)) error {
	if target < 0 || target > math.MaxInt32 {
		return fmt.Errorf("%w: %d is not a valid size for a group", cloud.ErrRejected, target)
	}
	_, err := c.autoscaling.SetDesiredCapacity(ctx, &autoscaling.SetDesiredCapacityInput{
		AutoScalingGroupName: &name,
		DesiredCapacity:      aws.Int32(int32(target)),
		HonorCooldown:        aws.Bool(false),
	}, options...)
	if err != nil {
		return writeError("autoscaling:SetDesiredCapacity", err)
	}
	c.writePermitted.store(name, struct{}{})
	return nil
}
