package aws

import (
	"context"
	"errors"
	"path"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

const (
	// protectFor is long enough for a launch that was already in flight to finish after it is cancelled.
	protectFor = 30 * time.Second
	// forgetRecordAfter is when to give up on protection that cannot be removed, as when its
	// group is gone.
	forgetRecordAfter = 24 * time.Hour
	// protectionsPerCall is the most that SetInstanceProtection takes.
	protectionsPerCall = 50
)

// protection keeps a group's running instances from being scaled in while launches are
// cancelled. If a launch completes regardless, its instance is then the only one that AWS
// can terminate. The protection is removed afterwards, because it would also stall an
// instance refresh. See
// https://docs.aws.amazon.com/autoscaling/ec2/userguide/ec2-auto-scaling-instance-protection.html
type protection struct {
	// mutex stays locked across API calls, so that removing old protection cannot undo new
	// protection. It is a channel so that waiting for it can be cancelled.
	mutex chan struct{}
	// stores are in order of preference. The last cannot fail.
	stores []protectionStore
}

// lock reports false if ctx was done first.
func (p *protection) lock(ctx context.Context) bool {
	select {
	case p.mutex <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (p *protection) unlock() { <-p.mutex }

// protectFromScaleIn protects the group's running instances for protectFor. It only logs a failure,
// since the cancellation goes ahead either way.
func (c *Cloud) protectFromScaleIn(ctx context.Context, asg astypes.AutoScalingGroup) {
	if !c.protection.lock(ctx) {
		return
	}
	defer c.protection.unlock()
	name := aws.ToString(asg.AutoScalingGroupName)
	var unprotected []string
	for _, instance := range asg.Instances {
		if instance.LifecycleState == astypes.LifecycleStateInService && !aws.ToBool(instance.ProtectedFromScaleIn) {
			unprotected = append(unprotected, aws.ToString(instance.InstanceId))
		}
	}
	if len(asg.Instances) == 0 || c.optionalActions.denied(setProtection, name) {
		return
	}

	// The record comes first, so that a crash cannot leave protection that no one knows of.
	key := c.recordKey(asg)
	var before protectionRecord
	store := c.updateRecords(ctx, name, func(records protectionRecords) {
		before = records[key]
		if ids := slices.Compact(slices.Sorted(slices.Values(slices.Concat(before.InstanceIDs, unprotected)))); len(ids) > 0 {
			records[key] = protectionRecord{Region: c.region, Group: name, InstanceIDs: ids, Until: time.Now().Add(protectFor)}
		}
	})
	// A timer is needed because a reload may replace this Cloud, and then nothing lists it again.
	time.AfterFunc(protectFor, func() { c.removeExpiredProtection(context.WithoutCancel(ctx)) })
	if len(unprotected) == 0 {
		return
	}

	switch permitted, err := c.setProtection(ctx, name, unprotected, true); {
	case err != nil:
		// Some may be protected all the same.
		c.log.Warn("could not protect instances from scale-in", "pool", name, "error", err)
	case permitted:
		c.log.Info("protecting instances from scale-in while launches are cancelled", "pool", name, "instances", unprotected)
	case len(before.InstanceIDs) == 0:
		c.deleteRecord(ctx, store, key, func(protectionRecord) bool { return true })
	}
}

func (c *Cloud) recordKey(asg astypes.AutoScalingGroup) string {
	return path.Join(c.scope(asg), aws.ToString(asg.AutoScalingGroupName))
}

// updateRecords applies the change to the first store that works, and returns that store.
func (c *Cloud) updateRecords(ctx context.Context, group string, change func(protectionRecords)) (store protectionStore) {
	for _, store = range c.protection.stores {
		err := store.update(ctx, change)
		if err == nil {
			break
		}
		c.log.Warn("could not record scale-in protection; it stays if nodeweir stops before removing it", "pool", group, "error", err)
	}
	return store
}

func (c *Cloud) deleteRecord(ctx context.Context, store protectionStore, key string, unchanged func(protectionRecord) bool) {
	err := store.update(ctx, func(records protectionRecords) {
		if unchanged(records[key]) {
			delete(records, key)
		}
	})
	if err != nil {
		c.log.Warn("could not clear the record of scale-in protection", "key", key, "error", err)
	}
}

// removeExpiredProtection removes the protection in this region whose time is up, whichever
// process set it. What fails is tried again with the next listing.
func (c *Cloud) removeExpiredProtection(ctx context.Context) {
	if !c.protection.lock(ctx) {
		return
	}
	defer c.protection.unlock()
	for _, store := range c.protection.stores {
		records, err := store.load(ctx)
		if err != nil {
			c.log.Debug("could not read the record of scale-in protection", "error", err)
		}
		for key, record := range records {
			if record.Region != c.region || time.Now().Before(record.Until) {
				continue
			}
			removed, err := c.unprotect(ctx, key, record)
			giveUp := !removed && time.Since(record.Until) > forgetRecordAfter
			if err != nil || giveUp {
				c.log.Warn("could not remove scale-in protection", "pool", record.Group, "instances", record.InstanceIDs, "willRetry", !giveUp, "error", err)
			}
			if removed || giveUp {
				// Another replica may have renewed it meanwhile.
				c.deleteRecord(ctx, store, key, func(now protectionRecord) bool { return now.Until.Equal(record.Until) })
			}
		}
	}
}

// unprotect removes one record's protection, even if the group is no longer selected. It
// reports false, with no error, for a group that is not in this account.
func (c *Cloud) unprotect(ctx context.Context, key string, record protectionRecord) (removed bool, err error) {
	found, err := c.autoscaling.DescribeAutoScalingGroups(ctx, &autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{record.Group}}, withShortBackoff)
	if err != nil {
		return false, readError("autoscaling:DescribeAutoScalingGroups", err)
	}
	if len(found.AutoScalingGroups) == 0 || c.recordKey(found.AutoScalingGroups[0]) != key {
		return false, nil
	}
	// SetInstanceProtection fails as a whole if one instance is terminating or gone.
	var remaining []string
	for _, instance := range found.AutoScalingGroups[0].Instances {
		state, _ := stateOf(instance.LifecycleState)
		if id := aws.ToString(instance.InstanceId); state != cloud.Deleting && slices.Contains(record.InstanceIDs, id) {
			remaining = append(remaining, id)
		}
	}
	permitted, err := c.setProtection(ctx, record.Group, remaining, false)
	if !permitted {
		return false, errors.New(setProtection.name + " is not permitted")
	}
	return err == nil, err
}

func (c *Cloud) setProtection(ctx context.Context, group string, instanceIDs []string, protected bool) (permitted bool, err error) {
	return c.optionalActions.try(setProtection, group, func() error {
		for batch := range slices.Chunk(instanceIDs, protectionsPerCall) {
			_, err := c.autoscaling.SetInstanceProtection(ctx, &autoscaling.SetInstanceProtectionInput{
				AutoScalingGroupName: &group,
				InstanceIds:          batch,
				ProtectedFromScaleIn: &protected,
			}, withShortBackoff)
			if err != nil {
				return err
			}
		}
		return nil
	})
}
