package aws

import (
	"cmp"
	"context"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// failureLifetime is how long a failed launch counts as the reason why a group is below its
// target. DescribeScalingActivities returns six weeks of history, but AWS keeps retrying a
// launch that it still needs, so a current failure is recent.
const failureLifetime = 15 * time.Minute

// launchError returns why a group is below its target, or nil if AWS gives no reason.
func (c *Cloud) launchError(ctx context.Context, asg astypes.AutoScalingGroup) (*cloud.LaunchError, error) {
	if suspended(asg, "Launch") {
		return &cloud.LaunchError{Code: "LaunchSuspended", Message: launchSuspended}, nil
	}

	var latest astypes.Activity
	_, err := c.optionalActions.try(describeActivities, anyResource, func() (err error) {
		latest, err = c.latestLaunch(ctx, aws.ToString(asg.AutoScalingGroupName))
		return err
	})
	if err != nil || !failed(latest) {
		return nil, err
	}

	failure := classifyFailure(cmp.Or(aws.ToString(latest.StatusMessage), aws.ToString(latest.Description)))
	failure.At = aws.ToTime(cmp.Or(latest.EndTime, latest.StartTime))
	return &failure, nil
}

// latestLaunch returns the group's last attempt to launch within
// failureLifetime, or the zero activity.
func (c *Cloud) latestLaunch(ctx context.Context, name string) (astypes.Activity, error) {
	pages := autoscaling.NewDescribeScalingActivitiesPaginator(c.autoscaling, &autoscaling.DescribeScalingActivitiesInput{
		AutoScalingGroupName: &name,
		Filters: []astypes.Filter{{
			Name:   aws.String("StartTimeLowerBound"),
			Values: []string{time.Now().Add(-failureLifetime).UTC().Format(time.RFC3339)},
		}},
	})
	var latest astypes.Activity
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx, withShortBackoff)
		if err != nil {
			return astypes.Activity{}, err
		}
		for _, activity := range page.Activities {
			if !isLaunch(activity) {
				continue
			}
			if aws.ToTime(activity.StartTime).After(aws.ToTime(latest.StartTime)) {
				latest = activity
			}
			// DescribeScalingActivities lists unfinished activities first, whatever their
			// age, and then the rest, newest first. So only a finished launch ends the
			// search.
			if failed(activity) || activity.StatusCode == astypes.ScalingActivityStatusCodeSuccessful {
				return latest, nil
			}
		}
	}
	return latest, nil
}

func isLaunch(activity astypes.Activity) bool {
	description := aws.ToString(activity.Description)
	return strings.HasPrefix(description, "Launching a new EC2 instance") && !strings.Contains(description, "into warm pool")
}

func failed(activity astypes.Activity) bool {
	return activity.StatusCode == astypes.ScalingActivityStatusCodeFailed || activity.StatusCode == astypes.ScalingActivityStatusCodeCancelled
}

// capacityErrors are the failures that another group may not share. An activity's
// StatusMessage is free text, which sometimes has the error code and sometimes only a
// sentence.
var capacityErrors = []struct{ code, sentence string }{
	{"InsufficientInstanceCapacity", "do not have sufficient"},
	{"ReservationCapacityExceeded", "sufficient compatible and available capacity"},
	{"UnfulfillableCapacity", "no spot capacity available"},
	{"SpotMaxPriceTooLow", "lower than the minimum required spot"},
	{"VcpuLimitExceeded", "current vcpu limit"},
	{"MaxSpotInstanceCountExceeded", "max spot instance count exceeded"},
	{"InstanceLimitExceeded", "current instance limit"},
	{"MaxFleetCountExceeded", "maximum number of fleets"},
	{"InsufficientFreeAddressesInSubnet", "not enough free addresses"},
}

// errorCode finds a code as EC2 quotes one: "Client.InternalError: ..." or "InvalidFleetConfiguration - ...".
var errorCode = regexp.MustCompile(`\b([A-Z][a-z]+(?:\.?[A-Z]+[a-z]*)+|Unsupported)(?::| -) `)

func classifyFailure(message string) cloud.LaunchError {
	lower := strings.ToLower(message)
	for _, known := range capacityErrors {
		if strings.Contains(message, known.code) || strings.Contains(lower, known.sentence) {
			return cloud.LaunchError{Code: known.code, Message: message, OutOfResources: true}
		}
	}
	// The autoscaler drops an error that has no code (Nodes in
	// cloudprovider/externalgrpc/externalgrpc_node_group.go).
	code := "LaunchFailed"
	if match := errorCode.FindStringSubmatch(message); match != nil {
		code = match[1]
	}
	return cloud.LaunchError{Code: code, Message: message}
}
