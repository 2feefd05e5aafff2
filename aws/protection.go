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
	// protectFor outlasts a launch that was in flight when it was cancelled.
	protectFor = 30 * time.Second
	// forgetRecordAfter ends the attempts at a record that cannot be lifted, as when its group is gone.
	forgetRecordAfter = 24 * time.Hour
	// protectionsPerCall is the most that SetInstanceProtection takes.
	protectionsPerCall = 50
)

// protection shields a group's running instances from scale-in while launches
// are cancelled, so that a launch which lands regardless is the only instance
// that AWS can pick to end. It is lifted afterwards, because it would also
// stall an instance refresh.
type protection struct {
	// busy is held across calls, so that a release cannot overtake a new record.
	busy chan struct{}
	// stores are in order of preference. The last cannot fail.
	stores []protectionStore
}

// lock reports false if ctx ended first.
func (p *protection) lock(ctx context.Context) bool {
	select {
	case p.busy <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (p *protection) unlock() { <-p.busy }

// protect does what it can: a cancellation that cannot be shielded still goes ahead.
func (c *Cloud) protect(ctx context.Context, asg astypes.AutoScalingGroup) {
	if !c.protection.lock(ctx) {
		return
	}
	defer c.protection.unlock()
	name := aws.ToString(asg.AutoScalingGroupName)
	var exposed []string
	for _, instance := range asg.Instances {
		if instance.LifecycleState == astypes.LifecycleStateInService && !aws.ToBool(instance.ProtectedFromScaleIn) {
			exposed = append(exposed, aws.ToString(instance.InstanceId))
		}
	}
	if len(asg.Instances) == 0 || c.optional.denied(setProtection, name) {
		return
	}

	// The record comes first, so that a crash cannot leave protection that no one knows of.
	key := c.recordKey(asg)
	var before protectionRecord
	store := c.updateRecords(ctx, name, func(records protectionRecords) {
		before = records[key]
		if ids := slices.Compact(slices.Sorted(slices.Values(slices.Concat(before.InstanceIDs, exposed)))); len(ids) > 0 {
			records[key] = protectionRecord{Region: c.region, Group: name, InstanceIDs: ids, Until: time.Now().Add(protectFor)}
		}
	})
	// The timer outlasts this Cloud's place in the config.
	time.AfterFunc(protectFor, func() { c.liftDueProtection(context.WithoutCancel(ctx)) })
	if len(exposed) == 0 {
		return
	}

	switch permitted, err := c.setProtection(ctx, name, exposed, true); {
	case err != nil:
		// Some may be protected all the same.
		c.log.Warn("could not protect instances from scale-in", "pool", name, "error", err)
	case permitted:
		c.log.Info("protecting instances from scale-in while launches are cancelled", "pool", name, "instances", exposed)
	case len(before.InstanceIDs) == 0:
		c.deleteRecord(ctx, store, key, func(protectionRecord) bool { return true })
	}
}

func (c *Cloud) recordKey(asg astypes.AutoScalingGroup) string {
	return path.Join(c.scope(asg), aws.ToString(asg.AutoScalingGroupName))
}

// updateRecords changes the first store that will take it, and returns that store.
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
		c.log.Warn("could not clear the record of scale-in protection", "group", key, "error", err)
	}
}

// liftDueProtection lifts the records in this region that have run out, whichever
// process set them. One that fails is tried again with the next listing.
func (c *Cloud) liftDueProtection(ctx context.Context) {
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
			lifted, err := c.lift(ctx, key, record)
			expired := !lifted && time.Since(record.Until) > forgetRecordAfter
			if err != nil || expired {
				c.log.Warn("could not remove scale-in protection", "pool", record.Group, "instances", record.InstanceIDs, "willRetry", !expired, "error", err)
			}
			if lifted || expired {
				// Another replica may have renewed it meanwhile.
				c.deleteRecord(ctx, store, key, func(now protectionRecord) bool { return now.Until.Equal(record.Until) })
			}
		}
	}
}

// lift does not ask whether the group is still selected. It reports false, with
// no error, for a group that is not in this account.
func (c *Cloud) lift(ctx context.Context, key string, record protectionRecord) (lifted bool, err error) {
	found, err := c.autoscaling.DescribeAutoScalingGroups(ctx, &autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{record.Group}}, promptly)
	if err != nil {
		return false, readError("autoscaling:DescribeAutoScalingGroups", err)
	}
	if len(found.AutoScalingGroups) == 0 || c.recordKey(found.AutoScalingGroups[0]) != key {
		return false, nil
	}
	// AWS fails the whole call for one instance that is leaving or gone.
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
	return c.optional.try(setProtection, group, func() error {
		for batch := range slices.Chunk(instanceIDs, protectionsPerCall) {
			_, err := c.autoscaling.SetInstanceProtection(ctx, &autoscaling.SetInstanceProtectionInput{
				AutoScalingGroupName: &group,
				InstanceIds:          batch,
				ProtectedFromScaleIn: &protected,
			}, promptly)
			if err != nil {
				return err
			}
		}
		return nil
	})
}
