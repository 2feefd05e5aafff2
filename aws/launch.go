package aws

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// The conditions and the behaviour of LaunchInstances are described in
// https://docs.aws.amazon.com/autoscaling/ec2/userguide/launch-instances-synchronously.html
// and in launching-instances-synchronous-provisioning.html beside it.

var launchInstances = optionalAction{"autoscaling:LaunchInstances", "groups grow by SetDesiredCapacity, and AWS chooses the zones"}

// directLaunchZones is empty for a group that must grow by its desired capacity.
func (c *Cloud) directLaunchZones(asg astypes.AutoScalingGroup) []string {
	supported := launchSettingsOf(asg).ref.Configuration == "" && asg.WarmPoolConfiguration == nil && !mixesSpotAndOnDemand(asg)
	if !supported || suspended(asg, "Launch") || managesZoneBalance(asg) || c.optionalActions.denied(launchInstances, aws.ToString(asg.AutoScalingGroupName)) {
		return nil
	}
	return zonesOf(asg)
}

func mixesSpotAndOnDemand(asg astypes.AutoScalingGroup) bool {
	if asg.MixedInstancesPolicy == nil || asg.MixedInstancesPolicy.InstancesDistribution == nil {
		return false
	}
	distribution := asg.MixedInstancesPolicy.InstancesDistribution
	onDemand := aws.ToInt32(cmp.Or(distribution.OnDemandPercentageAboveBaseCapacity, aws.Int32(100)))
	return onDemand < 100 && (onDemand > 0 || aws.ToInt32(distribution.OnDemandBaseCapacity) > 0)
}

// managesZoneBalance reports whether the group's settings would conflict with a launch in a zone that
// nodeweir chooses. AZRebalance, for example, would then launch in another zone and terminate a node.
func managesZoneBalance(asg astypes.AutoScalingGroup) bool {
	strategy := cmp.Or(asg.AvailabilityZoneDistribution, &astypes.AvailabilityZoneDistribution{}).CapacityDistributionStrategy
	shifts := asg.AvailabilityZoneImpairmentPolicy != nil && aws.ToBool(asg.AvailabilityZoneImpairmentPolicy.ZonalShiftEnabled)
	return len(asg.AvailabilityZones) > 1 &&
		(!suspended(asg, "AZRebalance") || shifts || strategy != "" && strategy != astypes.CapacityDistributionStrategyBalancedBestEffort)
}

// LaunchDirectly calls LaunchInstances, which leaves the desired capacity alone if it fails.
func (c *Cloud) LaunchDirectly(ctx context.Context, g cloud.Group, r cloud.DirectLaunchRequest) (cloud.DirectLaunchResult, error) {
	if err := g.CheckIncrease(r.Count); err != nil {
		return cloud.DirectLaunchResult{}, err
	}
	if r.Count > cloud.MaxDirectLaunch || !slices.Contains(g.DirectLaunchZones, r.Zone) {
		return cloud.DirectLaunchResult{}, fmt.Errorf("%w: cannot launch %d instances in zone %q", cloud.ErrRejected, r.Count, r.Zone)
	}
	reply, err := c.launchInstances(ctx, g.ID, r)
	if err != nil {
		return cloud.DirectLaunchResult{}, c.launchCallError(g, err)
	}
	c.writePermitted.store(g.ID, struct{}{})

	result, cause := launchResult(reply, r)
	switch {
	case len(result.Instances) > 0:
	case len(reply.Errors) == 0:
		// The call can time out while its fleet is still being created. The same token finds the result.
		return cloud.DirectLaunchResult{}, fmt.Errorf("%s: %w: the reply has neither instances nor errors", launchInstances.name, cloud.ErrSafeToResend)
	case cause == otherCause:
		// nodeweir's role may lack a permission that the group's own role has, so Increase may still work.
		return cloud.DirectLaunchResult{}, c.disableDirectLaunch(g, fmt.Errorf("%s: %s: %s", launchInstances.name, result.Failure.Code, result.Failure.Message))
	}
	return result, nil
}

// noSuchZone is a zone that no group has. Its name tells a reader of CloudTrail what the call was for.
const noSuchZone = "nodeweir-permission-check"

// CanLaunchDirectly asks for a launch that AWS must reject, since LaunchInstances has no dry run. The
// zone must be one of the group's (LaunchInstancesInput.AvailabilityZones), and it is assumed
// that only a caller with the permission gets as far as that ValidationError.
func (c *Cloud) CanLaunchDirectly(ctx context.Context, id string) (bool, error) {
	_, err := c.launchInstances(ctx, id, cloud.DirectLaunchRequest{Token: rand.Text(), Zone: noSuchZone, Count: 1})
	if response, coded := errors.AsType[smithy.APIError](err); err == nil || coded && response.ErrorCode() == "ValidationError" {
		return true, nil
	}
	failure := readError(launchInstances.name, err)
	denied := errors.Is(failure, cloud.ErrForbidden) || errors.Is(failure, cloud.ErrRejected) || isUnimplemented(err)
	if denied && failedAction(launchInstances.name, err) == launchInstances.name {
		return false, nil
	}
	return false, failure
}

