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

// checkTimeout bounds the read that follows a resize.
const checkTimeout = 5 * time.Second

// Increase sets the desired capacity to the group's target plus delta.
func (c *Cloud) Increase(ctx context.Context, g cloud.Group, delta int) error {
	if err := g.CheckIncrease(delta); err != nil {
		return err
	}
	asg, err := c.lookUp(ctx, g)
	if err != nil {
		return fmt.Errorf("%w: %w", cloud.ErrNotApplied, err)
	}
	// AWS would accept the order and never act on it.
	if suspended(asg, "Launch") {
		return fmt.Errorf("%w: %s; resume that process", cloud.ErrRejected, launchSuspended)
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
		return fmt.Errorf("%w: %w", cloud.ErrNotApplied, err)
	}
	c.protect(ctx, asg)

	// The caller's reading is some calls old by now.
	if asg, err = c.describe(ctx, g.ID); err != nil {
		return fmt.Errorf("%w: could not confirm the group's size: %w", cloud.ErrNotApplied, err)
	}
	now := c.translate(asg)
	if now.Target != g.Target || now.Unfulfilled() < n {
		return fmt.Errorf("%w: the group changed meanwhile, and has %d of %d instances", cloud.ErrRejected, now.Live(), now.Target)
	}

	target, err := c.resize(ctx, now, now.Target-n)
	if err == nil && target != now.Target-n {
		return fmt.Errorf("%w: an instance launched during the cancellation, so the target is %d", cloud.ErrOutcomeUnknown, target)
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
	sent := c.setDesiredCapacity(ctx, g.ID, target, once)
	if errors.Is(sent, cloud.ErrOutcomeUnknown) {
		// The same size twice is the size once.
		sent = repeatableError{sent}
	} else if sent != nil {
		return 0, sent
	}

	checking, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	asg, err := c.describe(checking, g.ID)
	if err != nil {
		c.log.Warn("could not check whether instances launched during a resize", "pool", g.ID, "error", err)
		return target, sent
	}
	after := c.translate(asg)
	// Any other target is a stale reading, or a later write that is not ours to undo.
	if after.Target != target || after.Live() <= max(target, g.Live()) {
		return target, sent
	}

	covering := min(after.Live(), after.Max)
	c.log.Warn("instances launched during a resize; raising the target to keep them", "pool", g.ID, "written", target, "target", covering)
	if err := c.setDesiredCapacity(ctx, g.ID, covering, promptly); err != nil {
		// The cause is kept as text: "nothing changed" no longer holds.
		return 0, fmt.Errorf("%w: the target of %d is below the %d live instances: %s", cloud.ErrOutcomeUnknown, target, after.Live(), err.Error())
	}
	return covering, nil
}

func (c *Cloud) setDesiredCapacity(ctx context.Context, name string, target int, retries func(*autoscaling.Options)) error {
	if target < 0 || target > math.MaxInt32 {
		return fmt.Errorf("%w: %d is not a valid size for a group", cloud.ErrRejected, target)
	}
	_, err := c.autoscaling.SetDesiredCapacity(ctx, &autoscaling.SetDesiredCapacityInput{
		AutoScalingGroupName: &name,
		DesiredCapacity:      aws.Int32(int32(target)),
		HonorCooldown:        aws.Bool(false),
	}, retries)
	if err != nil {
		return writeError("autoscaling:SetDesiredCapacity", err)
	}
	return nil
}
