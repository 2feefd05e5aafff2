package awssim

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/nodeweir/nodeweir/e2e/sim"
)

const launchAction = "LaunchInstances"

// AllowLaunchInstances grants that action, and suspends AZRebalance in every group. Until
// then the action is denied, as under the autoscaler's documented policy.
func (c *Cloud) AllowLaunchInstances() *Cloud {
	c.launchAllowed.Store(true)
	return c
}

// SlowFleets makes each launch outlast its call, which then answers with neither instances nor errors.
func (c *Cloud) SlowFleets(d time.Duration) {
	c.launchMu.Lock()
	defer c.launchMu.Unlock()
	c.fleetTime = d
}

// launch is a call of LaunchInstances, which its token stands for from then on.
type launch struct {
	request    launchRequest
	result     launchResult
	inProgress bool
}

type launchRequest struct {
	group, zone string
	count       int
}

type launchResult struct {
	AutoScalingGroupName, ClientToken *string
	Instances                         []astypes.InstanceCollection
	Errors                            []astypes.LaunchInstancesError
}

func (c *Cloud) launchInstances(q query) (any, *apiError) {
	token, zones := q.Get("ClientToken"), q.list("AvailabilityZones.member")
	r := launchRequest{group: q.Get("AutoScalingGroupName"), count: q.number("RequestedCapacity", 0)}
	if token == "" || len(token) > 64 || len(zones) != 1 || r.count < 1 || r.count > 100 || cmp.Or(q.Get("RetryStrategy"), "none") != "none" {
		return nil, badRequest("ValidationError", "Only a token, one zone, 1 to 100 instances and the retry strategy none are simulated")
	}
	r.zone = zones[0]
	if group := c.fleet.Group(r.group); group.Spec.Name != "" && !slices.Contains(group.Spec.Zones, strings.TrimPrefix(r.zone, Region)) {
		return nil, badRequest("ValidationError", "The zone %s is not one of the group's", r.zone)
	}

	c.launchMu.Lock()
	defer c.launchMu.Unlock()
	if earlier, repeated := c.launches[token]; repeated {
		if earlier.request != r {
			return nil, badRequest("IdempotentParameterMismatch", "The client token was used with other parameters.")
		}
		if earlier.inProgress {
			return nil, &apiError{http.StatusInternalServerError, "IdempotentCallInProgress", "A call with this client token is in progress."}
		}
		return earlier.result, nil
	}
	if c.fleetTime == 0 {
		return c.createFleet(token, r, q.effect)
	}
	c.launches[token] = launch{request: r, inProgress: true}
	time.AfterFunc(c.fleetTime, func() {
		c.launchMu.Lock()
		defer c.launchMu.Unlock()
		if _, apiErr := c.createFleet(token, r, q.effect); apiErr != nil {
			delete(c.launches, token) // A repeat starts anew.
		}
	})
	return launchResult{AutoScalingGroupName: &r.group, ClientToken: &token}, nil
}

// createFleet needs launchMu.
func (c *Cloud) createFleet(token string, r launchRequest, effect sim.Effect) (launchResult, *apiError) {
	result, zone := launchResult{AutoScalingGroupName: &r.group, ClientToken: &token}, strings.TrimPrefix(r.zone, Region)
	_, apiErr := c.write(r.group, sim.Write{Effect: effect, Zone: zone}, func(group *sim.Group) *apiError {
		switch asg := c.autoScalingGroup(*group); {
		case asg.LaunchConfigurationName != nil, group.Target()+r.count > group.Spec.Max:
			return badRequest("ValidationError", "The group needs a launch template, and room below its maximum")
		case asg.WarmPoolConfiguration != nil:
			return badRequest("UnsupportedOperation", "Groups with warm pools are not supported")
		}
		instanceType := typeFor(group.Spec)
		names, failure := group.LaunchIn(zone, r.count)
		if len(names) > 0 {
			result.Instances = []astypes.InstanceCollection{{AvailabilityZone: &r.zone, InstanceType: &instanceType, InstanceIds: names}}
		}
		if failure != nil {
			result.Errors = []astypes.LaunchInstancesError{{
				AvailabilityZone: &r.zone, InstanceType: &instanceType,
				ErrorCode:    aws.String(cmp.Or(failure.Code, "InsufficientInstanceCapacity")),
				ErrorMessage: aws.String(cmp.Or(failure.Message, fmt.Sprintf("No capacity for %s in %s", instanceType, r.zone))),
			}}
		}
		return nil
	})
	if apiErr == nil {
		c.launches[token] = launch{request: r, result: result}
	}
	return result, apiErr
}