func (c *Cloud) launchInstances(ctx context.Context, group string, r cloud.DirectLaunchRequest) (*autoscaling.LaunchInstancesOutput, error) {
	// The SDK's retries would report only their last error, which can hide a lost reply.
	return c.autoscaling.LaunchInstances(ctx, &autoscaling.LaunchInstancesInput{
		AutoScalingGroupName: &group,
		AvailabilityZones:    []string{r.Zone},
		ClientToken:          &r.Token,
		RequestedCapacity:    aws.Int32(int32(r.Count)),
		RetryStrategy:        astypes.RetryStrategyNone,
	}, withoutRetries)
}

// failureCause is the kind of an error in a reply. Of several errors, the highest kind counts.
type failureCause int

const (
	otherCause failureCause = iota
	// zoneFailed leaves the group's other zones to try.
	zoneFailed
	fleetThrottled
	outOfResources
)

func causeOf(failure cloud.LaunchError) failureCause {
	switch {
	case failure.OutOfResources:
		return outOfResources
	case failure.Code == "RequestLimitExceeded":
		return fleetThrottled
	// InvalidFleetConfiguration has other causes too, so only its message shows that the zone lacks the type.
	case failure.Code == "InternalError", strings.Contains(failure.Message, "not supported in your requested Availability Zone"):
		return zoneFailed
	}
	return otherCause
}

func launchResult(reply *autoscaling.LaunchInstancesOutput, r cloud.DirectLaunchRequest) (result cloud.DirectLaunchResult, cause failureCause) {
	for _, launched := range reply.Instances {
		zone := cmp.Or(aws.ToString(launched.AvailabilityZone), r.Zone)
		for _, id := range launched.InstanceIds {
			result.Instances = append(result.Instances, cloud.Instance{
				ID: providerID(astypes.Instance{AvailabilityZone: &zone, InstanceId: &id}), State: cloud.Booting, Zone: zone, Type: aws.ToString(launched.InstanceType),
			})
		}
	}
	// A mixed group has an error for each type that failed, even if another filled the request.
	if len(result.Instances) >= r.Count {
		return result, cause
	}
	result.Failure = &cloud.LaunchError{Code: "LaunchFailed", Message: "AWS gave no reason"}
	for _, failed := range reply.Errors {
		code, message := aws.ToString(failed.ErrorCode), aws.ToString(failed.ErrorMessage)
		failure := cloud.LaunchError{Code: code, Message: message, OutOfResources: classifyFailure(code + ": " + message).OutOfResources}
		if causeOf(failure) >= cause {
			result.Failure, cause = &failure, causeOf(failure)
		}
	}
	result.Throttled = cause == fleetThrottled
	return result, cause
}

func (c *Cloud) launchCallError(g cloud.Group, err error) error {
	if _, inProgress := errors.AsType[*astypes.IdempotentCallInProgressFault](err); inProgress {
		return fmt.Errorf("%s: %w: %w", launchInstances.name, cloud.ErrSafeToResend, err)
	}
	failure := writeError(launchInstances.name, err)
	switch unknown := errors.Is(failure, cloud.ErrOutcomeUnknown); {
	case unknown && isUnimplemented(err):
		return c.disableDirectLaunch(g, failure)
	case unknown:
		return safeToResendError{failure}
	case errors.Is(failure, cloud.ErrThrottled), failedAction(launchInstances.name, err) != launchInstances.name:
		return failure
	}
	return c.disableDirectLaunch(g, failure)
}

// isUnimplemented recognises how emulators of AWS answer an action that they lack: with
// status 501, or with a 500 that has no error code. A 500 from AWS itself always has one.
func isUnimplemented(err error) bool {
	response, answered := errors.AsType[*smithyhttp.ResponseError](err)
	if !answered {
		return false
	}
	coded, hasCode := errors.AsType[smithy.APIError](err)
	return response.HTTPStatusCode() == http.StatusNotImplemented ||
		response.HTTPStatusCode() == http.StatusInternalServerError && (!hasCode || coded.ErrorCode() == "UnknownError")
}

// disableDirectLaunch empties the group's DirectLaunchZones for retryDeniedAfter. It raises no warning,
// since most policies lack the permission and work well without it.
func (c *Cloud) disableDirectLaunch(g cloud.Group, cause error) error {
	if first := c.optionalActions.deny(launchInstances, g.ID); first {
		c.log.Info("LaunchInstances is not available", "pool", g.ID, "cause", cause, "effect", launchInstances.ifDenied)
	}
	return fmt.Errorf("%w: %w", cloud.ErrCannotLaunchDirectly, cause)
}
