package aws

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

const (
	// protectFor outlasts a launch that was in flight when it was cancelled.
	protectFor = 30 * time.Second
	// protectionsPerCall is the most that SetInstanceProtection takes.
	protectionsPerCall = 50
)

// protection shields a group's running instances from scale-in while launches
// are cancelled, so that a launch which lands regardless is the only instance
// that AWS can pick to end. It is lifted afterwards, because it would also
// stall an instance refresh.
type protection struct {
	autoscaling *autoscaling.Client
	optional    *optionalActions
	log         *slog.Logger

	// mu is held across calls, so that a release cannot overtake a new hold.
	mu    sync.Mutex
	holds map[string]hold
}

// hold is the protection that nodeweir itself put on one group's instances.
type hold struct {
	instanceIDs []string
	until       time.Time
}

// hold does what it can: a cancellation that cannot be shielded still goes ahead.
func (p *protection) hold(ctx context.Context, asg astypes.AutoScalingGroup) {
	p.mu.Lock()
	defer p.mu.Unlock()
	name := aws.ToString(asg.AutoScalingGroupName)
	var exposed []string
	for _, instance := range asg.Instances {
		if instance.LifecycleState == astypes.LifecycleStateInService && !aws.ToBool(instance.ProtectedFromScaleIn) {
			exposed = append(exposed, aws.ToString(instance.InstanceId))
		}
	}

	permitted, err := p.set(ctx, name, exposed, true)
	if err != nil {
		p.log.Warn("could not protect instances from scale-in", "pool", name, "error", err)
	}
	// After an error some may be protected all the same.
	held := p.holds[name].instanceIDs
	if permitted && len(exposed) > 0 {
		p.log.Info("protecting instances from scale-in while launches are cancelled", "pool", name, "instances", exposed)
		held = append(held, exposed...)
	}
	if len(held) > 0 {
		p.holds[name] = hold{instanceIDs: held, until: time.Now().Add(protectFor)}
	}
}

// releaseDue lifts the holds that have run out. One that fails is tried again
// with the next listing.
func (p *protection) releaseDue(ctx context.Context, groups map[string]astypes.AutoScalingGroup) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for name, held := range p.holds {
		if time.Now().Before(held.until) {
			continue
		}
		// AWS fails the whole call for one instance that is leaving or gone.
		var remaining []string
		for _, instance := range groups[name].Instances {
			state, _ := stateOf(instance.LifecycleState)
			if id := aws.ToString(instance.InstanceId); state != cloud.Deleting && slices.Contains(held.instanceIDs, id) {
				remaining = append(remaining, id)
			}
		}
		permitted, err := p.set(ctx, name, remaining, false)
		if err != nil {
			p.log.Warn("could not lift scale-in protection", "pool", name, "instances", remaining, "error", err)
		} else if permitted {
			delete(p.holds, name)
		}
	}
}

func (p *protection) set(ctx context.Context, group string, instanceIDs []string, protected bool) (permitted bool, err error) {
	return p.optional.try(setProtection, group, func() error {
		for batch := range slices.Chunk(instanceIDs, protectionsPerCall) {
			_, err := p.autoscaling.SetInstanceProtection(ctx, &autoscaling.SetInstanceProtectionInput{
				AutoScalingGroupName: &group,
				InstanceIds:          batch,
				ProtectedFromScaleIn: &protected,
			}, once)
			if err != nil {
				return err
			}
		}
		return nil
	})
}
