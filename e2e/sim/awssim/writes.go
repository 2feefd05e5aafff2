package awssim

import (
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/nodeweir/nodeweir/e2e/sim"
)

func (c *Cloud) setDesiredCapacity(q query) (any, *apiError) {
	return c.write(q.Get("AutoScalingGroupName"), sim.Write{Effect: q.effect, Absolute: true}, func(group *sim.Group) *apiError {
		desired := q.number("DesiredCapacity", -1)
		if desired < group.Spec.Min {
			return badRequest("ValidationError", "New SetDesiredCapacity value %d is below min value %d for the AutoScalingGroup.", desired, group.Spec.Min)
		}
		if desired > group.Spec.Max {
			return badRequest("ValidationError", "New SetDesiredCapacity value %d is above max value %d for the AutoScalingGroup.", desired, group.Spec.Max)
		}
		group.Resize(desired)
		return nil
	})
}

func (c *Cloud) terminateInstance(q query) (any, *apiError) {
	id := q.Get("InstanceId")
	notFound := badRequest("ValidationError", "Instance Id not found - No managed instance found for instance ID: %s", id)
	groups := c.fleet.Groups()
	owner := slices.IndexFunc(groups, func(group sim.Group) bool { return group.Find(id) != nil })
	if owner < 0 {
		return nil, notFound
	}
	_, apiErr := c.write(groups[owner].Spec.Name, sim.Write{Effect: q.effect, Named: []string{id}}, func(group *sim.Group) *apiError {
		switch instance := group.Find(id); {
		case instance == nil || instance.Phase == sim.Ordered:
			return notFound
		case q.Get("ShouldDecrementDesiredCapacity") != "true":
			group.Replace(id)
		case group.Target() <= group.Spec.Min:
			return badRequest("ValidationError", "Currently, desiredSize equals minSize (%d). Terminating instance without replacement will violate group's min size constraint.", group.Spec.Min)
		default:
			target := group.Target()
			group.Delete(id)
			group.Resize(target - 1)
		}
		return nil
	})
	activity := astypes.Activity{Description: aws.String("Terminating EC2 instance: " + id), StatusCode: astypes.ScalingActivityStatusCodeInProgress}
	return struct{ Activity astypes.Activity }{activity}, apiErr
}

func (c *Cloud) setInstanceProtection(q query) (any, *apiError) {
	ids := q.list("InstanceIds.member")
	if len(ids) == 0 || len(ids) > 50 {
		return nil, badRequest("ValidationError", "From 1 to 50 instance IDs may be passed in")
	}
	return c.write(q.Get("AutoScalingGroupName"), sim.Write{Effect: q.effect}, func(group *sim.Group) *apiError {
		for _, id := range ids {
			if instance := group.Find(id); instance == nil || instance.Phase == sim.Ordered || instance.Phase == sim.Deleting {
				return badRequest("ValidationError", "The instance %s is not in InService or EnteringStandby or Standby.", id)
			}
		}
		for _, id := range ids {
			group.Find(id).Protected = strings.EqualFold(q.Get("ProtectedFromScaleIn"), "true")
		}
		return nil
	})
}

func (c *Cloud) write(name string, w sim.Write, change func(*sim.Group) *apiError) (any, *apiError) {
	apiErr := groupNotFound(name)
	c.fleet.Apply(name, w, func(group *sim.Group) { apiErr = change(group) })
	return struct{}{}, apiErr
}
